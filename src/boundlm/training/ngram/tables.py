"""The cheap rungs: memory, token frequencies, then n-gram tables at falling prices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from boundlm.codec.message import Section
from boundlm.predictors.builder import Builder
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.model import memory_under, plain
from boundlm.predictors.cache.zipf import Zipf
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.ngram.context_tree import Tree
from boundlm.predictors.ngram.section import Heading, code_heading, table_rung, table_under
from boundlm.predictors.ngram.tree_code import Style
from boundlm.predictors.predictor import Predictor
from boundlm.predictors.writing import open_section
from boundlm.training.cache.fit import fit_memory
from boundlm.training.ngram.counted import CountedText
from boundlm.training.ngram.search import NgramSearch, count_ngrams
from boundlm.training.objective import Objective

SWEEPS = 6
STYLE = Style(step=5, sharpness=7, shaped=2, contexts=True)
_FREQUENCY_STYLE = Style(step=12, sharpness=6, shaped=0, contexts=False)
_WORDS_FROM_VOCABULARY = 1024
_TOKENS_FOR_ZIPF = 1 << 20


def has_words(vocabulary: int) -> bool:
    return vocabulary >= _WORDS_FROM_VOCABULARY


def encode_table(
    heading: Heading, changes: Tree, builder: Builder, below: Sequence[Predictor]
) -> tuple[Predictor, Section]:
    """The rung as it will decode, and its section."""
    encoder = open_section("table")
    code_heading(encoder, heading, builder.given.vocabulary, is_first=not below)
    return table_rung(encoder, heading, changes, builder, below), Section(encoder.finish())


@dataclass(frozen=True)
class Trunk:
    """A ladder without experts, and its bound as estimated."""

    builder: Builder
    objective: Objective
    rungs: tuple[Predictor, ...] = ()

    def with_rung(self, rung: Predictor, section: Section) -> Self:
        objective = self.objective.with_rung(rung, section)
        return replace(self, objective=objective, rungs=(*self.rungs, rung))

    @property
    def bound(self) -> float:
        return self.objective.bound if self.rungs else math.inf

    @property
    def mixture(self) -> Mixture:
        return Mixture(self.objective.charges, self.rungs)

    def refitted_memory(self, base: Predictor, multiple: float) -> Memory:
        """The changes to its memory that pay on `base`, at a multiple of ln 2 / m for a bit."""
        data, text = self.objective.data, self.objective.text
        if (memory := memory_under(self.rungs)) is None:
            return Memory.blank(data.vocabulary)
        weights = data.weights(text.batch)
        price = multiple * math.log(2) ** 2 * weights.sum() / data.units
        return fit_memory(base, text, weights, price, memory) - memory

    def _searched(self, counted: CountedText, heading: Heading, multiple: float) -> Tree:
        below = table_under(self.builder, [heading.zipf] if heading.zipf else self.rungs)
        style, price = heading.style, counted.price(multiple)
        search = NgramSearch(count_ngrams(counted, None, below, style, price), below, style)
        if style.contexts:
            search.improve(4 * price, price, SWEEPS)
        else:
            search.improve(64 * price, price, 3 * SWEEPS)
        return search.changes()

    def with_table(self, counted: CountedText, multiple: float, contexts: bool) -> Self:
        """One more rung, fitted at a multiple of ln 2 / m for a bit."""
        size = self.objective.data.vocabulary
        style = STYLE if contexts else _FREQUENCY_STYLE
        zipf = None if self.rungs else _best_zipf(counted, self.builder)
        heading = Heading(style, Memory.blank(size), zipf)
        changes = self._searched(counted, heading, multiple)
        rung, section = encode_table(heading, changes, self.builder, self.rungs)
        if any((memory_changes := self.refitted_memory(plain(rung), multiple)).numbers):
            heading = replace(heading, memory_changes=memory_changes)
            rung, section = encode_table(heading, changes, self.builder, self.rungs)
        return self.with_rung(rung, section)


def _best_zipf(counted: CountedText, builder: Builder) -> Zipf:
    alphabet, size = table_under(builder, ()).alphabet, builder.given.vocabulary
    some = slice(_TOKENS_FOR_ZIPF)
    masses = np.bincount(counted.tokens[some], counted.weights[some], size)[alphabet.symbol_of]
    laws = [Zipf(size, (1 << power) >> 1) for power in range(16)]
    return max(laws, key=lambda law: masses @ law.log_probs)
