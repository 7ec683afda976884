"""Two models on the same documents: which has the lower loss, by how much, and how often."""

import math
from dataclasses import dataclass

import numpy as np

from boundlm.bounds.betting import Evidence, Floats, softened_sum
from boundlm.core.claims.loss import BoundedLoss
from boundlm.core.claims.scores import Scores, needed

_MOST_DOCUMENTS = 10**12


@dataclass(eq=False)
class Shortfall(BoundedLoss):
    """One side's loss less the other's, with both capped, as neither has an upper limit."""

    delta: float
    bits: int
    side: int
    cap: float
    guess: float = 0.0

    def __post_init__(self) -> None:
        self.least, self.width = -self.cap, 2 * self.cap

    def values(self, scores: Scores) -> Floats:
        capped = needed(scores.rival_losses).clip(0, self.cap)
        return capped[:, self.side] - capped[:, 1 - self.side]

    def documents_needed(self, scores: Scores) -> int | None:
        """About how many documents like these would prove this side better. It is a forecast."""
        margins = self.cap - self.values(scores)
        softened, documents = softened_sum(margins) / len(margins), 2.0
        while (
            Evidence.of_all(softened, int(documents), self.delta).lower_bound(self.bits) <= self.cap
        ):
            if (documents := math.ceil(1.05 * documents)) > _MOST_DOCUMENTS:
                return None
        return int(documents)


@dataclass(eq=False)
class NoWin(BoundedLoss):
    """1 unless one side's loss is the lower. A tie counts for neither."""

    delta: float
    bits: int
    side: int
    guess: float = 0.5

    def values(self, scores: Scores) -> Floats:
        losses = needed(scores.rival_losses)
        return np.logical_not(losses[:, self.side] < losses[:, 1 - self.side]).astype(float)


def paired_losses(delta: float, bits: int, cap: float) -> dict[str, BoundedLoss]:
    """The four lines of a comparison of A with B, on a quarter of delta each."""
    return {
        "shortfall_a": Shortfall(delta / 4, bits, 0, cap),
        "shortfall_b": Shortfall(delta / 4, bits, 1, cap),
        "no_win_a": NoWin(delta / 4, bits, 0),
        "no_win_b": NoWin(delta / 4, bits, 1),
    }
