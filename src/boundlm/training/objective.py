"""The bound as training sees it: a certificate's own lines on a sample. It proves nothing."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from boundlm.bounds import ladder
from boundlm.bounds.betting import Evidence, Floats, softened_sum
from boundlm.codec.arithmetic import RANGE, Coder
from boundlm.codec.container import ModelFile
from boundlm.codec.message import ALPHAS, REST, CodedExperts, Given, Section, mixture_weights
from boundlm.codec.writing import LARGEST_HALVINGS, default_halvings
from boundlm.core.certificate.question import Question
from boundlm.core.claims.betting_sample import BettingSample
from boundlm.core.claims.charges import Charges
from boundlm.core.claims.gains import rung_gains, smoothed_log2_probs
from boundlm.core.claims.ladder import Ladder
from boundlm.core.claims.lines import Asked, text_lines
from boundlm.core.claims.loss import Loss
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import Census, Scores
from boundlm.core.claims.smoothed import by_hoeffding
from boundlm.corpus.batches import Batch
from boundlm.predictors.builder import Builder
from boundlm.predictors.mixture import Mixture, TokenScores, mixed
from boundlm.predictors.network.model import Network
from boundlm.predictors.predictor import Experts, Predictor, Text
from boundlm.predictors.scoring import totals
from boundlm.training.sampling import TrainingData

_TOKEN_UNITS, _UNITS_FOR_WEIGHTS = 10_000, 1000
# A rung that gains nothing yet would otherwise get its bits for free.
_LEAST_PRICE = 0.1


class BitMeter(Coder):
    """Counts fractions of a bit, which a length in whole bytes would hide from a search."""

    size_bits = 0.0

    def _decide(self, value: bool, split: int) -> bool:
        chance = split / self.state.item(RANGE)
        self.size_bits -= math.log2(1 - chance if value else chance)
        return value


@dataclass(frozen=True, eq=False)
class Objective:
    """A model so far, scored on one sample."""

    data: TrainingData
    question: Question
    builder: Builder
    text: Text
    token_log2_probs: Floats
    """Uniform first, then one column per ranking."""
    rungs: tuple[Predictor, ...] = ()
    sections: tuple[Section, ...] = ()
    experts: Experts | None = None
    coded_experts: CodedExperts | None = None

    @classmethod
    def on(cls, sample: Batch, data: TrainingData, question: Question, builder: Builder) -> Self:
        uniform = np.full((len(sample.tokens), 1), -math.log2(data.vocabulary))
        return cls(data, question, builder, Text(sample), uniform)

    def _with_columns(self, *predictors: Predictor) -> Floats:
        columns = [each.score(self.text, ranked=False)[0] / math.log(2) for each in predictors]
        return np.column_stack([self.token_log2_probs, *columns])

    def with_rung(self, rung: Predictor, section: Section) -> Self:
        rungs, sections = (*self.rungs, rung), (*self.sections, section)
        columns = self._with_columns(rung)
        return replace(self, token_log2_probs=columns, rungs=rungs, sections=sections)

    def with_experts(self, experts: Experts, coded: CodedExperts) -> Self:
        """On top of the rungs so far, which become the trunk."""
        columns = self._with_columns(*experts.tiers)
        return replace(self, token_log2_probs=columns, experts=experts, coded_experts=coded)

    @property
    def file(self) -> ModelFile:
        given = self.builder.given
        return ModelFile(given, self.sections, self.halvings, self.alpha, self.coded_experts)

    @cached_property
    def charges(self) -> Charges:
        given, halvings = Given(vocabulary=self.data.vocabulary), default_halvings(len(self.rungs))
        return ModelFile(given, self.sections, halvings, experts=self.coded_experts).charges

    @property
    def size_bits(self) -> int:
        return self.charges.flat().rung_bits[-1]

    @property
    def mixture(self) -> Mixture:
        return Mixture(self.charges, self.rungs, self.experts)

    @cached_property
    def _found(self) -> TokenScores:
        """The trunk's weights hardly matter to the experts, so these are not redone for others."""
        route = self.experts.route(self.text) if self.experts else None
        return mixed(self.charges, self.text, self.token_log2_probs, route)

    def _sample(self, scores: Scores, is_drawn: bool = False) -> Sample:
        """The sample stands for all the units."""
        units, asked = self.data.units, self.question.draws(len(self.data.documents))
        lengths, counts = np.unique(scores.lengths, return_counts=True)
        census = Census(lengths, counts * (units / counts.sum()))
        return BettingSample(scores, census, "document", units, is_drawn and bool(asked), asked)

    @cached_property
    def _ladder_sample(self) -> Sample:
        """A token counts as a document of length 1."""
        batch = self.text.batch
        if not self.data.per_token:
            return self._sample(totals(batch, self._found))
        tokens = self._found.flat_log2_probs[slice(None) if batch.scored is None else batch.scored]
        tokens = tokens[:: 1 + len(tokens) // _TOKEN_UNITS]
        return self._sample(Scores(np.ones(len(tokens), np.int64), log2_probs=tokens))

    def _loss(self, inequality: str, charges: Charges) -> Loss:
        asked = Asked("document", inequality, self.question.delta)
        return text_lines(asked, charges).plain["bits_per_token"]

    def _ladder(self, halvings: tuple[int, ...]) -> Ladder:
        charges = replace(self.charges, weights=mixture_weights(halvings))
        loss = self._loss("ladder", charges.flat() if self.data.per_token else charges)
        assert isinstance(loss, Ladder)
        return loss

    def _rungs_bound(self, halvings: tuple[int, ...], sample: Sample) -> float:
        """The part of the ladder's bound that these weights decide, and of the one over a base."""
        loss, first = self._ladder(halvings), self.rungs[0]
        is_on_base = isinstance(first, Network) and first.is_plain_base
        return sum(
            loss.entry_fee(sample, loss.charges.weights[rung]).bound
            - sum(term.assured for term in loss.rung_terms(sample)[rung:])
            for rung in range(1 + is_on_base)
        )

    @cached_property
    def halvings(self) -> tuple[int, ...]:
        """The best mixture weights that a local search finds."""
        best, scores = default_halvings(len(self.sections)), self._ladder_sample.scores
        step = 1 + len(scores.lengths) // _UNITS_FOR_WEIGHTS
        some = Scores.of({name: rows[::step] for name, rows in scores.arrays().items()})
        sample = replace(self._ladder_sample, scores=some)
        bound, start = self._rungs_bound(best, sample), None
        while best != start:
            start = best
            for rung in range(len(best)):
                for candidate in _neighbours(best, rung):
                    if (value := self._rungs_bound(candidate, sample)) < bound - 1e-4:
                        best, bound = candidate, value
        return best

    def _hoeffding_bound(self, alpha: float, extra_bits: int = 0) -> float:
        batch, flat = self.text.batch, self.charges.flat()
        smoothed = smoothed_log2_probs(self._found.flat_log2_probs[:, -1], alpha, flat.vocabulary)
        lengths = batch.scored_lengths
        losses = -batch.per_document(smoothed) / lengths
        risk = np.average(losses, weights=lengths if self.data.per_token else None, keepdims=True)
        sample = self._sample(Scores(lengths[:1], smoothed_losses=risk), is_drawn=True)
        charges = replace(flat, alpha=alpha, rung_bits=[x + extra_bits for x in flat.rung_bits])
        return by_hoeffding(self._loss("hoeffding", charges), sample).bound

    @cached_property
    def alpha(self) -> float:
        return min(ALPHAS, key=self._hoeffding_bound)

    @cached_property
    def bound(self) -> float:
        if self.question.inequality == "hoeffding":
            return self._hoeffding_bound(self.alpha)
        return self._ladder(self.halvings).decompose(self._ladder_sample).bound

    def price(self) -> float:
        """The loss, in bits per token, that one more bit in the top rung must save."""
        if self.question.inequality == "hoeffding":
            return self._hoeffding_bound(self.alpha, extra_bits=1) - self.bound
        charges = self._ladder(self.halvings).charges
        gains = rung_gains(charges, self._ladder_sample.scores)[:, -1]
        return price_against_loss(gains, charges.rung_bits[-1], self.data.units)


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
