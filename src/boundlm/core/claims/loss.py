"""A loss is what one line of a certificate bounds, from above, in the mean."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from boundlm.bounds.betting import Evidence, Floats
from boundlm.core.claims.sample import GaffkeEvidence, Sample
from boundlm.core.claims.scores import Scores


@dataclass(frozen=True)
class Term:
    """A non-negative quantity whose mean is bounded from below: one use of the inequality."""

    evidence: Evidence | GaffkeEvidence
    bits: int
    factor: float = 1.0

    @property
    def assured(self) -> float:
        return self.factor * self.evidence.lower_bound(self.bits)


@dataclass(frozen=True)
class Decomposition:
    """The mean loss is at most `ceiling` less the terms' means."""

    ceiling: float
    terms: Sequence[Term] = ()

    def __add__(self, other: "Decomposition") -> "Decomposition":
        return Decomposition(self.ceiling + other.ceiling, [*self.terms, *other.terms])

    @property
    def bound(self) -> float:
        return self.ceiling - sum(term.assured for term in self.terms)


class Loss(ABC):
    delta: float
    """The line's share. Lines that follow from the same terms count it once."""
    bits: int
    """The most that any of its terms is charged."""
    guess: float
    """What a blind guess scores."""
    least: float = 0.0
    """No value is lower."""
    is_ladder = False

    @abstractmethod
    def values(self, scores: Scores) -> Floats:
        """One per row."""

    @abstractmethod
    def decompose(self, sample: Sample) -> Decomposition: ...


class BoundedLoss(Loss):
    width: float = 1.0
    """No value is more than this above `least`."""

    @property
    def most(self) -> float:
        return self.least + self.width

    def decompose(self, sample: Sample) -> Decomposition:
        ceiling = self.most
        margins = self._margins(sample, ceiling - self.values(sample.scores))
        return Decomposition(ceiling, [Term(sample.evidence(margins, self.delta), self.bits)])

    def _margins(self, sample: Sample, margins: Floats) -> Floats:
        assert not sample.unit.is_token
        return margins
