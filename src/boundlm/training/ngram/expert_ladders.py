"""One expert's ladder: tables at falling prices, and the gain that they would certify."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from boundlm.bounds.betting import SHIFTS, Floats
from boundlm.codec.message import REST, CodedExpert, Section, mixture_weights
from boundlm.codec.writing import RangeEncoder
from boundlm.corpus.batches import Ints
from boundlm.predictors.ngram.context_tree import Tree
from boundlm.predictors.ngram.table import NgramTable
from boundlm.predictors.ngram.table_code import code_table
from boundlm.predictors.ngram.tree_code import Style
from boundlm.training.ngram.counts import NgramCounts
from boundlm.training.ngram.search import NgramSearch

_SHIFTS = SHIFTS[:36:2].astype(np.float32)
_CONFIDENCE_NATS = 8.5
_MOVE, _MOST_RUNGS = 1.5, 3


class PriceSchedule(NamedTuple):
    price: float
    """The top rung's, as a multiple of ln 2 / m."""
    rungs: int
    ratio: float
    """Between the prices of one rung and the next."""

    def prices(self) -> list[float]:
        return [self.price * self.ratio**above for above in reversed(range(self.rungs))]

    def neighbours(self) -> Iterator["PriceSchedule"]:
        price, rungs, ratio = self
        yield from (
            PriceSchedule(price / _MOVE, rungs, ratio),
            PriceSchedule(price * _MOVE, rungs, ratio),
        )
        if rungs > 1:
            yield PriceSchedule(price * _MOVE, rungs - 1, ratio)
            yield from (
                PriceSchedule(price, rungs, ratio * _MOVE),
                PriceSchedule(price, rungs, max(2, ratio / _MOVE)),
            )
        if rungs < _MOST_RUNGS:
            yield PriceSchedule(price / _MOVE, rungs + 1, max(2, ratio / _MOVE))


@dataclass(frozen=True)
class SharedTerms:
    """What all experts share in the bound."""

    documents: int
    sampled: int
    trunk_bits: int
    experts: int
    fee_bits: int

    def certified(
        self, log2_ratios: Floats, lengths: Ints, sections: Sequence[Section]
    ) -> tuple[float, tuple[int, ...]]:
        """The sum of the rungs' certified gains under their best weights, and those weights.

        `log2_ratios` are to the trunk's probability: [documents that use the expert, rungs].
        """
        bits = self.trunk_bits + 8 + np.cumsum([section.size_bits for section in sections])
        confidence = _CONFIDENCE_NATS + math.log(self.experts * len(sections))
        charges = (bits * math.log(2) + confidence) / self.documents
        ratios = np.exp2(log2_ratios.T.clip(-900, 900))
        trunk, found = 2.0**-self.fee_bits, []
        for lower in product((1, 2) if len(sections) > 2 else (1, 2, 3), repeat=len(sections) - 1):
            if min(parts := mixture_weights(halvings := (*lower, REST))) >= 1 / 8:
                sums = np.log2(trunk + (1 - trunk) * np.cumsum(ratios * np.c_[list(parts)], axis=0))
                gains = (np.diff(sums, axis=0, prepend=-self.fee_bits) / lengths).astype(np.float32)
                growth = np.log1p(gains[:, None] / _SHIFTS[:, None]).sum(axis=2) / self.sampled
                each = (_SHIFTS * np.expm1(growth - charges[:, None])).max(axis=1)
                found.append((float(each.clip(min=0).sum()), halvings))
        return max(found)


@dataclass(frozen=True)
class ExpertLadder:
    schedule: PriceSchedule
    tables: tuple[NgramTable, ...]
    coded: CodedExpert
    gain: float


def encode_expert_rung(
    changes: Tree, below: NgramTable, style: Style, cuts: Ints
) -> tuple[Section, NgramTable]:
    encoder = RangeEncoder()
    table = code_table(encoder, changes, below, style, cuts)
    return Section(encoder.finish()), table


def fit_ladder(
    counts: NgramCounts,
    shared: NgramTable,
    style: Style,
    cuts: Ints,
    prices: list[float],
    sweeps: int,
) -> tuple[list[NgramTable], list[Section]]:
    """`prices` are the search's own."""
    search, tables = NgramSearch(counts, shared, style), [shared]
    sections: list[Section] = []
    for price in prices:
        search.improve((4 if sections else 8) * price, price, sweeps)
        section, table = encode_expert_rung(search.changes(), tables[-1], style, cuts)
        search.settle()
        tables.append(table)
        sections.append(section)
    return tables[1:], sections
