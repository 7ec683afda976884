"""The n-gram table: a context tree as a predictor."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from boundlm.codec.jit import compiled
from boundlm.corpus.batches import Floats, Ints
from boundlm.predictors.ngram import context_tree
from boundlm.predictors.ngram.alphabet import Alphabet
from boundlm.predictors.ngram.context_tree import UNIT_NATS, Logits, Symbols, Tree, Unigrams
from boundlm.predictors.predictor import RANK_CAP, STEEPEST_TILT, Predictor, Text, Tilts
from boundlm.support.errors import InputError

MAX_LOGIT = 1024
"""In units. Sums of odds then stay far from the ends of float64."""
_TOKEN_BITS = 20
_LAST = np.iinfo(np.int64).max


def input_symbols(text: Text, alphabet: Alphabet) -> Symbols:
    """The symbol before each token. Whatever the batch says, end-of-text opens each document."""

    def symbols() -> tuple[Alphabet, Symbols]:
        inputs = alphabet.symbol_of.astype(np.int32)[text.batch.inputs]
        inputs[text.batch.starts] = alphabet.end
        return alphabet, inputs  # Holding on to the alphabet keeps its id from being used again.

    return text.shared((Alphabet, id(alphabet)), symbols)[1]


@compiled
def _list_likeliest(logits: Logits, node: int, seen: Ints, listed: Ints) -> None:
    """Fill `listed` with the lowest keys. A key is minus the logit, then the token's id."""
    tree, alphabet, unigrams, totals, shifts, _ = logits
    token_of, order, starts = alphabet.token_of, unigrams.order, alphabet.starts
    listed[:] = _LAST

    def offer(symbol: int, logit: int) -> bool:
        key = -(logit + shifts[node, alphabet.shape_of[symbol]] << _TOKEN_BITS) + token_of[symbol]
        place = len(listed) - 1
        if key >= listed[place]:
            return False
        while place and listed[place - 1] > key:
            listed[place] = listed[place - 1]
            place -= 1
        listed[place] = key
        return True

    above = node
    while above >= 0:
        for entry in range(tree.first_entry[above], tree.first_entry[above + 1]):
            symbol = tree.targets[entry]
            if symbol < len(order) and seen[symbol] != node:
                seen[symbol] = node
                offer(symbol, totals[entry])
        above = tree.parents[above]
    for shape in range(shifts.shape[1]):
        for symbol in order[starts[shape] : starts[shape + 1]]:
            if seen[symbol] != node and not offer(symbol, unigrams.logits[symbol]):
                break


@compiled
def _count_ahead(
    logits: Logits, lists: Ints, is_listed: Ints, nodes: Ints, log_probs: Floats, tokens: Ints
) -> Ints:
    counts, seen = np.zeros(len(nodes), np.int64), np.full(len(logits.unigrams.order), -1)
    for index, node in enumerate(nodes):
        if not is_listed[node]:
            _list_likeliest(logits, node, seen, lists[node])
            is_listed[node] = 1
        log_normaliser, own, count = logits.log_normalisers[node], log_probs[index], 0
        for place in range(lists.shape[1]):
            other = lists[node, place] & (1 << _TOKEN_BITS) - 1
            log_prob = -(lists[node, place] >> _TOKEN_BITS) * UNIT_NATS - log_normaliser
            if log_prob < own or (log_prob == own and other >= tokens[index]):
                break
            count += other != tokens[index]
        counts[index] = min(count, RANK_CAP)
    return counts


@compiled
def _leaders(lists: Ints, nodes: Ints, log_bars: Floats) -> np.ndarray:
    """Those down to a quarter of the bar, which is on the scale of the logits."""
    leaders = np.empty((len(nodes), lists.shape[1], 2), np.float32)
    for index, node in enumerate(nodes):
        level, ratio = _LAST, 0.0
        for place in range(lists.shape[1]):
            if lists[node, place] >> _TOKEN_BITS != level:
                level = lists[node, place] >> _TOKEN_BITS
                ratio = np.exp(min(1.0, -level * UNIT_NATS - log_bars[index]))
            is_last = ratio < 0.25 or place == lists.shape[1] - 1
            token = -1 if is_last else lists[node, place] & (1 << _TOKEN_BITS) - 1
            leaders[index, place, 0], leaders[index, place, 1] = token, ratio
            if is_last:
                break
    return leaders


def _check(*logits: np.ndarray) -> None:
    if any(np.abs(part).max(initial=0) > MAX_LOGIT for part in logits):
        raise InputError("An n-gram table has a logit that is too large.")


@dataclass(frozen=True, eq=False)
class NgramTable(Predictor):
    alphabet: Alphabet
    unigrams: Unigrams
    tree: Tree
    tallies: Ints | None = None
    """What its code has learned. The next table's code starts from there."""

    is_sparse = True

    @classmethod
    def of_unigrams(cls, alphabet: Alphabet, logits: Ints) -> Self:
        """From a logit per symbol of a token."""
        logits, shapes = logits - logits.max(), alphabet.shape_of[: len(logits)]
        _check(logits)
        sums = np.bincount(shapes, np.exp(logits * UNIT_NATS)).astype(np.float64)
        unigrams = Unigrams(logits, sums, np.lexsort((-logits, shapes)))
        return cls(alphabet, unigrams, context_tree.bare_tree())

    @cached_property
    def _logits(self) -> Logits:
        nodes, totals = len(self.tree.parents), np.zeros_like(self.tree.weights)
        shifts = np.empty((nodes, self.alphabet.shapes), np.int32)
        logits = Logits(self.tree, self.alphabet, self.unigrams, totals, shifts, np.empty(nodes))
        _check(self.tree.weights)
        context_tree.sum_paths(logits)
        _check(totals, shifts)
        return logits

    def check(self) -> None:
        """Refuse now what would otherwise be refused when some position first asks this table."""
        _ = self._logits

    @cached_property
    def _likeliest(self) -> tuple[Ints, Ints]:
        """Per node, filled when first needed. One of those listed may be the token itself."""
        nodes, size = len(self.tree.parents), min(RANK_CAP + 1, len(self.unigrams.order))
        return np.empty((nodes, size), np.int64), np.zeros(nodes, np.int64)

    @cached_property
    def _tilts(self) -> Tilts:
        """Per node: what it multiplies the unigram probability of a token with no entry by."""
        logits, log_total = self._logits, np.log(self.unigrams.sums.sum())
        log_odds = logits.shifts * UNIT_NATS + (log_total - logits.log_normalisers)[:, None]
        odds = np.exp(log_odds).clip(1 / STEEPEST_TILT, STEEPEST_TILT).astype(np.float32)
        return Tilts(self.alphabet.shape_of[self.alphabet.symbol_of], odds)

    def nodes(self, text: Text, places: Ints) -> Ints:
        """The longest context that matches at each place."""
        inputs = input_symbols(text, self.alphabet)
        return context_tree.longest_contexts(self.tree, self.alphabet, inputs, places)

    def log_probs_of(self, text: Text, places: Ints, tokens: Ints) -> Floats:
        symbols = self.alphabet.symbol_of[tokens]
        return context_tree.log_probs_at(self._logits, self.nodes(text, places), symbols)

    def count_ahead(self, text: Text, places: Ints, log_probs: Floats, tokens: Ints) -> Ints:
        nodes = self.nodes(text, places)
        return _count_ahead(self._logits, *self._likeliest, nodes, log_probs, tokens)

    def leaders(self, text: Text, places: Ints, bars: Floats) -> np.ndarray:
        nodes, (lists, is_listed) = self.nodes(text, places), self._likeliest
        if not is_listed[nodes].all():
            self.count_ahead(text, places, bars, 0 * places)
        return _leaders(lists, nodes, bars + self._logits.log_normalisers[nodes])

    def tilts(self, text: Text, places: Ints) -> Tilts:
        return Tilts(self._tilts.groups, self._tilts.odds.take(self.nodes(text, places), axis=0))

    def logits(self, text: Text, places: Ints) -> np.ndarray:
        return context_tree.rows_at(self._logits, self.nodes(text, places))

    def nominal_seconds(self, ranked: bool) -> float:
        return 4e-7 if ranked else 1.2e-7
