"""The bound as training sees it: estimated on a sample, with no claim to hold."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from boundlm.bounds import ladder
from boundlm.bounds.betting import SHIFTS, Evidence, Floats, softened_sum
from boundlm.bounds.hoeffding import hoeffding_terms, smoothed_range
from boundlm.certificate.question import Question
from boundlm.certificate.scoring import smoothed_log2_probs
from boundlm.codec.message import ALPHAS, Section
from boundlm.codec.v2.layout import header_bits
from boundlm.corpus.batches import Batch, Ints
from boundlm.models.predictor import Predictor, Text
from boundlm.models.weights import LARGEST_HALVINGS, REST, default_halvings, mixture_weights
from boundlm.training.sampling import TrainingData

_COARSE_SHIFTS = SHIFTS[::3]
_CONFIDENCE_NATS, _SUBSAMPLE_NATS = 9.0, 14.0
_TOKEN_UNITS = 20_000
# A rung that gains nothing yet would otherwise get its bits for free.
_LEAST_PRICE = 0.1


@dataclass(frozen=True, eq=False)
class Objective:
    """The rungs so far, scored on one sample."""

    data: TrainingData
    question: Question
    text: Text
    token_log2_probs: Floats
    section_bits: tuple[int, ...] = ()

    @classmethod
    def on(cls, sample: Batch, data: TrainingData, question: Question) -> Self:
        uniform = np.full((len(sample.tokens), 1), -math.log2(data.vocabulary))
        return cls(data, question, Text(sample), uniform)

    def with_rung(self, rung: Predictor, section: Section) -> "Objective":
        log2_probs = rung.score(self.text, ranked=False)[0] / math.log(2)
        return replace(
            self,
            token_log2_probs=np.column_stack([self.token_log2_probs, log2_probs]),
            section_bits=(*self.section_bits, section.size_bits),
        )

    @property
    def bits(self) -> Ints:
        return header_bits(len(self.section_bits)) + np.cumsum(self.section_bits, dtype=np.int64)

    @cached_property
    def _units(self) -> tuple[Floats, Ints]:
        """Each sampled unit's log2 probabilities and length."""
        if not self.data.per_token:
            return self.text.batch.per_document(self.token_log2_probs), self.text.batch.lengths
        thinned = self.token_log2_probs[:: 1 + len(self.token_log2_probs) // _TOKEN_UNITS]
        return thinned, np.ones(len(thinned), np.int64)

    def _ladder_bound(self, halvings: tuple[int, ...]) -> float:
        weights = mixture_weights(halvings)
        scaled = (ladder.gains(*self._units, weights)[..., None] / _COARSE_SHIFTS).astype("f4")
        charges = (self.bits * math.log(2) + _CONFIDENCE_NATS) / self.data.units
        growth = np.log1p(scaled).mean(axis=0, dtype=np.float64)
        if draws := self.question.draws(len(self.data.documents)):
            # Even a gain that never varies loses this share to subsampling.
            growth *= math.exp(-_SUBSAMPLE_NATS / max(draws, 100))
        growth -= charges[:, None]
        certified = np.maximum((_COARSE_SHIFTS * np.expm1(growth)).max(axis=1), 0)
        inverse_length = float(np.mean(1 / self._units[1]))
        return ladder.risk_bound(self.data.vocabulary, weights[0], inverse_length, list(certified))

    @cached_property
    def halvings(self) -> tuple[int, ...]:
        """The best mixture weights that a local search finds."""
        best = default_halvings(len(self.section_bits))
        bound, start = self._ladder_bound(best), None
        while best != start:
            start = best
            for rung in range(len(best)):
                for candidate in _neighbours(best, rung):
                    if (value := self._ladder_bound(candidate)) < bound - 1e-4:
                        best, bound = candidate, value
        return best

    def _top_loss(self, token_log2_probs: Floats) -> float:
        batch = self.text.batch
        if self.data.per_token:
            return -float(token_log2_probs.mean())
        return -float(np.mean(batch.per_document(token_log2_probs) / batch.lengths))

    def _hoeffding_bound(self, alpha: float, extra_bits: int = 0) -> float:
        vocabulary, units = self.data.vocabulary, self.data.units
        drawn = self.question.draws(len(self.data.documents))
        width, bits = smoothed_range(vocabulary, alpha), int(self.bits[-1]) + extra_bits
        smoothed = smoothed_log2_probs(self.token_log2_probs[:, -1], alpha, vocabulary)
        terms = hoeffding_terms(width, bits, units, drawn, self.question.delta / 4)
        return self._top_loss(smoothed) + sum(terms)

    @cached_property
    def alpha(self) -> float:
        return min(ALPHAS, key=self._hoeffding_bound)

    @cached_property
    def bound(self) -> float:
        if self.question.inequality == "hoeffding":
            return self._hoeffding_bound(self.alpha)
        return self._ladder_bound(self.halvings)

    def price(self) -> float:
        """The loss, in bits per token, that one more bit in the top rung must save."""
        if self.question.inequality == "hoeffding":
            return self._hoeffding_bound(self.alpha, extra_bits=1) - self.bound
        gains = ladder.gains(*self._units, mixture_weights(self.halvings))[:, -1]
        return price_against_loss(gains, int(self.bits[-1]), self.data.units)


def price_against_loss(gains: Floats, bits: int, units: int) -> float:
    """The bound discounts a gain in loss just as it does the price of a bit, so that cancels."""
    evidence = Evidence.of_all(softened_sum(gains) / len(gains), units, 0.01)
    # Past this size the rung keeps almost nothing, and the best shift says nothing about it.
    bits = min(bits, 2 * units)
    price = ladder.price_of_a_bit(evidence, bits) * 2 ** (bits / units)
    return max(price, _LEAST_PRICE * math.log(2) / units)


def _neighbours(halvings: tuple[int, ...], rung: int) -> list[tuple[int, ...]]:
    """Make the rung's weight larger or smaller, or let it be the one that takes the rest."""
    now = halvings[rung]
    if now == REST:
        return []
    candidates = [
        (*halvings[:rung], min(LARGEST_HALVINGS, max(1, now + move)), *halvings[rung + 1 :])
        for move in (-3, -1, 1, 3)
    ]
    swapped = list(halvings)
    swapped[halvings.index(REST)], swapped[rung] = now, REST
    return [c for c in [*candidates, tuple(swapped)] if min(mixture_weights(c)) > 0]
