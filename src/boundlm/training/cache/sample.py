"""Memory's loss on a sample of positions, and its slopes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from boundlm.codec.jit import compiled
from boundlm.corpus.batches import Floats, Ints
from boundlm.predictors.cache.counts import EXPLAINED, FIRST, REPEAT, STAGE_FEATURES, passage_counts
from boundlm.predictors.cache.interpolation import (
    COLUMNS,
    CacheInputs,
    Mixed,
    coefficients_of,
    mix,
)
from boundlm.predictors.cache.model import inputs_at
from boundlm.predictors.predictor import Predictor, Text

_CURVATURE_TOKENS = 40_000


@dataclass(frozen=True, eq=False)
class CacheSample:
    """The loss is in nats per token, as a function of memory's linear numbers."""

    inputs: CacheInputs
    base_probs: Floats
    tokens: Ints
    weights: Floats
    """They sum to 1."""
    offsets: np.ndarray | None = None
    """A gating network's outputs."""

    @classmethod
    def draw(cls, base: Predictor, text: Text, weights: Floats, vocabulary: int, most: int) -> Self:
        """Positions are drawn in proportion to their weights, as far as those allow."""
        chances = np.minimum(1, weights * most / weights.sum())
        places = np.flatnonzero(np.diff(np.floor(np.cumsum(chances)), prepend=0))
        parts = [
            inputs_at(base, text, counts, places[part])[0]
            for counts, part in passage_counts(text, vocabulary, places)
        ]
        kept = weights[places] / chances[places]
        return cls(
            CacheInputs(*map(np.concatenate, zip(*parts, strict=True))),
            np.exp(base.score(text, ranked=False)[0][places].clip(min=-600), dtype=float),
            text.batch.tokens[places],
            kept / kept.sum(),
        )

    def at(self, rows: Ints) -> Self:
        inputs = CacheInputs._make(x.take(rows, 0) for x in self.inputs)
        weights = self.weights[rows]
        return type(self)(inputs, self.base_probs[rows], self.tokens[rows], weights / weights.sum())

    @property
    def gate_inputs(self) -> np.ndarray:
        return np.hstack([self.inputs.features, self.inputs.from_base])

    def mixed(self, linear: Floats, with_worth: bool = False) -> Mixed:
        return mix(coefficients_of(linear), self.offsets, self.inputs, with_worth)

    def loss(self, linear: Floats) -> float:
        _, bonuses, log_normalisers = self.mixed(linear)
        return float(self.weights @ (log_normalisers - np.log(self.base_probs + bonuses)))

    def stage_slopes(self, linear: Floats) -> np.ndarray:
        """[positions, stages, 3]: each position's slope in a stage's first three coefficients."""
        slopes = np.zeros(self.inputs.own.shape, np.float32)
        _differentiate(self.inputs, self.mixed(linear, with_worth=True), self.base_probs, slopes)
        return slopes

    @cached_property
    def _features(self) -> np.ndarray:
        """[positions, stages, COLUMNS], with ones where a column has no feature."""
        (rows, stages, _), each = self.inputs.own.shape, len(STAGE_FEATURES)
        by_stage, shared = np.split(self.gate_inputs, [stages * each], axis=1)
        features = np.ones((rows, stages, len(COLUMNS)), np.float32)
        features[..., 3 : 3 + each] = by_stage.reshape(rows, stages, each)
        features[..., 3 + each :] = shared[:, None]
        return features

    def slopes(self, linear: Floats) -> tuple[Floats, Floats]:
        slopes, weights = self.stage_slopes(linear), self.weights.astype(np.float32)
        # The weight of explained sightings stops at 0.
        stuck = (coefficients_of(linear)[:, 1] <= 0) & (weights @ slopes[..., 1] > 0)
        slopes[:, stuck, 1] = 0
        rows = self._features * slopes[..., 2:]
        rows[..., :2] = slopes[..., :2]
        rows, every = rows.reshape(len(rows), -1), 1 + len(rows) // _CURVATURE_TOKENS
        some = rows[::every] * np.sqrt(every * weights[::every, None])
        sums = np.column_stack([coefficients_of(unit).ravel() for unit in np.eye(len(linear))])
        return (weights @ rows) @ sums, sums.T @ (some.T @ some) @ sums


@compiled
def _differentiate(
    inputs: CacheInputs, mixed: Mixed, base_probs: Floats, slopes: np.ndarray
) -> None:
    """A stage's sightings raise the normaliser, and with it the worth of all later ones."""
    (own, totals, _, _, _, tilted), (worth, bonuses, _) = inputs, mixed
    for row in range(len(own)):
        later, normaliser, inverse = bonuses[row], 1.0, 1 / (base_probs[row] + bonuses[row])
        for stage in range(own.shape[1]):
            if worth[row, stage, REPEAT] == 0:
                continue
            for kind in range(3):
                each = worth[row, stage, kind]
                later -= each * (own[row, stage, kind] if stage else tilted[row, 0, kind])
                normaliser += each * (totals[row, stage, kind] if stage else tilted[row, 1, kind])
            diluted = (1 - max(0.0, later) * inverse) / normaliser
            for kind in range(3):
                slope = diluted * (totals[row, stage, kind] if stage else tilted[row, 1, kind])
                slope -= inverse * (own[row, stage, kind] if stage else tilted[row, 0, kind])
                slopes[row, stage, 2] -= slope * worth[row, stage, kind]
                if kind == FIRST:
                    slopes[row, stage, 0] = slope * worth[row, stage, FIRST]
                elif kind == EXPLAINED:
                    slopes[row, stage, 1] = max(-1e3, slope * worth[row, stage, REPEAT])
