"""Error rates: the share of tokens, answers or labels that a model gets wrong."""

from dataclasses import dataclass, replace

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.core.claims.loss import BoundedLoss, Decomposition
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import TOP_K, Scores, needed


@dataclass(eq=False)
class TopKError(BoundedLoss):
    """The share of a document's tokens outside the k likeliest of one ranking."""

    delta: float
    bits: int
    guess: float
    ranking: int
    k: int

    def values(self, scores: Scores) -> Floats:
        hits = needed(scores.ranking_hits)[:, self.ranking, TOP_K.index(self.k)]
        return 1 - hits / scores.lengths

    def _margins(self, sample: Sample, margins: Floats) -> Floats:
        return sample.unit.rates(margins)


@dataclass(eq=False)
class ExactMatchError(BoundedLoss):
    """1 unless greedy decoding by one ranking writes every scored token."""

    delta: float
    bits: int
    ranking: int
    guess: float = 1.0

    def values(self, scores: Scores) -> Floats:
        return (needed(scores.ranking_hits)[:, self.ranking, 0] < scores.lengths).astype(float)


@dataclass(eq=False)
class LabelError(BoundedLoss):
    delta: float
    bits: int
    guess: float

    def values(self, scores: Scores) -> Floats:
        return 1 - needed(scores.hits)[:, 0]


@dataclass(eq=False)
class ClassError(LabelError):
    """Among the documents of one class, which are independent draws from that class."""

    index: int

    def values(self, scores: Scores) -> Floats:
        return super().values(scores)[scores.classes == self.index]

    def decompose(self, sample: Sample) -> Decomposition:
        units = int(needed(sample.census.class_counts)[self.index])
        return super().decompose(replace(sample, units=units))


def label_names_bits(names: tuple[str, ...], counts: np.ndarray) -> int:
    """The charge for a list of labels. `counts` says how often each occurs in the corpus.

    A list that was fixed in advance is free. One with a label that occurs once was evidently read
    off the corpus, and one with a label that never occurs may hide a choice in its order. Then the
    names are charged in UTF-8, with one byte that it never uses after each, and one after all.
    """
    return 0 if counts.min() > 1 else 8 * (1 + sum(len(name.encode()) + 1 for name in names))
