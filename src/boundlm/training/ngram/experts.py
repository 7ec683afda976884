"""Experts on one trunk: fitting each one's ladder of tables, and the gain that it would certify."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from boundlm.bounds.betting import SHIFTS, Floats
from boundlm.codec.message import REST, CodedExpert, CodedExperts, Section, mixture_weights
from boundlm.codec.writing import MAX_EXPERTS, MAX_FEE_BITS
from boundlm.corpus.batches import Ints
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.model import WithMemory, memory_under, plain
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.ngram.context_tree import Symbols
from boundlm.predictors.ngram.experts import Router, places_by_expert
from boundlm.predictors.ngram.section import Heading, experts_of, table_under
from boundlm.predictors.ngram.table import NgramTable
from boundlm.predictors.predictor import Experts, Predictor, Text
from boundlm.predictors.threads import in_threads
from boundlm.training.cache.fit import memory_changes
from boundlm.training.ngram.counted import CountedText, linear_parts
from boundlm.training.ngram.tables import STYLE, count_ngrams, encode_router, fit_ladder
from boundlm.training.objective import Objective

MOST_RUNGS = 3
_MOVE = 1.5
_SHIFTS = SHIFTS[:36:2].astype(np.float32)
_CONFIDENCE_NATS, _HEADER_BITS = 8.5, 32


class PriceSchedule(NamedTuple):
    price: float
    """The top rung's, as a multiple of ln 2 / m."""
    rungs: int
    ratio: float = 5
    """Between the prices of one rung and the next."""

    def prices(self) -> list[float]:
        return [self.price * self.ratio**above for above in reversed(range(self.rungs))]

    def neighbours(self) -> list["PriceSchedule"]:
        cheaper, dearer = self.price / _MOVE, self.price * _MOVE
        flatter, steeper = max(2, self.ratio / _MOVE), self.ratio * _MOVE
        near = [self._replace(price=cheaper), self._replace(price=dearer)]
        if self.rungs > 1:
            near.append(self._replace(price=dearer, rungs=self.rungs - 1))
            near += [self._replace(ratio=steeper), self._replace(ratio=flatter)]
        if self.rungs < MOST_RUNGS:
            near.append(PriceSchedule(cheaper, self.rungs + 1, flatter))
        return near


class ExpertLadder(NamedTuple):
    schedule: PriceSchedule
    tables: Sequence[NgramTable]
    gain: float
    coded: CodedExpert


@dataclass(frozen=True, eq=False)
class Split:
    """A trunk, a router, the memory and fee that all experts share, and each one's ladder."""

    trunk: Objective
    parts: int
    router: Router
    places: list[Ints]
    """Each expert's scored positions of the sample."""
    memory_changes: Memory
    fee_bits: int
    ladders: Sequence[ExpertLadder] = ()

    @classmethod
    def of(cls, trunk: Objective, parts: int, memory_changes: Memory, fee_bits: int) -> Self:
        table, scored = table_under(trunk.builder, trunk.rungs), trunk.text.batch.scored
        # A router can cut more stretches than it was asked for.
        while len((router := Router.of(table, parts)).cuts) - 1 > MAX_EXPERTS:
            parts -= 1
        places = places_by_expert(router(trunk.text), len(router.cuts) - 1)
        if scored is not None:
            places = [own[scored[own]] for own in places]
        return cls(trunk, parts, router, places, memory_changes, fee_bits)

    @property
    def count(self) -> int:
        return len(self.places)

    @property
    def gain(self) -> float:
        return sum(ladder.gain for ladder in self.ladders)

    @property
    def bound(self) -> float:
        documents = self.trunk.data.units
        used = np.minimum(self.count / self.trunk.text.batch.scored_lengths, 1)
        # What the bound on this mean adds to it, roughly.
        slack = used.std() * math.sqrt(32 / documents) + 16 / documents
        return self.trunk.bound + self.fee_bits * float(used.mean() + slack) - self.gain

    @property
    def _memory(self) -> Memory | None:
        memory = memory_under(self.trunk.rungs)
        return memory and memory + self.memory_changes

    @cached_property
    def _section(self) -> Section:
        return encode_router(Heading(STYLE, self.memory_changes), self.parts)

    @cached_property
    def _owners(self) -> Ints:
        return self.trunk.text.batch.owners

    @cached_property
    def experts(self) -> Experts:
        return experts_of(self.router, [ladder.tables for ladder in self.ladders], self._memory)

    @property
    def coded(self) -> CodedExperts:
        ladders = tuple(ladder.coded for ladder in self.ladders)
        return CodedExperts(len(self.trunk.rungs), self.fee_bits, self._section, ladders)

    @property
    def mixture(self) -> Mixture:
        return replace(self.trunk, experts=self.experts, coded_experts=self.coded).mixture

    @property
    def typical_tier(self) -> Predictor:
        return self.experts.tiers[len(self.experts.tiers) // 2]

    def _judged(
        self, expert: int, log_probs: Sequence[Floats], sections: Sequence[Section]
    ) -> tuple[float, CodedExpert]:
        """A ladder's certified gain under its best weights, from its scores at its own places."""
        places, lengths = self.places[expert], self.trunk.text.batch.scored_lengths
        under, owners = self.trunk.token_log2_probs[places, -1], self._owners[places]
        used = np.bincount(owners, minlength=len(lengths)) > 0
        leads = [np.bincount(owners, x / math.log(2) - under, len(lengths)) for x in log_probs]
        ratios = np.exp2(np.column_stack(leads)[used].T.clip(-900, 900))
        shared_bits = self.trunk.size_bits + self._section.size_bits + _HEADER_BITS
        bits = shared_bits + np.cumsum([section.size_bits for section in sections])
        confidence = _CONFIDENCE_NATS + math.log(self.count * len(sections))
        charges = (bits * math.log(2) + confidence) / self.trunk.data.units
        trunk, found = 2.0**-self.fee_bits, []
        for lower in product((1, 2) if len(sections) > 2 else (1, 2, 3), repeat=len(sections) - 1):
            halvings = (*lower, REST)
            weights = np.array(mixture_weights(halvings))[:, None]
            if weights.min() < 1 / 8:
                continue
            sums = np.log2(trunk + (1 - trunk) * np.cumsum(ratios * weights, axis=0))
            gains = (np.diff(sums, axis=0, prepend=-self.fee_bits) / lengths[used]).astype("f4")
            growth = np.log1p(gains[:, None] / _SHIFTS[:, None]).sum(axis=2) / len(lengths)
            each = (_SHIFTS * np.expm1(growth - charges[:, None])).max(axis=1)
            found.append((float(each.clip(min=0).sum()), halvings))
        gain, halvings = max(found)
        return gain, CodedExpert(tuple(sections), halvings)

    def fitted(
        self,
        counted: CountedText,
        like: Predictor,
        schedules: Sequence[Sequence[PriceSchedule]],
        sweeps: int,
        is_late: Callable[[], bool] = lambda: False,
    ) -> Self:
        """With each expert's best ladder, of those on its own `schedules` that there is time for.

        Meanwhile memory is taken to act as it does on the predictor `like`.
        """
        text, shared = self.trunk.text, table_under(self.trunk.builder, self.trunk.rungs)
        memory = self._memory
        added, kept = linear_parts(WithMemory(plain(like), memory) if memory else like, text)

        def fit(expert: int, counted_places: Symbols) -> ExpertLadder:
            if is_late():
                return self.ladders[expert]
            lowest = counted.price(min(schedule.price for schedule in schedules[expert]))
            counts, found = count_ngrams(counted, counted_places, shared, STYLE, lowest), []
            places, cuts = self.places[expert], self.router.cuts[expert : expert + 2]
            for schedule in schedules[expert]:
                prices = [counted.price(price) for price in schedule.prices()]
                tables, sections = fit_ladder(counts, shared, cuts, prices, sweeps)
                alone = [x.log_probs_of(text, places, text.batch.tokens[places]) for x in tables]
                log_probs = [np.log(added[places] + kept[places] * np.exp(x)) for x in alone]
                gain, coded = self._judged(expert, log_probs, sections)
                found.append(ExpertLadder(schedule, tables, gain, coded))
                if is_late():
                    break
            return max(found, key=lambda ladder: ladder.gain)

        ladders = in_threads(fit, range(self.count), counted.places_by_expert(self.router))
        return replace(self, ladders=ladders)

    def rejudged(self, reach: int = 1) -> "Split":
        """By the tiers as they will be scored, and with the best fee within `reach`."""
        tiers = [tier.score(self.trunk.text, ranked=False)[0] for tier in self.experts.tiers]

        def with_fee(fee_bits: int) -> Split:
            split, ladders = replace(self, fee_bits=fee_bits), []
            for expert, ladder in enumerate(self.ladders):
                own = [tier[self.places[expert]] for tier in tiers[: len(ladder.tables)]]
                gain, coded = split._judged(expert, own, ladder.coded.sections)
                ladders.append(ladder._replace(gain=gain, coded=coded))
            return replace(split, ladders=ladders)

        fees = range(max(1, self.fee_bits - reach), min(MAX_FEE_BITS, self.fee_bits + reach) + 1)
        return min(map(with_fee, fees), key=lambda split: split.bound)

    def with_refitted_memory(self) -> "Split":
        """The router's section is charged to every expert, so all their gains set its price."""
        changes = memory_changes(self.trunk, plain(self.typical_tier), max(self.gain, 0.05))
        return replace(self, memory_changes=changes).rejudged()

    def emphasis(self) -> Callable[[Text, Floats], Floats]:
        """The bound softens gains, so a document counts less where an expert gains much on it."""

        def gains(text: Text, log_probs: Floats) -> tuple[Floats, Ints]:
            batch, under = text.batch, self.trunk.rungs[-1].score(text, ranked=False)[0]
            cells = batch.owners * self.count + self.router(text)
            gained = (log_probs - under) * self.trunk.data.weights(batch)
            sums = np.bincount(cells, gained, len(batch.lengths) * self.count)
            return sums.reshape(-1, self.count).clip(min=0), cells

        sample = self.trunk.text
        sampled, _ = gains(sample, self.experts.tiers[-1].score(sample, ranked=False)[0])
        shifts = sampled.mean(axis=0) + 1e-9

        def factors(text: Text, log_probs: Floats) -> Floats:
            found, cells = gains(text, log_probs)
            return (2 * shifts / (found + shifts)).ravel()[cells]

        return factors
