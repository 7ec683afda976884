"""Gaffke's bound on the mean of independent draws from one source, whose number is fixed.

Append the least possible value, and average with weights that are uniform on the simplex. The
delta quantile of that average is at most the mean, with probability 1 - delta (Vlassis and
Thomas, arXiv 2607.08415). `docs/theory.md` says why each step below errs only against the claim.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from boundlm.bounds.checks import Floats, as_numbers, check_at_least, check_delta
from boundlm.support.errors import InputError

_MOST_NODES = 4096


def _tilt(gaps: Floats, counts: Floats) -> float:
    """Near the saddle point, for gaps whose least is -1. Any tilt between 0 and 1 is sound."""
    low, high = -30.0, 30.0
    for _ in range(16):
        middle = (low + high) / 2
        tilt = 1 / (1 + math.exp(-middle))
        is_short = counts @ (gaps / (1 + tilt * gaps)) + 1 / tilt > 0
        low, high = (middle, high) if is_short else (low, middle)
    return tilt


def _log_product(values: Floats, counts: Floats, nodes: Floats) -> np.ndarray:
    """The sum of `log(1 + i node value)` for each node up to 1. Small values enter as a series."""
    is_large = np.abs(values) > 0.5
    total = np.log(1 + 1j * np.outer(nodes, values[is_large])) @ counts[is_large]
    small = values[~is_large]
    powers, order = counts[~is_large] * small, 1
    while np.abs(powers).sum() > 1e-13:  # The rest of the series is at most twice this.
        total -= (-1j * nodes) ** order * (powers.sum() / order)
        powers *= small
        order += 1
    return total


def log_tail(gaps: Floats, counts: Floats, log_delta: float) -> float:
    """At least ln P(the weighted average of the gaps <= 0), and tight near `log_delta`.

    It inverts the Laplace transform of a sum of exponentials, along a line through the saddle.
    """
    gaps = gaps / -gaps.min()
    tilt = _tilt(gaps, counts)
    tilted = gaps / (1 + tilt * gaps)
    # The trapezoid rule adds only non-negative aliases, so any step is sound.
    step = 2 * math.pi / max((25 - log_delta) / tilt, 30 * math.sqrt(counts @ tilted**2))
    size, rest = 16, math.inf
    while rest > 1e-11 and size < _MOST_NODES:
        size *= 2
        squares = (size * step * tilted) ** 2
        # A power law bounds the nodes that are left out.
        rest = math.exp(-(counts @ np.log1p(squares)) / 2) / (counts @ (squares / (1 + squares)))
    nodes = np.arange(1, size + 1)
    terms = np.exp(-_log_product(size * step * tilted, counts, nodes / size))
    summed = 0.5 / tilt + (terms / (tilt + 1j * step * nodes)).real.sum()
    integral = (step * summed + rest) / math.pi
    logs = counts * np.log1p(tilt * gaps)
    rounding = 1e-8 + 1e-14 * np.abs(logs).sum()
    return float(math.log(max(integral, 0) + 1e-12) - logs.sum() + rounding)


def charged_log_delta(delta: float, bits: float) -> float:
    check_delta(delta)
    check_at_least("bits", bits, 0)
    return math.log(delta) - bits * math.log(2)


def _quantile(knots: Floats, counts: Floats, log_delta: float) -> float:
    """For knots from 0 to 1. Only a point whose tail was found small enough is returned."""
    size = counts.sum()
    low, high = 0.0, float(counts @ knots / size)
    # Secants on sqrt(-ln P), which is nearly straight, and halving when they leave the bracket.
    target = math.sqrt(-log_delta) + 1e-8
    last, last_miss = high, math.sqrt(math.log(2)) - target
    point = high - target * math.sqrt(2 * counts @ (knots - high) ** 2) / size
    for _ in range(60):
        if high - low <= 1e-13 / size:
            break
        if not low < point < high:
            point = (low + high) / 2
        tail = log_tail(knots - point, counts, log_delta)
        miss = math.sqrt(max(-tail, 0)) - target
        low, high = (point, high) if tail <= log_delta else (low, point)
        if tail <= log_delta and miss < 1e-7:
            break
        shift = miss * (point - last) / (miss - last_miss) if miss != last_miss else 0.0
        last, last_miss, point = point, miss, point - shift
    return float(low)


def gaffke_lower_bound(
    values: ArrayLike, least: float = 0.0, delta: float = 0.05, bits: float = 0
) -> float:
    """A lower bound on the true mean, with probability `1 - delta`. No draw can be below `least`.

    It holds at once for all models, each charged the `bits` of its prefix-free message.
    """
    log_delta, excess = charged_log_delta(delta, bits), as_numbers(values) - least
    if not (excess.ndim == 1 and excess.size and 0 <= excess.min() <= excess.max() < math.inf):
        raise InputError("The values must be a non-empty list of finite numbers in their range.")
    knots, counts = np.unique(np.append(excess, 0), return_counts=True)
    span = float(knots[-1])
    return least + (span and span * _quantile(knots / span, counts.astype(float), log_delta))


def gaffke_upper_bound(
    values: ArrayLike, most: float, delta: float = 0.05, bits: float = 0
) -> float:
    """The same from above. No draw can be above `most`."""
    return 0.0 - gaffke_lower_bound(-as_numbers(values), -most, delta, bits)
