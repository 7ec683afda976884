"""Two models on the same documents: which has the lower loss, by how much, and how often."""

from dataclasses import dataclass

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.core.claims.loss import BoundedLoss
from boundlm.core.claims.scores import Scores, needed

# In hundredths of delta, by the kind of question. `typical` and `kl` are for both of their ends.
_HUNDREDTHS = {
    "models": {
        **{"shortfall_a": 26, "shortfall_b": 26, "no_win_a": 3, "no_win_b": 3},
        **{"typical": 28, "typical_left_out": 2, "agreement": 4, "kl": 4, "kl_left_out": 4},
    },
    "scores": {
        **{"shortfall_a": 40, "shortfall_b": 40, "no_win_a": 3, "no_win_b": 3},
        **{"typical": 12, "typical_left_out": 2},
    },
    "charged": {"shortfall_a": 45, "shortfall_b": 45, "no_win_a": 5, "no_win_b": 5},
}


@dataclass(eq=False)
class Shortfall(BoundedLoss):
    """One side's loss less the other's, with both capped, as neither has an upper limit."""

    delta: float
    bits: int
    side: int
    cap: float
    guess: float = 0.0
    rival: int | None = None
    """Where there are more than two."""

    def __post_init__(self) -> None:
        self.least, self.width = -self.cap, 2 * self.cap

    def values(self, scores: Scores) -> Floats:
        capped = needed(scores.rival_losses).clip(0, self.cap)
        return capped[:, self.side] - capped[:, 1 - self.side if self.rival is None else self.rival]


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


@dataclass(eq=False)
class Disagreement(BoundedLoss):
    delta: float
    bits: int = 0

    def values(self, scores: Scores) -> Floats:
        return 1 - needed(scores.agreements)


def paired_shares(kind: str, delta: float) -> dict[str, float]:
    return {name: delta * count / 100 for name, count in _HUNDREDTHS[kind].items()}
