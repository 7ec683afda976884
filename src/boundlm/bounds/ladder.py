"""The ladder: a mixture's risk as a sum of gains, each charged only its own part of the message."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from boundlm.bounds.betting import SHIFTS, Evidence, Floats


def partial_losses(log2_probs: Floats, lengths: ArrayLike, weights: Sequence[float]) -> Floats:
    """Column k: bits per token under the weighted sum of rungs 0 to k. One row per unit."""
    weighted = log2_probs + np.log2(weights[: log2_probs.shape[1]])
    return -np.logaddexp2.accumulate(weighted, axis=1) / np.reshape(lengths, (-1, 1))


def gains(log2_probs: Floats, lengths: ArrayLike, weights: Sequence[float]) -> Floats:
    """What each rung above the uniform one takes off the loss; never negative."""
    losses = partial_losses(log2_probs, lengths, weights)
    return losses[:, :-1] - losses[:, 1:]


def price_of_a_bit(evidence: Evidence, bits: float) -> float:
    """The bits per token of certified gain that one more bit of message would cost."""
    bounds = evidence.by_shift(bits)
    best = int(bounds.argmax())
    return float((bounds[best] + SHIFTS[best]) * math.log(2) / evidence.units)
