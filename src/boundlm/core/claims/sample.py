"""Scores, and how they stand to the units that a claim is about."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from boundlm.bounds.betting import Evidence, Floats, soften, softened_sum
from boundlm.bounds.gaffke import gaffke_lower_bound
from boundlm.core.claims.scores import Census, Scores


@dataclass(frozen=True, eq=False)
class GaffkeEvidence:
    """What independent non-negative values say about their mean."""

    values: Floats
    delta: float
    _bounds: dict[float, float] = field(default_factory=dict)

    def without_subsampling(self) -> Self:
        return self

    def lower_bound(self, bits: float) -> float:
        if bits not in self._bounds:
            self._bounds[bits] = gaffke_lower_bound(self.values, 0, self.delta, bits)
        return self._bounds[bits]


@dataclass(frozen=True, eq=False)
class Sample:
    """Its means are bounded by betting, which allows tokens, repeats and any number of draws."""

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

    def _for_messages(self, delta: float) -> float:
        """The model decides what is cheap enough to score in full, so the draws keep their half."""
        return delta if self.asked_draws is None else delta / 2

    def of_census(self, softened_mean: Floats, delta: float) -> Evidence:
        return Evidence.of_all(softened_mean, self.units, self._for_messages(delta))

    def evidence(self, values: Floats, delta: float) -> Evidence | GaffkeEvidence:
        """From one value per row, or from a row of 64 that were softened token by token."""
        if self.is_drawn:
            softened = soften(values) if values.ndim == 1 else values
            return Evidence.of_draws(softened, self.units, delta)
        softened = softened_sum(values) / len(values) if values.ndim == 1 else self.mean(values)
        return self.of_census(softened, delta)


class GaffkeSample(Sample):
    """Documents that are scored once each get Gaffke's bound.

    It fails wherever the betting bound does, so the choice between them needs no share.
    """

    def evidence(self, values: Floats, delta: float) -> Evidence | GaffkeEvidence:
        if self.is_drawn or self.unit == "token":
            return super().evidence(values, delta)
        return GaffkeEvidence(values, self._for_messages(delta))

    @classmethod
    def of(cls, scores: Scores) -> Self:
        """Rows that are independent draws from the source, in a number that the question fixed."""
        return cls(scores, Census(), "document", len(scores.lengths))
