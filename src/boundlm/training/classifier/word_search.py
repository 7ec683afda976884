"""Choosing words, sizes and biases to minimise the bound: a local search on a smoothed error.

The error is smoothed over a width that shrinks to nothing, so early sweeps find the words that
matter and late ones fit the very documents that will be scored.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boundlm.codec.jit import compiled
from boundlm.predictors.classifier.words import (
    MAX_BIAS_HALVINGS,
    MAX_WORDS,
    SIZE_LEVELS,
    Spelling,
    Word,
)

BoundOf = Callable[[float, Spelling, bool], float]
"""From an error, a spelling, and whether to round its length up to whole bytes."""

_SWEEPS, _MOST_STARTS, _DOCUMENTS_OVER_STARTS = 12, 8, 32_000
_SHORTLIST, _BIASES_PER_SWEEP = 192, 16
_WIDEST, _NARROWEST, _NARROWEST_SLOPE = 0.25, 0.01, 0.15
"""In units of the logits' spread."""
_SIZES = np.array([Word(0, 0, False, level).size for level in range(SIZE_LEVELS)], np.float32)
_BIAS_MOVES = np.array([-1, 0, 1], np.float32)


@compiled(fastmath=True, error_model="numpy")
def _smooth_errors(
    margins: np.ndarray,
    caps: np.ndarray,
    sides: np.ndarray,
    projections: np.ndarray,
    sizes: np.ndarray,
    biases: np.ndarray,
    widths: np.ndarray,
) -> np.ndarray:
    """[words, sizes, biases]: the error once one label's logits gain size x projection + bias."""
    errors = np.empty(biases.shape, np.float32)
    for word, level, move in np.ndindex(*biases.shape):
        size, bias, row = sizes[word, level], biases[word, level, move], projections[word]
        squared_width, total = widths[word, level] ** 2, np.float32(0)
        for i in range(len(margins)):
            margin = min(caps[i], margins[i] + sides[i] * (size * row[i] + bias))
            total += margin / np.sqrt(squared_width + margin * margin)
        errors[word, level, move] = 0.5 - 0.5 * total / len(margins)
    return errors


class _State(NamedTuple):
    spelling: Spelling
    logits: np.ndarray  # [classes, documents]


def _spread(logits: np.ndarray) -> float:
    """Of what can change a class: a label's mean and a document's mean cannot."""
    return math.sqrt(float((logits - logits.mean(0)).var(1).mean()) + 1e-12)


class WordSearch:
    """`features` are [documents, width] and `dictionary` is [tokens, width], in float32."""

    def __init__(
        self,
        features: np.ndarray,
        labels: np.ndarray,
        dictionary: np.ndarray,
        empty: Spelling,
        bound: BoundOf,
        random: np.random.Generator,
    ) -> None:
        self.features, self.labels, self.dictionary = features, labels, dictionary
        self.bound, self.random, self.classes = bound, random, len(empty.biases)
        self._each, self._width = np.arange(len(labels)), _WIDEST
        self._lengths = np.ones(len(dictionary), np.float32)
        majority = int(np.bincount(labels).argmax())
        constant = tuple(int(label == majority > 0) for label in range(self.classes))
        self.best, self.best_bound = replace(empty, biases=constant), math.inf
        self._note(self._state(self.best))
        self._empty = empty

    def _state(self, spelling: Spelling) -> _State:
        matrix = np.zeros((self.classes, self.features.shape[1]), np.float32)
        for word in spelling.words:
            matrix[word.label] += word.size * self.dictionary[word.token]
        biases = np.array(spelling.biases, np.float32) * spelling.bias_step
        return _State(spelling, matrix @ self.features.T + biases[:, None])

    def _margins(self, logits: np.ndarray, without: int | None = None) -> np.ndarray:
        """How far each document's own label leads the best of the others."""
        others = logits.copy()
        others[self.labels, self._each] = -1e9
        if without is not None:
            others[without] = -1e9
        return logits[self.labels, self._each] - others.max(0)

    def _cost(self, state: _State) -> float:
        margins, width = self._margins(state.logits), self._width * _spread(state.logits)
        error = 0.5 - 0.5 * float((margins / np.sqrt(width**2 + margins**2)).mean(dtype=float))
        return self.bound(error, state.spelling, False)

    def _note(self, state: _State) -> None:
        error = float((state.logits.argmax(0) != self.labels).mean())
        if (bound := self.bound(error, state.spelling, True)) < self.best_bound:
            self.best, self.best_bound = state.spelling, bound

    def _changed(self, state: _State, label: int, word: Word | None, steps: int = 0) -> _State:
        """With `word` added, or taken out if it is there, and the label's bias moved."""
        spelling, logits = state.spelling, state.logits.copy()
        words, biases = set(spelling.words), np.array(spelling.biases)
        if word is not None:
            size = -word.size if word in words else word.size
            logits[label] += size * (self.features @ self.dictionary[word.token])
            words ^= {word}
        logits[label] += steps * spelling.bias_step
        biases[label] += steps
        biases -= np.sort(biases)[self.classes // 2]  # Zeros are the cheapest.
        spelling = replace(spelling, words=tuple(sorted(words)), biases=tuple(biases.tolist()))
        return _State(spelling, logits)

    def _closeness(self, margins: np.ndarray, logits: np.ndarray) -> np.ndarray:
        """The slope of the smoothed error, up to a factor."""
        width = max(self._width, _NARROWEST_SLOPE) * _spread(logits)
        return (1 + (margins / width) ** 2) ** -1.5

    def _additions(self, state: _State, label: int, also: list[int]) -> Iterator[_State]:
        """For each size, the best word to add to `label`, of a shortlist and `also`."""
        logits, step, own = state.logits, state.spelling.bias_step, self.labels == label
        leads = self._margins(logits, without=label)
        margins = np.where(own, leads, logits[self.labels, self._each] - logits[label])
        caps, sides = np.where(own, np.float32(1e9), leads), np.where(own, 1, -1).astype(np.float32)
        weights = self._closeness(margins, logits) * (margins <= caps) + np.float32(1e-12)
        centre = weights @ self.features / weights.sum()
        pull = (weights * sides) @ self.features - (weights @ sides) * centre
        slopes = self.dictionary @ pull / self._lengths
        promise = np.abs(slopes)
        promise[also] = np.inf
        used = [word.token for word in state.spelling.words if word.label == label]
        promise[used] = -1
        count = min(_SHORTLIST, len(promise) - len(used))
        if count < 1 or len(state.spelling.words) >= MAX_WORDS:
            return
        tokens = np.argpartition(-promise, count - 1)[:count]
        projections = self.dictionary[tokens] @ self.features.T
        sizes = np.where(slopes[tokens] < 0, -1, 1).astype(np.float32)[:, None] * _SIZES
        # The bias takes back what the word adds to the documents on the boundary.
        steps = np.rint(-sizes * (self.dictionary[tokens] @ centre)[:, None] / step)
        steps = steps[..., None] + _BIAS_MOVES
        relative = logits[label] - logits.mean(0)
        shared = projections @ (relative - relative.mean()) / len(relative)
        squares = np.einsum("ij,ij->i", projections, projections)
        spreads = squares / len(relative) - projections.mean(1) ** 2
        growth = 2 * sizes * shared[:, None] + sizes**2 * spreads[:, None] * (1 - 1 / self.classes)
        variances = np.maximum(_spread(logits) ** 2 + growth / self.classes, 1e-12)
        widths = self._width * np.sqrt(variances)
        errors = _smooth_errors(margins, caps, sides, projections, sizes, steps * step, widths)
        for level in np.argsort(errors.min((0, 2)))[:2].tolist():
            for move in range(len(_BIAS_MOVES)):
                row = int(errors[:, level, move].argmin())
                word = Word(label, int(tokens[row]), bool(sizes[row, level] < 0), level)
                yield self._changed(state, label, word, int(steps[row, level, move]))

    def _best_of(self, states: list[_State]) -> _State:
        for state in states:
            self._note(state)
        return min(states, key=self._cost)

    def _without(self, state: _State, word: Word) -> _State:
        weights = self._closeness(self._margins(state.logits), state.logits) + 1e-12
        lost = word.size * (weights @ self.features @ self.dictionary[word.token]) / weights.sum()
        return self._changed(state, word.label, word, round(lost / state.spelling.bias_step))

    def _with_settled_biases(self, state: _State) -> _State:
        spelling, now, options = state.spelling, state.spelling.bias_halvings, []
        for halvings in range(max(0, now - 1), min(MAX_BIAS_HALVINGS, now + 1) + 1):
            scale = 2.0 ** (halvings - now)
            biases = tuple(round(bias * scale) for bias in spelling.biases)
            option = self._state(replace(spelling, biases=biases, bias_halvings=halvings))
            for label in self.random.permutation(self.classes)[:_BIASES_PER_SWEEP].tolist():
                option = self._best_of([self._changed(option, label, None, x) for x in (0, -1, 1)])
            options.append(option)
        return self._best_of(options)

    def _measure_words(self, state: _State) -> None:
        """Each word's spread over the documents near a boundary, against which its slope counts."""
        weights = self._closeness(self._margins(state.logits), state.logits) + np.float32(1e-12)
        centred = self.features - weights @ self.features / weights.sum()
        covariance = (centred.T * (weights / weights.sum())) @ centred
        variances = np.einsum("ij,ij->i", self.dictionary @ covariance, self.dictionary)
        self._lengths = np.sqrt(np.maximum(variances, 0) + np.float32(1e-12))

    def _start(self) -> _State:
        """For each label, the word that points most nearly to its documents."""
        mean, words = self.features.mean(0), []
        for label in np.argsort(-np.bincount(self.labels))[:MAX_WORDS].tolist():
            if (own := self.labels == label).any():
                token = int((self.dictionary @ (self.features[own].mean(0) - mean)).argmax())
                words.append(Word(label, token, False, 0))
        state = self._state(replace(self._empty, words=tuple(sorted(words))))
        halvings = min(MAX_BIAS_HALVINGS, max(0, round(-math.log2(_spread(state.logits) / 4))))
        means = state.logits.mean(1)
        biases = np.rint((np.median(means) - means) * 2**halvings).astype(int).tolist()
        return self._state(replace(state.spelling, biases=tuple(biases), bias_halvings=halvings))

    def moves(self) -> Iterator[float]:
        """Improve `best`, and after each move yield the share of the search that is done."""
        starts = min(_MOST_STARTS, max(1, _DOCUMENTS_OVER_STARTS // len(self.labels)))
        for start, sweep in np.ndindex(starts, _SWEEPS):
            if sweep == 0:
                state = self._start()
            done = (start + sweep / _SWEEPS) / starts
            self._width = _WIDEST * (_NARROWEST / _WIDEST) ** ((sweep / (_SWEEPS - 1)) ** 2)
            if sweep % 4 == 0:
                self._measure_words(state)
            state = self._with_settled_biases(state)
            for label in self.random.permutation(self.classes).tolist():
                state = self._best_of([state, *self._additions(state, label, [])])
                yield done
            for index in self.random.permutation(len(words := state.spelling.words)).tolist():
                fewer = self._without(state, words[index])
                swaps = self._additions(fewer, words[index].label, [words[index].token])
                state = self._best_of([state, fewer, *swaps])
                yield done
