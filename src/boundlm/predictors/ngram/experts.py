"""Experts: each position goes to one small ladder, which pays only for its own bits."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np

from boundlm.corpus.batches import Floats, Ints
from boundlm.predictors.ngram.alphabet import Alphabet
from boundlm.predictors.ngram.context_tree import UNITS_PER_BIT, Symbols, masses_of
from boundlm.predictors.ngram.table import NgramTable, input_symbols
from boundlm.predictors.predictor import RANK_CAP, Predictor, Text, Tilts
from boundlm.predictors.threads import in_threads


@dataclass(frozen=True, eq=False)
class Router:
    """Splits the pairs (previous symbol, the one before it), in their order, into stretches."""

    alphabet: Alphabet
    cuts: Ints
    """Expert j has the pairs from `cuts[j]` up to `cuts[j + 1]`. A pair is `first * V + second`."""

    @classmethod
    def of(cls, table: NgramTable, parts: int) -> Self:
        """Stretches that the unigrams make about `1 / parts` likely, so no cut is in the message.

        A token is split by the token before it only if it is commoner than that.
        """
        masses = masses_of(table.unigrams.logits + 32 * UNITS_PER_BIT).tolist()
        ends, size = list(accumulate(masses, initial=0)), len(masses)
        total, cuts, reached = ends[-1], [0], 0
        share = -(-total // parts)
        while (reached := reached + share) + share // 2 < total:
            first = bisect_right(ends, reached) - 1
            past, short = reached - ends[first], ends[first + 1] - reached
            if 2 * min(past, short) < share or first == table.alphabet.end:
                first += past > short or first * size <= cuts[-1]
                cuts.append(first * size)
                reached = ends[first]
            else:
                cuts.append(first * size + bisect_right(ends, past * total // masses[first]) - 1)
        return cls(table.alphabet, np.unique([*cuts, size * size]))

    def __call__(self, text: Text) -> Ints:
        return text.shared(self, lambda: self.of_inputs(input_symbols(text, self.alphabet)))

    def of_inputs(self, inputs: Symbols) -> Ints:
        size, ends = len(self.alphabet.token_of), self.cuts[1:]
        firsts = np.arange(size) * size
        lowest, highest = (np.searchsorted(ends, x, "right") for x in (firsts, firsts + size - 1))
        # End-of-text is never split, so no token from before the document is read.
        experts, split = lowest[inputs], np.flatnonzero((lowest < highest)[inputs])
        experts[split] = np.searchsorted(ends, firsts[inputs[split]] + inputs[split - 1], "right")
        return experts


def places_by_expert(experts: Ints, count: int) -> list[Ints]:
    order = np.argsort(experts.astype(np.uint8), kind="stable")
    return np.split(order, np.cumsum(np.bincount(experts, minlength=count))[:-1])


@dataclass(frozen=True, eq=False)
class Tier(Predictor):
    """One table per expert. Each is asked about its own positions only."""

    route: Router
    tables: Sequence[NgramTable]

    is_sparse = True

    def _gathered(
        self, out: np.ndarray, ask: Callable[..., np.ndarray], text: Text, *columns: np.ndarray
    ) -> np.ndarray:
        def fill(table: NgramTable, own: Ints) -> None:
            if len(own):
                out[own] = ask(table, text, *(column[own] for column in columns))

        experts = self.route(text)[columns[0]]
        in_threads(fill, self.tables, places_by_expert(experts, len(self.tables)))
        return out

    def log_probs_of(self, text: Text, places: Ints, tokens: Ints) -> Floats:
        return self._gathered(np.empty(len(places)), NgramTable.log_probs_of, text, places, tokens)

    def count_ahead(self, text: Text, places: Ints, log_probs: Floats, tokens: Ints) -> Ints:
        out = np.empty(len(places), np.int64)
        return self._gathered(out, NgramTable.count_ahead, text, places, log_probs, tokens)

    def logits(self, text: Text, places: Ints) -> np.ndarray:
        out = np.empty((len(places), len(self.route.alphabet.token_of)), np.float32)
        return self._gathered(out, NgramTable.logits, text, places)

    def leaders(self, text: Text, places: Ints, bars: Floats) -> np.ndarray:
        size = min(RANK_CAP + 1, len(self.route.alphabet.token_of))
        out = np.empty((len(places), size, 2), np.float32)
        return self._gathered(out, NgramTable.leaders, text, places, bars)

    def tilts(self, text: Text, places: Ints) -> Tilts:
        alphabet = self.route.alphabet
        out = np.empty((len(places), alphabet.shapes), np.float32)
        odds = self._gathered(out, lambda *asked: NgramTable.tilts(*asked).odds, text, places)
        return Tilts(alphabet.shape_of[alphabet.symbol_of], odds)

    def nominal_seconds(self, ranked: bool) -> float:
        return 1.5 * self.tables[0].nominal_seconds(ranked)
