"""The array type and the preconditions that the inequalities share."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boundlm.support.errors import InputError

Floats = NDArray[np.float64]


def check_delta(delta: float) -> None:
    if not 0 < delta < 1:
        raise InputError(f"delta must lie strictly between 0 and 1, not {delta}. Try 0.05.")


def check_at_least(name: str, value: float, least: float) -> None:
    if not (math.isfinite(value) and value >= least):
        raise InputError(f"{name} must be a finite number of at least {least}, not {value}.")


def as_numbers(values: ArrayLike) -> Floats:
    """A masked entry becomes NaN, which every bound refuses."""
    return np.ma.asarray(values, dtype=np.float64).filled(np.nan)
