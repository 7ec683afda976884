"""The lines of a model of no bits, and how they share delta. Bound them on a `GaffkeSample`."""

import math
from dataclasses import dataclass

import numpy as np

from boundlm.bounds.checks import Floats
from boundlm.core.claims.asked import Asked, Lines
from boundlm.core.claims.errors import error_lines
from boundlm.core.claims.loss import BoundedLoss
from boundlm.core.claims.scores import BYTE_VOCABULARY, Scores, needed

# In hundredths of delta: alone, with a base, and replayed. A share with no line goes unused.
_HUNDREDTHS = {
    "improvement": (0, 52, 74),
    "typical": (0, 20, 0),
    "typical_left_out": (0, 2, 0),
    "bits_per_token": (60, 12, 12),
    "bits_per_byte": (16, 4, 4),
    "top1_error": (8, 3, 3),
    "top10_error": (4, 2, 2),
    "top100_error": (4, 2, 2),
    "exact_match_error": (8, 3, 3),
}


def mixture_losses(log2_probs: Floats, lengths: np.ndarray, vocabulary: int) -> Floats:
    """Of the model mixed half and half with the uniform one, over whole documents."""
    return (1 - np.logaddexp2(log2_probs, -math.log2(vocabulary) * lengths)) / lengths


@dataclass(eq=False)
class MixtureLoss(BoundedLoss):
    """The model's own loss has no upper limit. The mixture's is at most a guess and one bit."""

    vocabulary: int
    in_bytes: bool = False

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


def engine_lines(
    asked: Asked, vocabulary: int, has_ranks: bool, has_base: bool = False, bits: int = 0
) -> Lines:
    hundredths = {name: row[2 if bits else has_base] for name, row in _HUNDREDTHS.items()}
    shares = {name: asked.delta * count / 100 for name, count in hundredths.items() if count}
    plain = {"bits_per_token": MixtureLoss(shares["bits_per_token"], bits, vocabulary)}
    if asked.has_byte_lengths:
        plain["bits_per_byte"] = MixtureLoss(shares["bits_per_byte"], bits, BYTE_VOCABULARY, True)
    ranked = error_lines(asked, shares, vocabulary, [bits], slots=1) if has_ranks else {}
    return Lines(shares, plain, ranked, rankings=[(1, None, bits)])
