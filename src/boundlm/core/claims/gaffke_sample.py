"""Means by Gaffke's bound, for independent documents in a number that the question fixed."""

from functools import cache, partial
from typing import Self

from boundlm.bounds.checks import Floats
from boundlm.bounds.gaffke import gaffke_lower_bound
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import Census, Scores


class GaffkeEvidence:
    def __init__(self, values: Floats, delta: float) -> None:
        self._bound = cache(partial(gaffke_lower_bound, values, 0, delta))

    def lower_bound(self, bits: float) -> float:
        return self._bound(bits)

    def without_subsampling(self) -> Self:
        return self


class GaffkeSample(Sample):
    def evidence(self, values: Floats, delta: float) -> GaffkeEvidence:
        assert (self.unit, self.is_drawn, self.asked_draws) == ("document", False, None)
        return GaffkeEvidence(values, delta)

    @classmethod
    def of(cls, scores: Scores) -> Self:
        return cls(scores, Census(), "document", len(scores.lengths))
