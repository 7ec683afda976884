"""The lines of a classifier: its error on all documents, and on those of each class."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from boundlm.bounds.checks import Floats
from boundlm.core.claims.asked import Lines
from boundlm.core.claims.betting_sample import BettingSample
from boundlm.core.claims.gaffke_sample import GaffkeEvidence
from boundlm.core.claims.loss import BoundedLoss, Decomposition
from boundlm.core.claims.sample import MeanEvidence, Sample
from boundlm.core.claims.scores import Scores, needed


class LabelSample(BettingSample):
    """Documents that are scored once each get Gaffke's bound.

    It fails wherever the betting bound does, so the choice between them needs no share.
    """

    def evidence(self, values: Floats, delta: float) -> MeanEvidence:
        if self.is_drawn:
            return super().evidence(values, delta)
        return GaffkeEvidence(values, self.for_messages(delta))


@dataclass(eq=False)
class LabelError(BoundedLoss):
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


def label_lines(delta: float, bits: int, classes: Mapping[str, int], known: int) -> Lines:
    """`classes` are those that occur, with their indices. The model knows `known` labels.

    The corpus decides whether the labels' names are charged, so each case has half of delta.
    """
    shares = {"error": delta * 6 / 16, "class_errors": delta * 2 / 16}
    each, guess = shares["class_errors"] / known, 1 - 1 / len(classes)
    by_class = {name: ClassError(each, bits, guess, index) for name, index in classes.items()}
    return Lines(shares, {"error": LabelError(shares["error"], bits, guess)}, by_class=by_class)
