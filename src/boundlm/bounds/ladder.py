"""The ladder: a mixture's risk as a sum of gains, each charged only its own part of the message."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from boundlm.bounds.betting import SHIFTS, Evidence, Floats, softened_sum

LENGTH_SHARE = 1 / 8
"""The part of delta that E[1/L] gets."""


def partial_losses(log2_probs: Floats, lengths: ArrayLike, weights: Sequence[float]) -> Floats:
    """Column k: bits per token under the weighted sum of rungs 0 to k. One row per unit."""
    weighted = log2_probs + np.log2(weights[: log2_probs.shape[1]])
    return -np.logaddexp2.accumulate(weighted, axis=1) / np.reshape(lengths, (-1, 1))


def gains(log2_probs: Floats, lengths: ArrayLike, weights: Sequence[float]) -> Floats:
    """What each rung above the uniform one takes off the loss; never negative."""
    losses = partial_losses(log2_probs, lengths, weights)
    return losses[:, :-1] - losses[:, 1:]


def inverse_length_bound(lengths: NDArray[np.int64], counts: ArrayLike, delta: float) -> float:
    """An upper bound on E[1/L], from how many of all the documents have each length."""
    documents = int(np.sum(counts))
    softened_mean = softened_sum(1 - 1 / lengths, counts) / documents
    return 1 - Evidence.of_all(softened_mean, documents, delta).lower_bound(0)


def risk_bound(
    vocabulary: int, uniform_weight: float, inverse_length: float, certified_gains: Sequence[float]
) -> float:
    entry_fee = -math.log2(uniform_weight) * inverse_length
    return math.log2(vocabulary) + entry_fee - math.fsum(certified_gains)


def improvement_bound(top_gain: float, lower_weight: float, inverse_length: float) -> float:
    """A lower bound on how far the mixture beats the rung under the top, taken alone."""
    return top_gain + math.log2(lower_weight) * inverse_length


def price_of_a_bit(evidence: Evidence, bits: float) -> float:
    """The bits per token of certified gain that one more bit of message would cost."""
    bounds = evidence.by_shift(bits)
    best = int(bounds.argmax())
    return float((bounds[best] + SHIFTS[best]) * math.log(2) / evidence.units)
