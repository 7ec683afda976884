"""The published loss: that of the top rung alone, smoothed at each token so that it is bounded."""

import math
from dataclasses import dataclass

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.bounds.hoeffding import smoothed_range
from boundlm.core.claims.charges import Charges
from boundlm.core.claims.loss import BoundedLoss
from boundlm.core.claims.scores import Scores, needed


def smoothed_log2_probs(log2_probs: Floats, alpha: float, vocabulary: int) -> Floats:
    return np.logaddexp2(log2_probs + math.log2(1 - alpha), math.log2(alpha / vocabulary))


@dataclass(eq=False)
class SmoothedLoss(BoundedLoss):
    charges: Charges
    delta: float

    def __post_init__(self) -> None:
        vocabulary, self.bits = self.charges.vocabulary, self.charges.flat().rung_bits[-1]
        self.guess, self.width = (
            math.log2(vocabulary),
            smoothed_range(vocabulary, self.charges.alpha),
        )

    @property
    def most(self) -> float:
        """The published bound is reported however large it is."""
        return math.inf

    def values(self, scores: Scores) -> Floats:
        return needed(scores.smoothed_losses)
