"""The ladder: a mixture's loss is a blind guess, plus entry fees, less what each part gains."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from boundlm.bounds.betting import Evidence, Floats, softened_sum
from boundlm.bounds.ladder import partial_losses
from boundlm.core.claims import gains
from boundlm.core.claims.betting_sample import BettingSample
from boundlm.core.claims.charges import Charges
from boundlm.core.claims.loss import Decomposition, Loss, Term
from boundlm.core.claims.sample import MeanEvidence, Sample
from boundlm.core.claims.scores import Scores, needed

_EXPERT_COUNT_BITS = 8


def _fee(
    size_bits: float, shares: Floats, counts: np.ndarray, delta: float, bits: int = 0
) -> Decomposition:
    """`size_bits` times the mean of `shares`, which are at most 1 and known for all documents."""
    documents = round(counts.sum())
    evidence = Evidence.of_all(softened_sum(1 - shares, counts) / documents, documents, delta)
    return Decomposition(size_bits, [Term(evidence, bits, size_bits)])


def _gain_terms(
    sample: Sample, drawn: Floats, counted: Floats | None, bits: Sequence[int], delta: float
) -> list[Term]:
    """One per rung, on even shares. The first few may have been scored on every document."""
    assert isinstance(sample, BettingSample)
    each = delta / len(bits)
    found: list[MeanEvidence] = []
    if counted is not None:
        found += [sample.of_census(softened, each) for softened in counted[: len(bits)]]
    found += [sample.evidence(drawn[:, rung], each) for rung in range(len(found), len(bits))]
    return list(map(Term, found, bits))


@dataclass(frozen=True)
class Shares:
    gains: float
    lengths: float = 0.0
    expert_gains: float = 0.0
    expert_fee: float = 0.0


@dataclass(eq=False)
class Ladder(Loss):
    """Bits per token, with documents as units."""

    charges: Charges
    shares: Shares
    _rung_terms: dict[Sample, list[Term]] = field(default_factory=dict)
    _expert_terms: dict[Sample, list[list[Term]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        shares, self.guess = self.shares, math.log2(self.charges.vocabulary)
        self.delta, self.bits = shares.gains + shares.lengths, self.charges.rung_bits[-1]
        if (experts := self.charges.experts) is not None:
            self.delta += shares.expert_gains + shares.expert_fee
            self.bits = max(self.bits, *(experts.trunk_bits + own[-1] for own in experts.own_bits))

    def values(self, scores: Scores) -> Floats:
        return needed(scores.losses)

    def entry_fee(self, sample: Sample, weight: float) -> Decomposition:
        """What a document pays for a weight below 1."""
        lengths, counts = sample.census.corpus_lengths, sample.census.corpus_length_counts
        return _fee(-math.log2(weight), 1 / needed(lengths), needed(counts), self.shares.lengths)

    def _gains(self, sample: Sample) -> tuple[Floats, Floats | None]:
        return gains.rung_gains(self.charges, sample.scores), sample.census.table_softened_means

    def expert_terms(self, sample: Sample) -> list[list[Term]]:
        if (experts := self.charges.experts) is not None and sample not in self._expert_terms:
            drawn, found = gains.expert_gains(experts, sample.scores), []
            counted = sample.census.expert_softened_means
            delta = self.shares.expert_gains / len(experts.own_bits)
            for expert, own_bits in enumerate(experts.own_bits):
                bits = [experts.trunk_bits + own for own in own_bits]
                whole = None if counted is None else counted[expert]
                found.append(_gain_terms(sample, drawn[:, expert], whole, bits, delta))
            self._expert_terms[sample] = found
        return self._expert_terms.get(sample, [])

    def rung_terms(self, sample: Sample) -> list[Term]:
        if sample not in self._rung_terms:
            bits, delta = self.charges.rung_bits, self.shares.gains
            self._rung_terms[sample] = _gain_terms(sample, *self._gains(sample), bits, delta)
        return self._rung_terms[sample]

    def of_experts(self, sample: Sample) -> Decomposition:
        """What the experts add to the loss: one fee, less all their gains."""
        if (experts := self.charges.experts) is None:
            return Decomposition(0)
        used = np.minimum(len(experts.own_bits) / needed(sample.census.corpus_lengths), 1)
        counts, delta = needed(sample.census.corpus_length_counts), self.shares.expert_fee
        fee = _fee(experts.fee_bits, used, counts, delta, _EXPERT_COUNT_BITS)
        return fee + Decomposition(0, [term for own in self.expert_terms(sample) for term in own])

    def above(self, sample: Sample, rung: int) -> Decomposition:
        """The mixture's loss less that of one rung alone."""
        found = self.entry_fee(sample, self.charges.weights[rung])
        found += Decomposition(0, self.rung_terms(sample)[rung:])
        return found + self.of_experts(sample) if rung <= self.charges.trunk_rungs else found

    def decompose(self, sample: Sample) -> Decomposition:
        return Decomposition(self.guess) + self.above(sample, 0)

    def gained_above(self, scores: Scores, rung: int) -> Floats:
        """What the rest of the mixture takes off the loss of the rungs up to this one."""
        log2_probs, weights = needed(scores.log2_probs), self.charges.weights
        if rung > self.charges.trunk_rungs:
            return gains.rung_gains(self.charges, scores)[:, rung:].sum(axis=1)
        return partial_losses(log2_probs, scores.lengths, weights)[:, rung] - self.values(scores)


class TokenLadder(Ladder):
    """With tokens as units, the rungs are mixed afresh at each token. Give it flat charges."""

    def entry_fee(self, sample: Sample, weight: float) -> Decomposition:
        return Decomposition(-math.log2(weight))

    def _gains(self, sample: Sample) -> tuple[Floats, None]:
        return needed(sample.scores.softened_gains), None

    def gained_above(self, scores: Scores, rung: int) -> Floats:
        return needed(scores.token_gains)[:, rung:].sum(axis=1)


@dataclass(eq=False)
class ByteLadder(Loss):
    """Bits per byte of text, for a model of other tokens."""

    charges: Charges
    shares: Shares

    def __post_init__(self) -> None:
        self.guess = math.log2(gains.BYTE_VOCABULARY)
        self.delta = self.shares.gains + self.shares.lengths
        self.bits = self.charges.flat().rung_bits[-1]

    def values(self, scores: Scores) -> Floats:
        return gains.byte_losses(self.charges, scores)[:, -1]

    def decompose(self, sample: Sample) -> Decomposition:
        flat, census = self.charges.flat(), sample.census
        lengths, counts = needed(census.corpus_byte_lengths), census.corpus_byte_length_counts
        fee = _fee(-math.log2(flat.weights[0]), 1 / lengths, needed(counts), self.shares.lengths)
        drawn, counted = gains.byte_gains(self.charges, sample.scores), census.byte_softened_means
        terms = _gain_terms(sample, drawn, counted, flat.rung_bits, self.shares.gains)
        return Decomposition(self.guess, terms) + fee


@dataclass(eq=False)
class OverBase(Loss):
    """The mixture's loss less its base's: minus the improvement. It reuses the ladder's terms."""

    ladder: Ladder
    base_rung: int

    def __post_init__(self) -> None:
        self.delta, self.bits, self.guess = self.ladder.delta, self.ladder.bits, 0.0
        self.least = math.log2(self.ladder.charges.weights[0]) - self.ladder.guess

    def values(self, scores: Scores) -> Floats:
        """What the terms bound. It is never below the difference itself, which has no floor."""
        lengths = 1 if isinstance(self.ladder, TokenLadder) else scores.lengths
        fee = -math.log2(self.ladder.charges.weights[self.base_rung]) / lengths
        return fee - self.ladder.gained_above(scores, self.base_rung)

    def decompose(self, sample: Sample) -> Decomposition:
        return self.ladder.above(sample, self.base_rung)
