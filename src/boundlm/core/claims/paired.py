"""Two models on the same documents: which has the lower loss, by how much, and how often."""

from dataclasses import dataclass

import numpy as np

from boundlm.bounds.checks import Floats
from boundlm.core.claims.loss import BoundedLoss
from boundlm.core.claims.scores import Scores, needed

# In hundredths of delta, for each kind of question. `typical` and `kl` are for both of their ends.
_KINDS = "models", "scores", "charged"
_HUNDREDTHS = {
    "shortfall_a": (26, 40, 45),
    "shortfall_b": (26, 40, 45),
    "no_win_a": (3, 3, 5),
    "no_win_b": (3, 3, 5),
    "typical": (28, 12, 0),
    "typical_left_out": (2, 2, 0),
    "agreement": (4, 0, 0),
    "kl": (4, 0, 0),
    "kl_left_out": (4, 0, 0),
}


@dataclass(eq=False)
class Shortfall(BoundedLoss):
    """One side's loss less the other's, with both capped, as neither has an upper limit."""

    side: int
    cap: float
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

    side: int

    def values(self, scores: Scores) -> Floats:
        losses = needed(scores.rival_losses)
        return np.logical_not(losses[:, self.side] < losses[:, 1 - self.side]).astype(float)


class Disagreement(BoundedLoss):
    def values(self, scores: Scores) -> Floats:
        return 1 - needed(scores.agreements)


def paired_shares(kind: str, delta: float) -> dict[str, float]:
    hundredths = {name: row[_KINDS.index(kind)] for name, row in _HUNDREDTHS.items()}
    return {name: delta * count / 100 for name, count in hundredths.items() if count}
