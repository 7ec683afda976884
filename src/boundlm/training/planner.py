"""The default's choices below the network: memory, tables and experts, within the minutes."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from boundlm.codec.message import MAX_RUNGS, Section
from boundlm.predictors.ngram.section import table_under
from boundlm.predictors.writing import text_rungs
from boundlm.support.progress import progress_bar, remark
from boundlm.training.cache.fit import first_ladders
from boundlm.training.cache.gate_fit import with_gate
from boundlm.training.job import TrainingJob
from boundlm.training.ngram.counted import CountedText
from boundlm.training.ngram.expert_search import ExpertSearch
from boundlm.training.ngram.experts import Split
from boundlm.training.ngram.tables import has_words, with_table
from boundlm.training.objective import Objective

LEAST_GAIN = 0.002
"""A rung that tightens the bound by less is not worth the time that it takes to score."""
NETWORK_GAIN = 0.02
"""A network is charged for all experts, so it is trained only where they gain less than this."""
_COUNTED_TOKENS_PER_MINUTE, _MOST_COUNTED_TOKENS = 5_000_000, 48_000_000
_SAMPLED_TOKENS_PER_MINUTE, _SAMPLED_TOKENS = 300_000, (300_000, 1_600_000)
_SAMPLED_DOCUMENTS = 200, 8000
_SHARE_OF_PLAIN_TABLES, _SHARE_OF_EXPLORING = 0.4, 0.45
_SHARE_OF_GATING, _SHARE_OF_POLISHING, _LEEWAY = 0.1, 0.95, 0.1
_SLOWDOWN_PER_TABLE = 2.5
_Model = TypeVar("_Model", Objective, Split)


class Planner:
    def __init__(self, job: TrainingJob, network: str) -> None:
        """`network` is what follows: `never`, `if-it-pays` or `always`."""
        self.job, self.network = job, network
        self.data, self.recipe, self.checkpoint = job.data, job.recipe, job.checkpoint
        has_claim = job.question.unit == "document" and job.question.inequality == "ladder"
        self._may_split = job.recipe.experts and has_claim and bool(job.recipe.tables.phrase_prices)

    def _announce(self, counted: CountedText) -> None:
        parts = ["memory"] * self.recipe.memory + ["n-gram tables"] + ["experts"] * self._may_split
        parts += ["a network"] * (self.network != "never")
        limit = f", for up to {self.recipe.minutes:g} min with scoring" * self.job.is_timed
        remark(
            f"Plan: try {', '.join(parts)}, and keep what tightens the bound{limit}. "
            f"Counting {len(counted.tokens):,} of {self.data.tokens:,} tokens."
        )

    def _start(self) -> tuple[Objective, CountedText]:
        job, data, minutes = self.job, self.data, self.recipe.minutes
        tokens = int(np.clip(minutes * _SAMPLED_TOKENS_PER_MINUTE * job.is_timed, *_SAMPLED_TOKENS))
        documents = int(np.clip(tokens * len(data.documents) / data.tokens, *_SAMPLED_DOCUMENTS))
        sample = data.sample(int(1.25 * tokens), purpose=1, documents=documents)
        counted = self._counted(max(minutes * _COUNTED_TOKENS_PER_MINUTE, tokens))
        return Objective.on(sample, data, job.question, job.builder), counted

    def _counted(self, tokens: float) -> CountedText:
        alphabet = table_under(self.job.builder, ()).alphabet
        return CountedText.draw(self.data, alphabet, int(min(tokens, _MOST_COUNTED_TOKENS)))

    def _is_all(self, counted: CountedText) -> bool:
        """Whether more minutes would count no more text."""
        return len(counted.tokens) >= min(self.data.tokens, 0.9 * _MOST_COUNTED_TOKENS)

    def _keep(self, ladders: list[Objective], ladder: Objective) -> None:
        ladders.append(ladder)
        self.checkpoint.notes["sections"] = [section.coded.hex() for section in ladder.sections]
        self.checkpoint.log(stage="table", bits=ladder.size_bits, bound=ladder.bound)

    def _memory_ladders(self, empty: Objective, counted: CountedText) -> list[Objective]:
        """Ever longer ladders of memory; none if token frequencies do better without it."""
        ladders, price = first_ladders(empty), self.recipe.tables.frequency_price
        bare, under = (with_table(x, counted, price, contexts=False) for x in (empty, ladders[-1]))
        return ladders if min(ladders[-1].bound, under.bound) < bare.bound else []

    def _plain_ladders(
        self, empty: Objective, counted: CountedText
    ) -> tuple[list[Objective], list[Objective], CountedText]:
        """Ever longer ladders: those of memory alone, and those with tables."""
        checkpoint, notes, tables = self.checkpoint, self.checkpoint.notes, self.recipe.tables
        ladders, saved = [empty], [Section(bytes.fromhex(x)) for x in notes.get("sections", ())]
        for rung, section in zip(text_rungs(empty.builder, saved), saved, strict=True):
            ladders.append(ladders[-1].with_rung(rung, section))
        if "memories" not in notes:
            for memory in self._memory_ladders(empty, counted) if self.recipe.memory else ():
                self._keep(ladders, memory)
            notes["memories"] = len(ladders) - 1
        memories = ladders[1 : 1 + notes["memories"]]
        # Memory on letters starts out doing the tables' work too, so it is no guide for them yet.
        if memories and has_words(self.data.vocabulary):
            counted = counted.under(memories[-1].rungs[-1])
        prices = [tables.frequency_price, *sorted(set(tables.phrase_prices), reverse=True)]
        share = _SHARE_OF_PLAIN_TABLES if self._may_split or self.network == "always" else 1
        while (stage := notes.get("stage", 0)) < len(prices):
            began = checkpoint.seconds
            trial = with_table(ladders[-1], counted, prices[stage], contexts=stage > 0)
            if not stage or trial.bound < ladders[-1].bound - LEAST_GAIN:
                self._keep(ladders, trial)
            after_next = checkpoint.seconds + _SLOWDOWN_PER_TABLE * (checkpoint.seconds - began)
            allowed = share * self.job.deadline(ladders[-1].mixture)
            # The first table of contexts also pays for compiling the search.
            is_late = self.job.is_timed and stage > 1 and after_next > allowed
            # The gating network and the network each need a rung.
            is_full = len(ladders) > MAX_RUNGS - 2
            notes["stage"] = len(prices) if is_late or is_full else stage + 1
            checkpoint.save()
        return memories, ladders[1 + len(memories) :], counted

    def _gated(self, model: _Model) -> _Model:
        """The better of the model with a gating network and without."""
        left = self.job.deadline(model.mixture) - self.checkpoint.seconds
        seconds = min(_SHARE_OF_GATING * self.job.seconds, left / 2)
        if isinstance(model, Split):
            # In the trunk, experts inherit it. Above them it would be charged all of them.
            trunk = with_gate(self.job, seconds, model.trunk, model.experts.tiers, model.gain)
        else:
            trunk = with_gate(self.job, seconds, model)
        if trunk is None:
            return model
        gated: Any = replace(model, trunk=trunk).rejudged() if isinstance(model, Split) else trunk
        self.checkpoint.log(stage="gate", bits=trunk.size_bits, bound=gated.bound)
        return gated if gated.bound < model.bound - LEAST_GAIN else model

    def _follow(self, search: ExpertSearch, trials: Iterator[None], share: float) -> bool:
        """Run trials while the next one should end in time. Returns whether all were run."""
        checkpoint, longest = self.checkpoint, 0.0
        while True:
            before, began = search.best, checkpoint.seconds
            if began + longest > share * self.job.deadline(before.mixture):
                return False
            if next(trials, True):
                return True
            longest = min(max(longest * 0.7, checkpoint.seconds - began), 6 * self.recipe.minutes)
            if (best := search.best) is not before:
                bits = sum(x.size_bits for ladder in best.ladders for x in ladder.coded.sections)
                checkpoint.log(stage="experts", experts=best.count, bits=bits, bound=best.bound)
                checkpoint.save()

    def _polish(self, search: ExpertSearch) -> bool:
        """Until the deadline, on more text once that at hand has no more to give."""
        deadline = _SHARE_OF_POLISHING * self.job.deadline(search.best.mixture)
        while self._follow(search, search.polish(lambda: self.checkpoint.seconds > deadline), 1):
            if self._is_all(search.counted) or self.checkpoint.seconds > 0.7 * deadline:
                return True
            search.counted = self._counted(2 * len(search.counted.tokens))
        return False

    def _experts(
        self, trunks: list[Objective], counted: CountedText, to_beat: float
    ) -> tuple[Split, bool]:
        """The best that are found, and whether the search came to its end."""
        search = ExpertSearch(trunks, counted)
        share = _SHARE_OF_PLAIN_TABLES if self.network == "always" else _SHARE_OF_EXPLORING
        is_done = self.job.is_timed and self._follow(search, search.explore(), share)
        if search.best.bound < to_beat:
            search.best = self._gated(search.best)
        lead = {"never": -NETWORK_GAIN, "if-it-pays": NETWORK_GAIN, "always": math.inf}
        if self.job.is_timed and search.best.bound < to_beat - lead[self.network]:
            is_done &= self._polish(search)
        return search.best, is_done and self._is_all(search.counted)

    def search(self) -> dict[str, Any]:
        """The best ladder and, if it is better, the best model with experts, ready to be saved.

        A run that ends before the second `early_before` could not have used more time.
        """
        with progress_bar("Fitting tables", None):
            empty, counted = self._start()
            self._announce(counted)
            memories, trunks, counted = self._plain_ladders(empty, counted)
            best = min([*memories, *trunks], key=lambda ladder: ladder.bound)
            split, is_done = None, self.job.is_timed and self._is_all(counted)
            if self._may_split:
                split, is_done = self._experts(trunks, counted, best.bound)
            if split and split.bound < best.bound - LEAST_GAIN:
                found = [best, split.trunk.with_experts(split.experts, split.coded)]
            else:
                found = [self._gated(best)]
        early_before = self.job.deadline(found[-1].mixture) - _LEEWAY * self.job.seconds
        return {
            "files": [model.file.to_bytes().hex() for model in found],
            "bounds": [model.bound for model in found],
            "early_before": early_before if is_done else 0,
        }
