"""Fitting memory and Zipf's table, each with as many numbers as pay for their bits."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.codec.message import Section
from boundlm.codec.v2.sections import encode_memory
from boundlm.corpus.batches import Ints
from boundlm.models.memory import (
    COLUMNS,
    Memory,
    Mixed,
    WithMemory,
    base_features,
    coefficients_of,
    mix,
)
from boundlm.models.predictor import Predictor, Text
from boundlm.models.recall import EXPLAINED, FIRST, REPEAT, Counts, recalls
from boundlm.models.zipf import UNIT_NATS, Zipf, bands_of
from boundlm.training.objective import Objective
from boundlm.training.sparse_fit import fit_changes

_FITTED_TOKENS, _CURVATURE_TOKENS = 120_000, 40_000
_MOST_OPENING_RUNGS, _LEAST_GAIN = 3, 0.005


@dataclass(frozen=True, eq=False)
class Sample:
    """Some positions, with all that memory reads there. The loss is in nats per token."""

    counts: Counts
    from_base: Floats
    base_probs: Floats
    tokens: Ints
    weights: Floats
    """They sum to 1."""

    @classmethod
    def draw(cls, base: Predictor, text: Text, weights: Floats, vocabulary: int, most: int) -> Self:
        """Positions are drawn in proportion to their weights, as far as those allow."""
        if text.batch.scored is not None:
            weights = weights * text.batch.scored
        chances = np.minimum(1, weights * most / weights.sum())
        places = np.flatnonzero(np.diff(np.floor(np.cumsum(chances)), prepend=0))
        counts, guesses = [], []
        for recall, part in recalls(text, vocabulary, places):
            counts.append([array[places[part] - recall.offset] for array in recall.counts])
            guesses.append(recall.guesses[places[part] - recall.offset])
        kept = weights[places] / chances[places]
        return cls(
            Counts(*map(np.concatenate, zip(*counts, strict=True))),
            base_features(base, text, places, np.concatenate(guesses), vocabulary),
            np.exp(base.score(text, ranked=False)[0][places].clip(min=-600), dtype=float),
            text.batch.tokens[places],
            kept / kept.sum(),
        )

    def mixed(self, numbers: Floats, with_worth: bool = False) -> Mixed:
        places, coefficients = np.arange(len(self.tokens)), coefficients_of(numbers)[None]
        return mix(coefficients, 0 * places, self.counts, places, self.from_base, with_worth)

    def loss(self, numbers: Floats) -> float:
        _, bonuses, log_normalisers = self.mixed(numbers)
        return float(self.weights @ (log_normalisers - np.log(self.base_probs + bonuses)))

    @cached_property
    def _features(self) -> np.ndarray:
        """[positions, stages, COLUMNS], with ones where a column has no feature."""
        features = np.ones((*self.counts.own.shape[:2], len(COLUMNS)), np.float32)
        shared = np.hstack([self.counts.place_features, self.from_base])
        features[..., -shared.shape[1] :] = shared[:, None]
        features[..., 3 : -shared.shape[1]] = self.counts.stage_features
        return features

    def _stage_slopes(self, numbers: Floats) -> np.ndarray:
        """[positions, stages, 3]: the loss's slope in each stage's first three coefficients."""
        worth, bonuses, _ = self.mixed(numbers, with_worth=True)
        own, totals, probs = self.counts.own, self.counts.totals, self.base_probs + bonuses
        later = bonuses[:, None] - np.einsum("nsk,nsk->ns", worth, own).cumsum(axis=1)
        normalisers = 1 + np.einsum("nsk,nsk->ns", worth, totals).cumsum(axis=1)
        diluted = (1 - later.clip(min=0) / probs[:, None]) / normalisers
        by_worth = totals * diluted[..., None] - own / probs[:, None, None]
        slopes = np.empty(own.shape, np.float32)
        slopes[..., 0] = by_worth[..., FIRST] * worth[..., FIRST]
        slopes[..., 1] = (by_worth[..., EXPLAINED] * worth[..., REPEAT]).clip(-1e3, 1e3)
        slopes[..., 2] = -np.einsum("nsk,nsk->ns", by_worth, worth)
        return slopes

    def slopes(self, numbers: Floats) -> tuple[Floats, Floats]:
        slopes, weights = self._stage_slopes(numbers), self.weights.astype(np.float32)
        # The weight of explained sightings stops at 0.
        stuck = (coefficients_of(numbers)[:, 1] <= 0) & (weights @ slopes[..., 1] > 0)
        slopes[:, stuck, 1] = 0
        rows = self._features * slopes[..., 2:]
        rows[..., :2] = slopes[..., :2]
        rows, every = rows.reshape(len(rows), -1), 1 + len(rows) // _CURVATURE_TOKENS
        some = rows[::every] * np.sqrt(every * weights[::every, None])
        sums = np.column_stack([coefficients_of(unit).ravel() for unit in np.eye(len(numbers))])
        return (weights @ rows) @ sums, sums.T @ (some.T @ some) @ sums


def _floored(price: float, sample: Sample) -> float:
    """Below this price, the numbers start to fit the chance of the sample."""
    return max(price, float(sample.weights @ sample.weights) / 2)


def fit_memory(base: Predictor, text: Text, weights: Floats, price: float, below: Memory) -> Memory:
    """The memory for `base`, coded against `below`, which is returned if no change pays.

    `price` is the nats of loss, summed with the tokens' `weights`, that one bit must save.
    """
    if not weights.any():
        return below
    sample = Sample.draw(base, text, weights, below.vocabulary, _FITTED_TOKENS)
    return _fitted(sample, price / weights.sum(), below)


def _fitted(sample: Sample, price: float, below: Memory) -> Memory:
    return replace(below, numbers=fit_changes(sample, below.numbers, _floored(price, sample)))


class _Bands:
    """The loss of a fixed memory, as a function of the steps of the table under it."""

    def __init__(self, sample: Sample, memory: Memory, zipf: Zipf) -> None:
        bands, probs = bands_of(zipf.vocabulary), np.exp(replace(zipf, steps=()).log_probs)
        self.masses, self.bands = np.bincount(bands, probs), bands[sample.tokens]
        self.probs, self.weights = probs[sample.tokens], sample.weights
        self.bonuses = sample.mixed(np.array(memory.numbers, float)).bonuses

    def _factors(self, steps: Floats) -> Floats:
        factors = np.exp((np.cumsum(steps) * UNIT_NATS).clip(-30, 30))
        return factors / (factors @ self.masses)

    def loss(self, steps: Floats) -> float:
        probs = self.probs * self._factors(steps)[self.bands]
        return -float(self.weights @ np.log(probs + self.bonuses))

    def slopes(self, steps: Floats) -> tuple[Floats, Floats]:
        factors = self._factors(steps)
        probs, masses = self.probs * factors[self.bands], self.masses * factors
        counts = np.bincount(self.bands, self.weights * probs / (probs + self.bonuses), len(steps))
        sums = np.tri(len(steps)) * UNIT_NATS
        curvature = counts.sum() * (np.diag(masses) - np.outer(masses, masses))
        return (counts.sum() * masses - counts) @ sums, sums.T @ curvature @ sums


def _fitted_steps(sample: Sample, memory: Memory, zipf: Zipf, price: float) -> Zipf:
    problem = _Bands(sample, memory, zipf)
    steps = fit_changes(problem, zipf.steps or (0,) * len(problem.masses), _floored(price, sample))
    return replace(zipf, steps=steps if any(steps) else ())


def _best_offset(sample: Sample, memory: Memory) -> Zipf:
    tables = [Zipf(memory.vocabulary, (1 << power) >> 1) for power in range(16)]
    bonuses = sample.mixed(np.array(memory.numbers, float)).bonuses
    probs = (np.exp(table.log_probs)[sample.tokens] + bonuses for table in tables)
    return tables[int(np.argmax([sample.weights @ np.log(each) for each in probs]))]


def token_weights(objective: Objective) -> Floats:
    """Weights that make the sum of the tokens' losses the mean that the bound is about."""
    batch = objective.text.batch
    lengths = np.maximum(batch.scored_lengths, 1.0)
    weights = np.repeat(lengths ** (0 if objective.data.per_token else -1), batch.lengths)
    weights = weights if batch.scored is None else weights * batch.scored
    return weights / weights.sum()


def first_rungs(objective: Objective) -> list[tuple[WithMemory, Section]]:
    """The opening rungs of an empty ladder: memory on Zipf's table, then richer ones that pay.

    A bit costs a rung about `gain * ln 2 / units`, so the first, which gains most, is the leanest.
    """
    size, weights = objective.data.vocabulary, token_weights(objective)
    memory, zipf = Memory.blank(size), Zipf(size)
    rungs: list[tuple[WithMemory, Section]] = []

    def sample_on(table: Zipf) -> Sample:
        return Sample.draw(table, objective.text, weights, size, _FITTED_TOKENS)

    loss = math.log(size)
    gain = loss - sample_on(zipf).loss(np.array(memory.numbers, float))
    while len(rungs) < _MOST_OPENING_RUNGS:
        sample, trials = sample_on(zipf), []
        tables = [zipf] if zipf.offset else [*{zipf: 0, _best_offset(sample, memory): 0}]
        for table in tables:
            for dearness in (2, 0.5):
                price = dearness * max(gain, 0.01) * math.log(2) / objective.data.units
                stepped = _fitted_steps(sample, memory, table, price)
                fitted = _fitted(sample_on(stepped), price, memory)
                section = encode_memory(fitted, memory, None if stepped == zipf else stepped, zipf)
                rung = WithMemory(stepped, [fitted])
                trials.append((objective.with_rung(rung, section), rung, stepped, section))
        best, rung, table, section = min(trials, key=lambda trial: trial[0].bound)
        if rungs and best.bound > objective.bound - _LEAST_GAIN:
            break
        objective, memory, zipf = best, rung.memories[0], table
        rungs.append((rung, section))
        gain /= 16
    return rungs
