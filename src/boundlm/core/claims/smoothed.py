"""The published loss: that of the top rung alone, smoothed at each token so that it is bounded."""

import math

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.bounds.hoeffding import smoothed_range
from boundlm.core.claims.charges import Charges
from boundlm.core.claims.loss import BoundedLoss
from boundlm.core.claims.scores import Scores, needed


def smoothed_log2_probs(log2_probs: Floats, alpha: float, vocabulary: int) -> Floats:
    return np.logaddexp2(log2_probs + math.log2(1 - alpha), math.log2(alpha / vocabulary))


class SmoothedLoss(BoundedLoss):
    most = math.inf
    """The published bound is reported however large it is."""

    def __init__(self, charges: Charges, delta: float) -> None:
        super().__init__(delta, charges.flat().rung_bits[-1])
        self.guess = math.log2(charges.vocabulary)
        self.width = smoothed_range(charges.vocabulary, charges.alpha)

    def values(self, scores: Scores) -> Floats:
        return needed(scores.smoothed_losses)
