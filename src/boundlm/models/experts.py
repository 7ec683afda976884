"""Experts: each position goes to one small ladder, which pays only for its own bits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from boundlm.corpus.batches import Ints
from boundlm.models.predictor import Predictor, Text


@dataclass(frozen=True, eq=False)
class Experts:
    route: Callable[[Text], Ints]
    """Each position's expert. It follows from the trunk and the text before that position."""
    tiers: Sequence[Predictor]
    """Tier k predicts with rung k of each position's expert, or its top rung if it has fewer.

    At an expert's positions, it depends on the trunk and that expert's first k sections alone.
    """
