"""How far an honest figure can lie from the verifier's own, on another processor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boundlm.core.claims.scores import TOP_K
from boundlm.corpus.batches import Ints

TOLERANCE = 1e-4
"""For any figure. Models that are scored in integers need no more."""
FROM_SCRATCH_BITS, PRETRAINED_BITS = 1e-4, 1e-3
"""How far float32 kernels move a token's loss. Pretrained networks have larger activations."""


def token_ties(logits: np.ndarray, tokens: Ints, tolerance_bits: float) -> np.ndarray:
    """[rows, 3]: whether precision could take a token into or out of each top k."""
    own, margin_nats = logits[np.arange(len(tokens)), tokens][:, None], 2 * tolerance_bits
    surely_ahead = (logits > own + margin_nats).sum(axis=1)[:, None]
    perhaps_ahead = (logits >= own - margin_nats).sum(axis=1)[:, None] - 1
    return (surely_ahead < TOP_K) & (perhaps_ahead >= TOP_K)


def loss_room_bits(tolerance_bits: float, lengths: Ints) -> float:
    """For a mean of documents' losses. Most of the tokens' errors cancel, and a part may not."""
    spread = np.sqrt(np.sum(1 / lengths)) / len(lengths)
    return tolerance_bits * float(4 * spread + 1 / 50)


def rate_room(ties: np.ndarray, lengths: Ints | int = 1) -> float:
    """For a mean of documents' rates. A few near ties may all fall one way, but many cannot.

    A bound moves by about as much as its mean does, and is allowed twice that.
    """
    return 2 * min(np.sum(ties / lengths), 2 * np.sqrt(np.sum(ties / lengths**2))) / len(ties)


@dataclass(frozen=True)
class Precision:
    """Of the figures on one set of documents."""

    tolerance_bits: float
    lengths: Ints
    count_ties: Callable[[], np.ndarray]
    """[documents, 3]: near ties for each top k. It takes a second pass, made only when needed."""

    @cached_property
    def _ties(self) -> np.ndarray:
        return self.count_ties()

    def room(self, line: str) -> float:
        if not self.tolerance_bits:
            return TOLERANCE
        if line in (ranked := [f"top{k}_error" for k in TOP_K]):
            return TOLERANCE + rate_room(self._ties[:, ranked.index(line)], self.lengths)
        if line.endswith("error"):
            return TOLERANCE + rate_room(self._ties[:, 0] > 0)
        return TOLERANCE + loss_room_bits(self.tolerance_bits, self.lengths)
