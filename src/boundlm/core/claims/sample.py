"""Scores, and how they stand to the units that a claim is about."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from boundlm.bounds.checks import Floats
from boundlm.core.claims.scores import Census, Scores


class MeanEvidence(Protocol):
    def lower_bound(self, bits: float) -> float: ...

    def without_subsampling(self) -> "MeanEvidence": ...


@dataclass(frozen=True, eq=False)
class Sample(ABC):
    scores: Scores
    census: Census
    unit: str
    """What a mean is taken over: `document` or `token`."""
    units: int
    is_drawn: bool = False
    """Whether the rows are draws with replacement, and not all the documents."""
    asked_draws: int | None = None
    """The draws that the question allows for, whether or not they were then needed."""

    def mean(self, values: Floats) -> Floats:
        """Over units. Draws favour long documents as much as the unit does already."""
        weights = self.scores.lengths if self.unit == "token" and not self.is_drawn else None
        return np.average(values, axis=0, weights=weights)

    @abstractmethod
    def evidence(self, values: Floats, delta: float) -> MeanEvidence:
        """What one non-negative value per row says about the mean."""

    def of_hits(self, rates: Floats, delta: float) -> MeanEvidence:
        """The same for each document's share of tokens that are hits."""
        return self.evidence(rates, delta)
