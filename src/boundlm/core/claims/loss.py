"""A loss is what one line of a certificate bounds, from above, in the mean."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from boundlm.bounds.checks import Floats
from boundlm.core.claims.sample import MeanEvidence, Sample
from boundlm.core.claims.scores import Scores


@dataclass(frozen=True)
class Term:
    """A non-negative quantity whose mean is bounded from below: one use of the inequality."""

    evidence: MeanEvidence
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

    @abstractmethod
    def values(self, scores: Scores) -> Floats:
        """One per row."""

    @abstractmethod
    def decompose(self, sample: Sample) -> Decomposition: ...


@dataclass(eq=False)
class BoundedLoss(Loss):
    delta: float
    bits: int
    width = 1.0
    """No value is more than this above `least`."""

    @property
    def most(self) -> float:
        return self.least + self.width

    def decompose(self, sample: Sample) -> Decomposition:
        assert sample.unit == "document"
        evidence = sample.evidence(self.most - self.values(sample.scores), self.delta)
        return Decomposition(self.most, [Term(evidence, self.bits)])


class Proof(NamedTuple):
    bound: float
    message: float
    """How much of the bound is the price of the model's bits."""
    subsampling: float
    """How much is the price of scoring only some documents."""


def by_terms(loss: Loss, sample: Sample) -> Proof:
    found, message, subsampling = loss.decompose(sample), 0.0, 0.0
    for term in found.terms:
        free = term.factor * term.evidence.lower_bound(0)
        message += free - term.assured
        subsampling += term.factor * term.evidence.without_subsampling().lower_bound(0) - free
    return Proof(found.bound, message, subsampling)
