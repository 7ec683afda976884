"""A table's logits for the network on it: in a few parts, which the device puts together."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Ints, ranges
from boundlm.predictors.cache.candidates import all_candidates, raised_all
from boundlm.predictors.cache.model import WithMemory
from boundlm.predictors.network.blocks import to_device
from boundlm.predictors.ngram.context_tree import UNIT_NATS
from boundlm.predictors.ngram.experts import Tier, places_by_expert
from boundlm.predictors.ngram.table import NgramTable
from boundlm.predictors.predictor import Predictor, Text

_Cells = tuple[Ints, Ints, Floats]
"""Rows, tokens, and what is added there."""


@dataclass(frozen=True)
class SparseLogits:
    """`plain[token] + shifts[row, groups[token]]` and the cells, up to a constant for each row."""

    plain: Floats
    groups: Ints
    shifts: Floats
    cells: list[_Cells]

    @classmethod
    def of(cls, table: Predictor, text: Text, places: Ints) -> Self:
        """At distinct, ascending places."""
        if isinstance(table, WithMemory):
            below, cells = cls.of(table.base, text, places), []
            for counts, some, mixed, tilts in table.passes(text, True, places):
                for found in all_candidates(counts, some, mixed.worth, tilts):
                    own = some[found.rows].repeat(found.counts)
                    log_probs = table.base.log_probs_of(text, own, found.tokens)
                    lifts = raised_all(log_probs, found.bonuses) - log_probs
                    cells.append((np.searchsorted(places, own), found.tokens, lifts))
            return replace(below, cells=below.cells + cells)
        if isinstance(table, Tier):
            rows = places_by_expert(table.route(text)[places], len(table.tables))
            return cls._of_tables(list(zip(table.tables, rows, strict=True)), text, places)
        if isinstance(table, NgramTable):
            return cls._of_tables([(table, np.arange(len(places)))], text, places)
        (plain,) = table.logits(text, places[:1])  # Zipf's law, the same everywhere.
        return cls(plain, np.zeros(len(plain), np.int64), np.zeros((len(places), 1)), [])

    @classmethod
    def _of_tables(cls, tables: list[tuple[NgramTable, Ints]], text: Text, places: Ints) -> Self:
        """Each serves some rows. All have the same unigrams."""
        alphabet, plain = tables[0][0].alphabet, tables[0][0].unigrams.logits
        cells: list[_Cells] = []
        shifts = np.zeros((len(places), alphabet.shapes))
        for table, rows in tables:
            tree, nodes = table.tree, table.nodes(text, places[rows])
            while len(nodes):
                counts = tree.first_entry[nodes + 1] - tree.first_entry[nodes]
                entries, owners = ranges(tree.first_entry[nodes], counts), rows.repeat(counts)
                symbols, nats = tree.targets[entries], np.multiply(tree.weights[entries], UNIT_NATS)
                whole = symbols >= len(plain)
                shifts[owners[whole], symbols[whole] - len(plain)] += nats[whole]
                cells.append((owners[~whole], alphabet.token_of[symbols[~whole]], nats[~whole]))
                rows, nodes = rows[nodes > 0], tree.parents[nodes[nodes > 0]]
        symbols = alphabet.symbol_of
        return cls(
            np.multiply(plain[symbols], UNIT_NATS), alphabet.shape_of[symbols], shifts, cells
        )


class TableLogits:
    """Those of some ascending tokens, on a device. Call it with a slice of the rows."""

    def __init__(self, logits: SparseLogits, tokens: Ints, device: torch.device) -> None:
        column_of = np.full(len(logits.plain), -1)
        column_of[tokens] = np.arange(len(tokens))
        none = (np.zeros(0, np.int64),) * 3
        rows, named, nats = map(np.concatenate, zip(none, *logits.cells, strict=True))
        listed = np.flatnonzero(column_of[named] >= 0)
        listed = listed[np.argsort(rows[listed], kind="stable")]
        self._rows = rows[listed]
        self._cells = to_device(self._rows * len(tokens) + column_of[named[listed]], device)
        self._groups = to_device(logits.groups[tokens], device)
        self._plain, self._shifts, self._nats = (
            to_device(part.astype(np.float32), device)
            for part in (logits.plain[tokens], logits.shifts, nats[listed])
        )

    def __call__(self, rows: slice) -> Tensor:
        logits = self._shifts[rows].index_select(1, self._groups).add_(self._plain)
        own = slice(*np.searchsorted(self._rows, [rows.start, rows.stop]).tolist())
        cells = self._cells[own] - rows.start * len(self._plain)
        return logits.view(-1).index_add_(0, cells, self._nats[own]).view_as(logits)
