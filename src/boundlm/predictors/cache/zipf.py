"""A table of token frequencies in one number, or a few: tokenizers put common tokens first."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boundlm.corpus.batches import Floats, Ints
from boundlm.predictors.predictor import RANK_CAP, Predictor, Text

UNIT_NATS = 1 / 64
_LARGEST_NATS = 24
"""Ratios of probabilities then fit in float32."""


def bands_of(vocabulary: int) -> Ints:
    """Each token's half-octave: the floor of `2 log2(x + 1)`, exactly."""
    return np.frexp((np.arange(vocabulary) + 1.0) ** 2)[1].astype(np.int64) - 1


@dataclass(frozen=True)
class Zipf(Predictor):
    """p(x) is proportional to `1 / (x + offset)`, or the same for all tokens if `offset` is 0."""

    vocabulary: int
    offset: int = 0
    steps: tuple[int, ...] = ()
    """If any, one per band, in `UNIT_NATS`: added to the logits of that band and all later ones."""

    is_sparse = True

    @cached_property
    def log_probs(self) -> Floats:
        logits = np.zeros(self.vocabulary)
        if self.offset:
            logits -= np.log(np.arange(self.vocabulary) + self.offset)
        if self.steps:
            heights = np.cumsum(np.array(self.steps, float)) * UNIT_NATS
            logits += heights.clip(-_LARGEST_NATS, _LARGEST_NATS)[bands_of(self.vocabulary)]
        return logits - np.log(np.exp(logits).sum())

    @cached_property
    def _ranking(self) -> np.ndarray:
        # Complex numbers sort by their real part, then by their imaginary part.
        return np.sort(-self.log_probs + 1j * np.arange(self.vocabulary))

    def log_probs_of(self, text: Text, places: Ints, tokens: Ints) -> Floats:
        return self.log_probs[tokens]

    def count_ahead(self, text: Text, places: Ints, log_probs: Floats, tokens: Ints) -> Ints:
        ahead = np.searchsorted(self._ranking, -log_probs + 1j * tokens)
        return ahead - (self.log_probs[tokens] > log_probs)

    def leaders(self, text: Text, places: Ints, bars: Floats) -> np.ndarray:
        top = self._ranking[: RANK_CAP + 1]
        leaders = np.empty((len(places), len(top), 2), np.float32)
        leaders[..., 0], leaders[:, -1, 0] = top.imag, -1
        leaders[..., 1] = np.outer(np.exp(-bars), np.exp(-top.real))
        return leaders

    def logits(self, text: Text, places: Ints) -> np.ndarray:
        return np.tile(self.log_probs.astype(np.float32), (len(places), 1))

    def nominal_seconds(self, ranked: bool) -> float:
        return 1e-8
