"""The published bound: Hoeffding's, on the top rung alone, smoothed at each token."""

import math

from boundlm.bounds.checks import Floats
from boundlm.bounds.hoeffding import hoeffding_terms, smoothed_range
from boundlm.core.claims.charges import Charges
from boundlm.core.claims.loss import BoundedLoss, Loss, Proof
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import Scores, needed


class SmoothedLoss(BoundedLoss):
    most = math.inf
    """The published bound is reported however large it is."""

    def __init__(self, charges: Charges, delta: float) -> None:
        super().__init__(delta, charges.flat().rung_bits[-1])
        self.guess = math.log2(charges.vocabulary)
        self.width = smoothed_range(charges.vocabulary, charges.alpha)

    def values(self, scores: Scores) -> Floats:
        return needed(scores.smoothed_losses)


def by_hoeffding(loss: Loss, sample: Sample) -> Proof:
    """For tokens it is Azuma's inequality."""
    assert isinstance(loss, BoundedLoss)
    settings = loss.width, loss.bits, sample.units, sample.asked_draws, loss.delta
    message, subsampling = hoeffding_terms(*settings, tokens=sample.unit == "token")
    risk = float(sample.mean(loss.values(sample.scores)))
    subsampling = min(subsampling * sample.is_drawn, loss.most - risk)
    message = min(message, loss.most - risk - subsampling)
    return Proof(min(risk + message + subsampling, loss.most), message, subsampling)
