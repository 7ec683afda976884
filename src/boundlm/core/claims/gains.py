"""Each document's losses and gains under the certified mixture.

Scores may stop short of the top of the ladder. The gains then stop there too.
"""

import math
from collections.abc import Sequence

import numpy as np

from boundlm.bounds.checks import Floats
from boundlm.bounds.ladder import gains, partial_losses
from boundlm.core.claims.charges import Charges, ExpertCharges
from boundlm.core.claims.scores import BYTE_VOCABULARY, Scores, needed


def _expert_sums(experts: ExpertCharges, scores: Scores) -> Floats:
    """[n, J, T + 1]: log2 of each expert's weighted sum so far, and 0 where it is not used."""
    log2_probs, log2_weights = needed(scores.expert_log2_probs), experts.log2_weights
    used, sums = np.nonzero(needed(scores.experts_used)), np.zeros_like(log2_probs)
    sums[used] = np.logaddexp2.accumulate(log2_probs[used] + log2_weights[used[1]], axis=1)
    return sums


def expert_gains(experts: ExpertCharges, scores: Scores) -> Floats:
    """[n, J, T], divided by the whole document's length."""
    return np.diff(_expert_sums(experts, scores), axis=2) / scores.lengths[:, None, None]


def flat_log2_probs(charges: Charges, scores: Scores) -> Floats:
    """One column for each weight of `charges.flat()`."""
    if charges.experts is None or scores.expert_log2_probs is None:
        return needed(scores.log2_probs)
    together = _expert_sums(charges.experts, scores)[:, :, -1].sum(axis=1)
    return np.insert(needed(scores.log2_probs), charges.trunk_rungs + 1, together, axis=1)


def _above_the_trunk(charges: Charges, scores: Scores) -> tuple[Floats, Sequence[float]]:
    """The experts take the trunk's place, and its weight, under any rungs on top."""
    trunk = charges.trunk_rungs + 1
    weights = [sum(charges.weights[:trunk]), *charges.weights[trunk:]]
    return flat_log2_probs(charges, scores)[:, trunk:], weights


def rung_gains(charges: Charges, scores: Scores) -> Floats:
    """[n, K]"""
    trunk = needed(scores.log2_probs)[:, : charges.trunk_rungs + 1]
    found = gains(trunk, scores.lengths, charges.weights)
    if scores.expert_log2_probs is None:
        return found
    log2_probs, weights = _above_the_trunk(charges, scores)
    return np.hstack([found, gains(log2_probs, scores.lengths, weights)])


def document_losses(charges: Charges, scores: Scores) -> Floats:
    log2_probs, weights = needed(scores.log2_probs), charges.weights
    if charges.experts is not None:
        log2_probs, weights = _above_the_trunk(charges, scores)
    return partial_losses(log2_probs, scores.lengths, weights)[:, -1]


def smoothed_log2_probs(log2_probs: Floats, alpha: float, vocabulary: int) -> Floats:
    return np.logaddexp2(log2_probs + math.log2(1 - alpha), math.log2(alpha / vocabulary))


def byte_losses(charges: Charges, scores: Scores) -> Floats:
    """Column k: bits per byte under the rungs up to k, with uniform bytes as rung 0."""
    lengths, log2_probs = needed(scores.byte_lengths), flat_log2_probs(charges, scores).copy()
    log2_probs[~needed(scores.decodes_back)] = -np.inf
    log2_probs[:, 0] = -math.log2(BYTE_VOCABULARY) * lengths
    return partial_losses(log2_probs, lengths, charges.flat().weights)


def byte_gains(charges: Charges, scores: Scores) -> Floats:
    return -np.diff(byte_losses(charges, scores), axis=1)
