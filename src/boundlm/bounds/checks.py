"""Preconditions that the inequalities share."""

import math

from boundlm.support.errors import InputError


def check_delta(delta: float) -> None:
    if not 0 < delta < 1:
        raise InputError(f"delta must lie strictly between 0 and 1, not {delta}. Try 0.05.")


def check_at_least(name: str, value: float, least: float) -> None:
    if not (math.isfinite(value) and value >= least):
        raise InputError(f"{name} must be a finite number of at least {least}, not {value}.")
