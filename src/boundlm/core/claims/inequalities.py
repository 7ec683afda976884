"""From a loss and a sample to a bound."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from boundlm.bounds.betting import mean_lower_bound
from boundlm.bounds.hoeffding import hoeffding_terms
from boundlm.core.claims.loss import BoundedLoss, Loss
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import Scores

REFUTATION_DELTA = 1e-6


@dataclass(frozen=True)
class Proof:
    bound: float
    message: float
    """How much of the bound is the price of the model's bits."""
    subsampling: float
    """How much is the price of scoring only some documents."""


class Inequality(ABC):
    name: str

    @abstractmethod
    def prove(self, loss: Loss, sample: Sample) -> Proof: ...


class Betting(Inequality):
    name = "ladder"

    def prove(self, loss: Loss, sample: Sample) -> Proof:
        found, message, subsampling = loss.decompose(sample), 0.0, 0.0
        for term in found.terms:
            free = term.factor * term.evidence.lower_bound(0)
            message += free - term.assured
            subsampling += term.factor * term.evidence.without_subsampling().lower_bound(0) - free
        return Proof(found.bound, message, subsampling)


class Hoeffding(Inequality):
    """The published bound. For tokens it is Azuma's."""

    name = "hoeffding"

    def prove(self, loss: Loss, sample: Sample) -> Proof:
        assert isinstance(loss, BoundedLoss)
        settings = loss.width, loss.bits, sample.units, sample.asked_draws, loss.delta
        message, subsampling = hoeffding_terms(*settings, tokens=sample.unit.is_token)
        risk = float(sample.mean(loss.values(sample.scores)))
        subsampling = min(subsampling * sample.is_drawn, loss.most - risk)
        message = min(message, loss.most - risk - subsampling)
        return Proof(min(risk + message + subsampling, loss.most), message, subsampling)


INEQUALITIES: dict[str, Inequality] = {each.name: each for each in (Betting(), Hoeffding())}


def least_mean(loss: Loss, fresh: Scores, lines: int) -> float:
    """What draws that the author could not choose show the corpus's mean loss to be, at least."""
    excess = np.maximum(loss.values(fresh) - loss.least, 0)
    return loss.least + mean_lower_bound(excess, delta=REFUTATION_DELTA / lines)
