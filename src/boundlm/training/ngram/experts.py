"""Fitting all the experts on one trunk, for one router."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.codec.message import CodedExpert, CodedExperts, Section
from boundlm.codec.writing import MAX_FEE_BITS, RangeEncoder
from boundlm.corpus.batches import Ints
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.model import WithMemory, memory_under, plain
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.ngram.experts import Router, places_by_expert
from boundlm.predictors.ngram.section import Heading, code_heading, experts_of, table_under
from boundlm.predictors.predictor import Experts, Predictor, Text
from boundlm.predictors.threads import in_threads
from boundlm.training.ngram.counted import CountedText, linear_parts
from boundlm.training.ngram.expert_ladders import (
    ExpertLadder,
    PriceSchedule,
    SharedTerms,
    fit_ladder,
)
from boundlm.training.ngram.search import count_ngrams
from boundlm.training.ngram.tables import STYLE, SWEEPS, Trunk
from boundlm.training.objective import Objective

_EXPERTS_HEADER_BITS = 24
_SHIFT_PER_GAIN = 1.0


def encode_router(heading: Heading, parts: int) -> Section:
    encoder = RangeEncoder()
    encoder.fixed(parts - 1, 8)
    code_heading(encoder, heading, heading.memory_changes.vocabulary, is_first=False)
    return Section(encoder.finish())


@dataclass(frozen=True, eq=False)
class Split:
    """A trunk, a router, and the memory and fee that all experts share."""

    trunk: Trunk
    parts: int
    memory_changes: Memory
    fee_bits: int

    @cached_property
    def router(self) -> Router:
        return Router.of(table_under(self.trunk.builder, self.trunk.rungs), self.parts)

    def changed(self, **fields: Any) -> Self:
        """With another fee or memory. The routing stays, and need not be worked out again."""
        split = replace(self, **fields)
        vars(split).update(router=self.router, sampled_places=self.sampled_places)
        return split

    @property
    def count(self) -> int:
        return len(self.router.cuts) - 1

    @property
    def text(self) -> Text:
        return self.trunk.objective.text

    @property
    def memory(self) -> Memory | None:
        memory = memory_under(self.trunk.rungs)
        return memory and memory + self.memory_changes

    @cached_property
    def heading(self) -> Heading:
        return Heading(STYLE, self.memory_changes)

    @cached_property
    def section(self) -> Section:
        return encode_router(self.heading, self.parts)

    @cached_property
    def terms(self) -> SharedTerms:
        objective = self.trunk.objective
        bits = int(objective.bits[-1]) + self.section.size_bits + _EXPERTS_HEADER_BITS
        sampled = len(self.text.batch.lengths)
        return SharedTerms(objective.data.units, sampled, bits, self.count, self.fee_bits)

    @cached_property
    def sampled_places(self) -> list[Ints]:
        """Each expert's scored positions of the sample."""
        places, scored = (
            places_by_expert(self.router(self.text), self.count),
            self.text.batch.scored,
        )
        return places if scored is None else [own[scored[own]] for own in places]

    @cached_property
    def _owners(self) -> Ints:
        return self.text.batch.owners

    def judged(
        self, expert: int, log_probs: Sequence[Floats], sections: Sequence[Section]
    ) -> tuple[float, CodedExpert]:
        """From each rung's log-probabilities at the expert's sampled places."""
        places, lengths = self.sampled_places[expert], self.text.batch.scored_lengths
        under, owners = self.trunk.objective.token_log2_probs[places, -1], self._owners[places]
        sums = [np.bincount(owners, x / math.log(2) - under, len(lengths)) for x in log_probs]
        used = np.bincount(owners, minlength=len(lengths)) > 0
        log2_ratios = np.column_stack(sums).astype(np.float64)[used]
        gain, halvings = self.terms.certified(log2_ratios, lengths[used], sections)
        return gain, CodedExpert(tuple(sections), halvings)

    def bound(self, gains: Sequence[float]) -> float:
        used = np.minimum(self.count / self.text.batch.scored_lengths, 1)
        # What the bound on this mean adds to it, roughly.
        slack = used.std() * math.sqrt(32 / self.terms.documents) + 16 / self.terms.documents
        return self.trunk.bound + self.fee_bits * float(used.mean() + slack) - sum(gains)


@dataclass(frozen=True, eq=False)
class Fitted:
    split: Split
    ladders: Sequence[ExpertLadder]

    @property
    def bound(self) -> float:
        return self.split.bound([ladder.gain for ladder in self.ladders])

    @cached_property
    def experts(self) -> Experts:
        return experts_of(self.split.router, [x.tables for x in self.ladders], self.split.memory)

    @property
    def coded(self) -> CodedExperts:
        split, ladders = self.split, tuple(ladder.coded for ladder in self.ladders)
        return CodedExperts(len(split.trunk.rungs), split.fee_bits, split.section, ladders)

    @property
    def mixture(self) -> Mixture:
        trunk = self.split.trunk
        return Mixture(
            replace(trunk.objective, experts=self.coded).charges, trunk.rungs, self.experts
        )

    @property
    def objective(self) -> Objective:
        return self.split.trunk.objective.with_experts(self.experts, self.coded)

    @property
    def size_bits(self) -> int:
        return sum(x.size_bits for ladder in self.ladders for x in ladder.coded.sections)

    @property
    def typical_tier(self) -> Predictor:
        return self.experts.tiers[len(self.experts.tiers) // 2]

    def emphasis(self) -> Callable[[Text, Floats], Floats]:
        """The bound softens gains, so a document counts less where an expert gains much on it."""
        split = self.split

        def gains(text: Text, log_probs: Floats) -> tuple[Floats, Ints]:
            batch, under = text.batch, split.trunk.rungs[-1].score(text, ranked=False)[0]
            cells = batch.owners * split.count + split.router(text)
            gained = (log_probs - under) * split.trunk.objective.data.weights(batch)
            sums = np.bincount(cells, gained, len(batch.lengths) * split.count)
            return sums.reshape(-1, split.count).clip(min=0), cells

        sampled, _ = gains(split.text, self.experts.tiers[-1].score(split.text, ranked=False)[0])
        shifts = _SHIFT_PER_GAIN * sampled.mean(axis=0) + 1e-9

        def factors(text: Text, log_probs: Floats) -> Floats:
            found, cells = gains(text, log_probs)
            return ((shifts + shifts / _SHIFT_PER_GAIN) / (found + shifts)).ravel()[cells]

        return factors

    def merged(self, other: Self) -> Self:
        """Each expert's better ladder. Both must have the same split."""
        pairs = zip(self.ladders, other.rejudged(reach=0).ladders, strict=True)
        return replace(self, ladders=[max(pair, key=lambda x: x.gain) for pair in pairs])

    def rejudged(self, reach: int = 1) -> "Fitted":
        """By the tiers as they will be scored, and with the best fee within `reach`."""
        tiers = [tier.score(self.split.text, ranked=False)[0] for tier in self.experts.tiers]

        def with_fee(fee_bits: int) -> "Fitted":
            split, ladders = self.split.changed(fee_bits=fee_bits), []
            for expert, ladder in enumerate(self.ladders):
                own = [tier[split.sampled_places[expert]] for tier in tiers[: len(ladder.tables)]]
                gain, coded = split.judged(expert, own, ladder.coded.sections)
                ladders.append(replace(ladder, coded=coded, gain=gain))
            return replace(self, split=split, ladders=ladders)

        now = self.split.fee_bits
        fees = range(max(1, now - reach), min(MAX_FEE_BITS, now + reach) + 1)
        return min(map(with_fee, fees), key=lambda fitted: fitted.bound)

    def with_refitted_memory(self) -> "Fitted":
        """The router's section is charged to every expert, so all their gains set its price."""
        multiple = max(sum(ladder.gain for ladder in self.ladders), 0.05)
        changes = self.split.trunk.refitted_memory(plain(self.typical_tier), multiple)
        return replace(self, split=self.split.changed(memory_changes=changes)).rejudged()


class ExpertFitter:
    """Fits ladders for the experts of one split, each by itself.

    Meanwhile memory is taken to act as it does on the predictor `like`.
    """

    def __init__(self, split: Split, counted: CountedText, like: Predictor) -> None:
        self._split, self._counted, size = split, counted, len(split.text.batch.tokens)
        self._shared = table_under(split.trunk.builder, split.trunk.rungs)
        self._added, self._kept = np.zeros(size), np.ones(size)
        if (memory := split.memory) is not None:
            self._added, self._kept = linear_parts(WithMemory(plain(like), memory), split.text)
        self._places = counted.places_by_expert(split.router)
        _ = split.terms, split.sampled_places  # Worked out once, before the threads need them.

    def ladders(
        self, expert: int, schedules: Sequence[PriceSchedule], sweeps: int
    ) -> Iterator[ExpertLadder]:
        split, counted, shared = self._split, self._counted, self._shared
        lowest = counted.price(min(schedule.price for schedule in schedules))
        counts = count_ngrams(counted, self._places[expert], shared, STYLE, lowest)
        places, cuts = split.sampled_places[expert], split.router.cuts[expert : expert + 2]
        tokens = split.text.batch.tokens[places]
        added, kept = self._added[places], self._kept[places]
        for schedule in schedules:
            prices = [counted.price(price) for price in schedule.prices()]
            tables, sections = fit_ladder(counts, shared, STYLE, cuts, prices, sweeps)
            probs = (np.exp(table.log_probs_of(split.text, places, tokens)) for table in tables)
            gain, coded = split.judged(expert, [np.log(added + kept * x) for x in probs], sections)
            yield ExpertLadder(schedule, tuple(tables), coded, gain)

    def all_on(self, schedule: PriceSchedule) -> Fitted:
        experts = range(self._split.count)
        ladders = in_threads(lambda x: next(self.ladders(x, [schedule], SWEEPS)), experts)
        return Fitted(self._split, ladders)
