"""The lines of a model of no bits, and how they share delta. Bound them on a `GaffkeSample`."""

import math
from dataclasses import dataclass

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.core.claims.asked import Asked, Lines
from boundlm.core.claims.errors import ExactMatchError, TopKError
from boundlm.core.claims.loss import BoundedLoss, Loss
from boundlm.core.claims.paired import Shortfall
from boundlm.core.claims.scores import BYTE_VOCABULARY, TOP_K, Scores, needed

# In hundredths of delta: alone, and with a base. A share whose line is absent goes unused.
_HUNDREDTHS = {
    "improvement": (0, 52),
    "typical": (0, 20),
    "typical_left_out": (0, 2),
    "bits_per_token": (60, 12),
    "bits_per_byte": (16, 4),
    "top1_error": (8, 3),
    "top10_error": (4, 2),
    "top100_error": (4, 2),
    "exact_match_error": (8, 3),
}


def mixture_losses(log2_probs: Floats, lengths: np.ndarray, vocabulary: int) -> Floats:
    """Of the model mixed half and half with the uniform one, over whole documents."""
    return (1 - np.logaddexp2(log2_probs, -math.log2(vocabulary) * lengths)) / lengths


@dataclass(eq=False)
class MixtureLoss(BoundedLoss):
    """The model's own loss has no upper limit. The mixture's is at most a guess and one bit."""

    delta: float
    vocabulary: int
    in_bytes: bool = False
    bits: int = 0

    def __post_init__(self) -> None:
        self.guess = math.log2(self.vocabulary)
        self.width = self.guess + 1

    def values(self, scores: Scores) -> Floats:
        log2_probs, lengths = needed(scores.log2_probs)[:, -1], scores.lengths
        if self.in_bytes:
            # Tokens that spell another text give this one no probability.
            log2_probs = np.where(needed(scores.decodes_back), log2_probs, -np.inf)
            lengths = needed(scores.byte_lengths)
        return mixture_losses(log2_probs, lengths, self.vocabulary).clip(0, self.most)


def engine_lines(asked: Asked, vocabulary: int, has_base: bool, has_ranks: bool) -> Lines:
    shares = {
        name: asked.delta * x[has_base] / 100 for name, x in _HUNDREDTHS.items() if x[has_base]
    }
    plain = {"bits_per_token": MixtureLoss(shares["bits_per_token"], vocabulary)}
    if asked.has_byte_lengths:
        plain["bits_per_byte"] = MixtureLoss(shares["bits_per_byte"], BYTE_VOCABULARY, True)
    ranked: dict[str, list[Loss]] = {
        f"top{k}_error": [TopKError(shares[f"top{k}_error"], 0, 1 - k / vocabulary, 0, k)]
        for k in TOP_K
        if has_ranks and k < vocabulary
    }
    if has_ranks and asked.has_marks:
        ranked["exact_match_error"] = [ExactMatchError(shares["exact_match_error"], 0, 0)]
    over_base = Shortfall(shares["improvement"], 0, 0, math.log2(vocabulary)) if has_base else None
    return Lines(shares, plain, ranked, over_base, rankings=[(1, None, 0)])
