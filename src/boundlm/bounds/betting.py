"""A lower bound on the mean of non-negative values that pays for their spread, not their range.

For a shift t, the product of (y + t) / (mean + t) is a non-negative martingale. Ville's
inequality, with a union over the shifts and over all messages (Kraft), gives the bound.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from boundlm.bounds.checks import Floats, as_numbers, check_at_least, check_delta
from boundlm.support.errors import InputError

SHIFTS: Floats = 2.0 ** (np.arange(-24, 40) / 2)
_CHUNK = 2048
_LARGEST_VALUE = 1e290  # Beyond this, y / t or a sum could overflow into an infinite bound.


def soften(values: ArrayLike) -> Floats:
    """`t log1p(y / t)` for every shift t, along a new last axis."""
    return SHIFTS * np.log1p(np.asarray(values, dtype=np.float64)[..., None] / SHIFTS)


def softened_sum(values: Floats, counts: ArrayLike | None = None) -> Floats:
    """The sum of `soften` over values that occur `counts` times each."""
    if not (
        values.ndim == 1 and values.size and 0 <= values.min() <= values.max() <= _LARGEST_VALUE
    ):
        raise InputError(
            f"The values must be a non-empty list of numbers from 0 to {_LARGEST_VALUE}."
        )
    weights = np.ones(len(values)) if counts is None else np.asarray(counts, dtype=np.float64)
    # An expert gains nothing on most documents, and zeros add nothing.
    values, weights, total = values[values > 0], weights[values > 0], np.zeros(len(SHIFTS))
    for start in range(0, len(values), _CHUNK):
        part = slice(start, start + _CHUNK)
        total += weights[part] @ soften(values[part])
    return total


def _assured_mean(values: Floats, delta: float) -> float:
    """The bound for no bits. It is concave in the shift, so bisection finds the best one."""
    positive = values[values > 0]
    charge_nats = math.log(len(SHIFTS)) - math.log(delta)

    def bound(shift: float) -> float:
        return shift * math.expm1((np.log1p(positive / shift).sum() - charge_nats) / len(values))

    low, high = 0, len(SHIFTS) - 1
    while low < high:
        middle = (low + high) // 2
        rises = bound(SHIFTS[middle + 1]) > bound(SHIFTS[middle])
        low, high = (middle + 1, high) if rises else (low, middle)
    return max(0.0, bound(SHIFTS[low]))


@dataclass(frozen=True)
class Evidence:
    """What the scores say about a mean, before a message is charged for."""

    observed: Floats
    """The mean softened value of what was scored, per shift."""
    assured: Floats
    """A lower bound on that mean over all the units; `observed` if all were scored."""
    units: int
    delta: float
    """The failure probability left for the step from these units to fresh ones."""

    @classmethod
    def of_all(cls, softened_mean: Floats, units: int, delta: float) -> Self:
        check_delta(delta)
        return cls(softened_mean, softened_mean, units, delta)

    @classmethod
    def of_draws(cls, softened: Floats, units: int, delta: float) -> Self:
        """From draws with replacement: one row of softened values per draw."""
        check_delta(delta)
        each = delta / 2 / len(SHIFTS)
        assured = np.array([_assured_mean(column, each) for column in softened.T])
        return cls(softened.mean(axis=0), assured, units, delta / 2)

    def without_subsampling(self) -> "Evidence":
        """As if the draws had been all the units. For explaining a gap: it proves nothing."""
        return Evidence(self.observed, self.observed, self.units, self.delta)

    def by_shift(self, bits: float) -> Floats:
        check_at_least("bits", bits, 0)
        charge_nats = bits * math.log(2) + math.log(len(SHIFTS)) - math.log(self.delta)
        return SHIFTS * np.expm1(self.assured / SHIFTS - charge_nats / self.units)

    def lower_bound(self, bits: float) -> float:
        return max(0.0, float(self.by_shift(bits).max()))


def mean_lower_bound(
    values: ArrayLike, bits: float = 0, delta: float = 0.05, population: int | None = None
) -> float:
    """A lower bound on the true mean of non-negative `values`, with probability `1 - delta`.

    It holds at once for all models, each charged the `bits` of its prefix-free message. If the
    values were drawn with replacement from a larger set, `population` is that set's size.
    """
    numbers = as_numbers(values)
    total = softened_sum(numbers)
    if population is None:
        return Evidence.of_all(total / len(numbers), len(numbers), delta).lower_bound(bits)
    check_at_least("population", population, 1)
    return Evidence.of_draws(soften(numbers), population, delta).lower_bound(bits)
