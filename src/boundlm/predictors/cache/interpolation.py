"""Memory's numbers, and how they mix a document's counts into a base's probabilities.

Each stage in turn does so, as in PPM:

    p <- (weighted sightings of the token + escape * p) / (all weighted sightings + escape)

No weight is negative and none depends on the token to come, so p sums to at most 1.
"""

import operator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from boundlm.codec.jit import compiled
from boundlm.corpus.batches import Floats, Ints
from boundlm.predictors.cache.counts import (
    EXPLAINED,
    FIRST,
    PLACE_FEATURES,
    STAGE_FEATURES,
    feature_count,
    orders_for,
)
from boundlm.predictors.cache.gate import GateNetwork
from boundlm.predictors.threads import in_parallel

UNIT = 1 / 64
BASE_FEATURES = ("guess is sure", "guess", "tilt")
COLUMNS = ("first", "explained", "escape", *STAGE_FEATURES, *PLACE_FEATURES, *BASE_FEATURES)
_LARGEST_EXPONENT = 16.0
"""With it, the product of all the stages' normalisers stays inside a float's range."""


def gate_shape(vocabulary: int) -> tuple[int, int]:
    """It reads every feature, and adds to each stage's `first` and `escape`."""
    return feature_count(vocabulary) + len(BASE_FEATURES), 2 * (orders_for(vocabulary) + 1)


def coefficients_of(linear: Floats) -> Floats:
    """[stages, COLUMNS]. An order's numbers add to those of the order below."""
    rows = linear.reshape(-1, len(COLUMNS)) * UNIT
    return np.vstack([np.cumsum(rows[:-1], axis=0), rows[-1:]])


@dataclass(frozen=True)
class Memory:
    vocabulary: int
    numbers: tuple[int, ...]
    """In `UNIT`s: a row of `COLUMNS` for each stage, then the gating network's weights."""

    @classmethod
    def blank(cls, vocabulary: int) -> Self:
        linear = (orders_for(vocabulary) + 1) * len(COLUMNS)
        return cls(vocabulary, (0,) * (linear + GateNetwork.size(*gate_shape(vocabulary))))

    def __add__(self, other: "Memory") -> "Memory":
        return Memory(self.vocabulary, tuple(map(operator.add, self.numbers, other.numbers)))

    def __sub__(self, other: "Memory") -> "Memory":
        return Memory(self.vocabulary, tuple(map(operator.sub, self.numbers, other.numbers)))

    @property
    def linear(self) -> tuple[int, ...]:
        return self.numbers[: (orders_for(self.vocabulary) + 1) * len(COLUMNS)]

    @property
    def gating(self) -> tuple[int, ...]:
        return self.numbers[len(self.linear) :]

    @cached_property
    def coefficients(self) -> Floats:
        return coefficients_of(np.array(self.linear, float))

    @cached_property
    def gate(self) -> GateNetwork | None:
        weights = np.array(self.gating, np.float32) * np.float32(UNIT)
        return GateNetwork.of(weights, *gate_shape(self.vocabulary)) if weights.any() else None

    def offsets(self, inputs: "CacheInputs") -> np.ndarray | None:
        """The gating network's outputs."""
        if self.gate is None:
            return None
        return self.gate(inputs.features, inputs.from_base, inputs.classes)


class CacheInputs(NamedTuple):
    """All that memory reads at some positions. It starts with their rows of `PassageCounts`."""

    own: np.ndarray
    totals: np.ndarray
    features: np.ndarray
    from_base: np.ndarray
    """The base's features."""
    classes: Ints
    """Of the previous token."""
    tilted: Floats
    """[rows, 2, kinds]: `own` and `totals` of order 0, with each token weighted by the base."""


class Mixed(NamedTuple):
    """A token's probability is (the base's + its bonus) / the normaliser."""

    worth: Floats
    """[rows, stages, kinds]: the bonus for one sighting. Empty unless it was asked for."""
    bonuses: Floats
    log_normalisers: Floats


@compiled
def _mix(start: int, stop: int, given: tuple, inputs: CacheInputs, into: Mixed) -> None:
    (coefficients, offsets), (worth, bonuses, log_normalisers) = given, into
    own, totals, features, from_base, _, tilted = inputs

    def odds(exponent: float) -> float:
        return np.exp(min(_LARGEST_EXPONENT, max(-_LARGEST_EXPONENT, exponent)))

    stages, each_stage, each_place = len(coefficients), len(STAGE_FEATURES), len(PLACE_FEATURES)
    weights = np.ones((stages, 3))
    for stage in range(stages):
        weights[stage, FIRST] = odds(coefficients[stage, 0]) / 2
        weights[stage, EXPLAINED] = min(1024, max(0, coefficients[stage, 1]))
    for row in range(start, stop):
        bonus, normaliser = 0.0, 1.0
        for stage in range(stages):
            if totals[row, stage, FIRST] + totals[row, stage, EXPLAINED] == 0:
                continue
            by_stage, by_place, by_base = coefficients[stage, 2], 0.0, 0.0
            for index in range(each_stage):
                feature = features[row, stage * each_stage + index]
                by_stage += coefficients[stage, 3 + index] * feature
            for index in range(each_place):
                feature = features[row, stages * each_stage + index]
                by_place += coefficients[stage, 3 + each_stage + index] * feature
            for index in range(len(BASE_FEATURES)):
                feature = from_base[row, index]
                by_base += coefficients[stage, 3 + each_stage + each_place + index] * feature
            escape = by_stage + by_place + by_base
            if len(offsets):
                weights[stage, FIRST] = odds(coefficients[stage, 0] + offsets[row, 2 * stage]) / 2
                escape += offsets[row, 2 * stage + 1]
            share = normaliser * odds(-escape) / max(1, totals[row, stage, FIRST])
            for kind in range(3):
                each = share * weights[stage, kind]
                bonus += each * (own[row, stage, kind] if stage else tilted[row, 0, kind])
                normaliser += each * (totals[row, stage, kind] if stage else tilted[row, 1, kind])
                if len(worth):
                    worth[row, stage, kind] = each
        bonuses[row], log_normalisers[row] = bonus, np.log(normaliser)


def mix(
    coefficients: Floats, offsets: np.ndarray | None, inputs: CacheInputs, with_worth: bool
) -> Mixed:
    """`offsets` are the gating network's outputs."""
    rows, *shape = inputs.own.shape
    mixed = Mixed(np.zeros((rows * with_worth, *shape)), *np.empty((2, rows)))
    offsets = np.empty((0, 0), np.float32) if offsets is None else offsets
    in_parallel(_mix, rows, (coefficients, offsets), inputs, mixed)
    return mixed
