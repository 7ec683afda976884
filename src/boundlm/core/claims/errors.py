"""Error rates: the share of tokens, or of whole answers, that a ranking gets wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from boundlm.bounds.checks import Floats
from boundlm.core.claims.asked import Asked
from boundlm.core.claims.loss import BoundedLoss, Decomposition, Loss, Term
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import TOP_K, Scores, needed


@dataclass(eq=False)
class TopKError(BoundedLoss):
    """The share of a document's tokens outside the k likeliest of one ranking."""

    guess: float
    ranking: int
    k: int

    def values(self, scores: Scores) -> Floats:
        hits = needed(scores.ranking_hits)[:, self.ranking, TOP_K.index(self.k)]
        return 1 - hits / scores.lengths

    def decompose(self, sample: Sample) -> Decomposition:
        evidence = sample.of_hits(1 - self.values(sample.scores), self.delta)
        return Decomposition(1.0, [Term(evidence, self.bits)])


@dataclass(eq=False)
class ExactMatchError(BoundedLoss):
    """1 unless greedy decoding by one ranking writes every scored token."""

    ranking: int
    guess = 1.0

    def values(self, scores: Scores) -> Floats:
        return (needed(scores.ranking_hits)[:, self.ranking, 0] < scores.lengths).astype(float)


def error_lines(
    asked: Asked, shares: Mapping[str, float], vocabulary: int, bits: Sequence[int], slots: int
) -> dict[str, Sequence[Loss]]:
    """Each rate for each ranking, which is charged its `bits` and has one of `slots` shares."""
    lines: dict[str, Sequence[Loss]] = {}
    for k in (k for k in TOP_K if k < vocabulary):
        each, guess = shares[f"top{k}_error"] / slots, 1 - k / vocabulary
        lines[f"top{k}_error"] = [TopKError(each, own, guess, i, k) for i, own in enumerate(bits)]
    if asked.has_marks and asked.unit == "document":
        each = shares["exact_match_error"] / slots
        lines["exact_match_error"] = [ExactMatchError(each, own, i) for i, own in enumerate(bits)]
    return lines
