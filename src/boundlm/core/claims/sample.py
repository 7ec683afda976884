"""Scores, and how they stand to the units that a claim is about."""

from dataclasses import dataclass

import numpy as np

from boundlm.bounds.betting import Evidence, Floats, soften, softened_sum
from boundlm.core.claims.scores import Census, Scores
from boundlm.core.claims.units import Unit


@dataclass(frozen=True, eq=False)
class Sample:
    scores: Scores
    census: Census
    unit: Unit
    units: int
    is_drawn: bool = False
    """Whether the rows are draws with replacement, and not all the documents."""
    asked_draws: int | None = None
    """The draws that the question allows for, whether or not they were then needed."""

    def mean(self, values: Floats) -> Floats:
        """Over units. Draws favour long documents as much as the unit does already."""
        weights = None if self.is_drawn else self.unit.weights(self.scores.lengths)
        return np.average(values, axis=0, weights=weights)

    def of_census(self, softened_mean: Floats, delta: float) -> Evidence:
        """The model decides what is cheap enough to score in full, so the draws keep their half."""
        halved = self.asked_draws is not None
        return Evidence.of_all(softened_mean, self.units, delta / 2 if halved else delta)

    def evidence(self, values: Floats, delta: float) -> Evidence:
        """From one value per row, or from a row of 64 that were softened token by token."""
        if self.is_drawn:
            return Evidence.of_draws(
                soften(values) if values.ndim == 1 else values, self.units, delta
            )
        softened = softened_sum(values) / len(values) if values.ndim == 1 else self.mean(values)
        return self.of_census(softened, delta)
