"""What scoring finds. With a certificate, these arrays are enough to redo its arithmetic.

Shapes: n scored rows, K rungs, R rankings, J experts, T tiers, and the 64 shifts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from boundlm.bounds.checks import Floats

TOP_K = (1, 10, 100)
BYTE_VOCABULARY = 257


@dataclass(frozen=True)
class _Arrays:
    def arrays(self) -> dict[str, np.ndarray]:
        """Those that apply, by name."""
        found = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in found.items() if array is not None}

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(**{f.name: arrays[f.name] for f in fields(cls) if f.name in arrays})


@dataclass(frozen=True)
class Scores(_Arrays):
    """One row per scored document or draw. Sums are over scored tokens."""

    lengths: np.ndarray
    documents: np.ndarray | None = None
    """Indices into the corpus."""
    log2_probs: Floats | None = None  # [n, K + 1], uniform first
    losses: Floats | None = None
    """The certified model's bits per token."""
    smoothed_losses: Floats | None = None
    end_log2_probs: Floats | None = None
    """The part of the top rung's log2 probability that falls on end markers."""
    end_markers: np.ndarray | None = None
    hits: Floats | None = None  # [n, 3]; for a classifier [n, 1]
    ranking_hits: Floats | None = None  # [n, R, 3]
    token_gains: Floats | None = None  # [n, K]
    softened_gains: Floats | None = None  # [n, K, 64]
    expert_log2_probs: Floats | None = None  # [n, J, T + 1], the trunk first
    experts_used: np.ndarray | None = None  # [n, J]
    byte_lengths: np.ndarray | None = None
    decodes_back: np.ndarray | None = None
    classes: np.ndarray | None = None
    """The true class, as an index into the corpus's labels."""
    rival_losses: Floats | None = None  # [n, models]
    """The losses of the models that are compared, each by itself."""
    agreements: Floats | None = None
    divergences: Floats | None = None
    """The mean KL divergence in bits, with the second model as the reference."""


@dataclass(frozen=True)
class Census(_Arrays):
    """What is known of all the certified documents, even when only some are scored in full."""

    corpus_lengths: np.ndarray | None = None
    corpus_length_counts: np.ndarray | None = None
    corpus_byte_lengths: np.ndarray | None = None
    corpus_byte_length_counts: np.ndarray | None = None
    class_counts: np.ndarray | None = None
    table_softened_means: Floats | None = None  # [leading rungs, 64]
    expert_softened_means: Floats | None = None  # [J, T, 64]
    byte_softened_means: Floats | None = None  # [leading rungs, 64]


def needed(array: np.ndarray | None) -> np.ndarray:
    """An array without which the claim at hand would not have been made."""
    assert array is not None
    return array
