"""The default's choices below the network: memory, tables and experts, within the minutes."""

import math
from collections.abc import Iterator

from boundlm.codec.container import ModelFile
from boundlm.codec.message import MAX_RUNGS
from boundlm.predictors.ngram.section import table_under
from boundlm.predictors.writing import text_rungs
from boundlm.support.progress import progress_bar, remark
from boundlm.training.cache.fit import first_rungs
from boundlm.training.cache.gating import Gating
from boundlm.training.job import TrainingJob
from boundlm.training.ngram.counted import CountedText
from boundlm.training.ngram.expert_search import ExpertSearch
from boundlm.training.ngram.experts import Fitted
from boundlm.training.ngram.tables import Trunk, has_words
from boundlm.training.objective import Objective

LEAST_GAIN = 0.002
"""A rung that tightens the bound by less is not worth the time that it takes to score."""
_COUNTED_TOKENS_PER_MINUTE, _MOST_COUNTED_TOKENS = 5_000_000, 48_000_000
_SAMPLED_TOKENS_PER_MINUTE, _SAMPLED_TOKENS = 300_000, range(300_000, 1_600_000)
_SAMPLED_DOCUMENTS = range(200, 8000)
_SHARE_OF_PLAIN_TABLES, _SHARE_OF_EXPLORING = 0.4, 0.45
_SHARE_OF_GATING, _SHARE_OF_POLISHING = 0.1, 0.95
_SLOWDOWN_PER_TABLE = 2.5
NETWORK_GAIN = 0.02
"""A network is charged for all experts, so it is trained only where they gain less than this."""


def _within(value: float, limits: range) -> int:
    return int(min(max(value, limits.start), limits.stop))


class Planner:
    def __init__(self, job: TrainingJob, network: str) -> None:
        """`network` is what follows: `never`, `if-it-pays` or `always`."""
        self.job, self.network, self.data, self.question = job, network, job.data, job.question
        self.recipe, self.builder, self.checkpoint = job.recipe, job.builder, job.checkpoint

    @property
    def _is_timed(self) -> bool:
        return self.recipe.training.steps is None

    @property
    def _may_split(self) -> bool:
        has_claim = self.question.unit == "document" and self.question.inequality == "ladder"
        return self.recipe.experts and has_claim and bool(self.recipe.tables.phrase_prices)

    def _deadline(self, model: Trunk | Fitted) -> float:
        return self.job.deadline(model.mixture)

    def _announce(self, counted: CountedText) -> None:
        recipe = self.recipe
        parts = ["memory"] * recipe.memory + ["n-gram tables"] + ["experts"] * self._may_split
        parts += ["a network"] * (self.network != "never")
        limit = f", for up to {recipe.minutes:g} min with scoring" * self._is_timed
        remark(
            f"Plan: try {', '.join(parts)}, and keep what tightens the bound{limit}. "
            f"Counting {len(counted.tokens):,} of {self.data.tokens:,} tokens."
        )

    def _start(self) -> tuple[Trunk, CountedText]:
        data, minutes = self.data, self.recipe.minutes
        tokens = _within(minutes * _SAMPLED_TOKENS_PER_MINUTE * self._is_timed, _SAMPLED_TOKENS)
        documents = _within(tokens * len(data.documents) / data.tokens, _SAMPLED_DOCUMENTS)
        sample = data.sample(int(1.25 * tokens), purpose=1, documents=documents)
        counted = self._counted(max(minutes * _COUNTED_TOKENS_PER_MINUTE, tokens))
        return Trunk(self.builder, Objective.on(sample, data, self.question)), counted

    def _counted(self, tokens: float) -> CountedText:
        alphabet = table_under(self.builder, ()).alphabet
        return CountedText.draw(self.data, alphabet, int(min(tokens, _MOST_COUNTED_TOKENS)))

    def _is_all(self, counted: CountedText) -> bool:
        """Whether more minutes would count no more text."""
        return len(counted.tokens) >= min(self.data.tokens, 0.9 * _MOST_COUNTED_TOKENS)

    def _keep(self, trunks: list[Trunk], trunk: Trunk) -> None:
        trunks.append(trunk)
        self.checkpoint.notes["sections"].append(trunk.objective.sections[-1].coded.hex())
        self.checkpoint.log(stage="table", bits=int(trunk.objective.bits[-1]), bound=trunk.bound)

    def _memory_ladders(self, empty: Trunk, counted: CountedText) -> list[Trunk]:
        """Ever longer ladders of memory; none if token frequencies do better without it."""
        trunks, price = [empty], self.recipe.tables.frequency_price
        for rung, section in first_rungs(empty.objective):
            trunks.append(trunks[-1].with_rung(rung, section))
        bare, under = (x.with_table(counted, price, contexts=False) for x in (empty, trunks[-1]))
        return trunks[1:] if min(trunks[-1].bound, under.bound) < bare.bound else []

    def _plain_ladders(
        self, empty: Trunk, counted: CountedText
    ) -> tuple[list[Trunk], list[Trunk], CountedText]:
        """Ever longer ladders: those of memory alone, and those with tables."""
        checkpoint, notes, tables = self.checkpoint, self.checkpoint.notes, self.recipe.tables
        trunks, saved = [empty], checkpoint.sections
        for rung, section in zip(text_rungs(self.builder, saved), saved, strict=True):
            trunks.append(trunks[-1].with_rung(rung, section))
        if "memories" not in notes:
            for memory in self._memory_ladders(empty, counted) if self.recipe.memory else ():
                self._keep(trunks, memory)
            notes["memories"] = len(trunks) - 1
        memories = trunks[1 : 1 + notes["memories"]]
        # Memory on letters starts out doing the tables' work too, so it is no guide for them yet.
        if memories and has_words(self.data.vocabulary):
            counted = counted.under(memories[-1].rungs[-1])
        prices = [tables.frequency_price, *sorted(set(tables.phrase_prices), reverse=True)]
        for stage in range(notes.get("stage", 0), len(prices)):
            began = checkpoint.seconds
            trial = trunks[-1].with_table(counted, prices[stage], contexts=stage > 0)
            if not stage or trial.bound < trunks[-1].bound - LEAST_GAIN:
                self._keep(trunks, trial)
            # The first table of contexts also pays for compiling the search.
            after_next = checkpoint.seconds + _SLOWDOWN_PER_TABLE * (checkpoint.seconds - began)
            share = _SHARE_OF_PLAIN_TABLES if self._may_split or self.network == "always" else 1
            allowed = share * self._deadline(trunks[-1])
            is_late = self._is_timed and stage > 1 and after_next > allowed
            # The gating network and the network each need a rung.
            is_late |= len(trunks) > MAX_RUNGS - 2
            notes["stage"] = len(prices) if is_late else stage + 1
            checkpoint.save()
            if is_late:
                break
        return memories, trunks[1 + len(memories) :], counted

    def _follow(self, search: ExpertSearch, trials: Iterator[None], share: float) -> bool:
        """Run trials while the next one should end in time. Returns whether all were run."""
        checkpoint, longest = self.checkpoint, 0.0
        while True:
            best, began = search.best, checkpoint.seconds
            if began + longest > share * self._deadline(best):
                return False
            if next(trials, True):
                return True
            longest = min(max(longest * 0.7, checkpoint.seconds - began), 6 * self.recipe.minutes)
            if search.best is not best:
                experts, bits = search.best.split.count, search.best.size_bits
                checkpoint.log(stage="experts", experts=experts, bits=bits, bound=search.best.bound)
                checkpoint.save()

    def _gating(self, model: Trunk | Fitted) -> Gating:
        left = self._deadline(model) - self.checkpoint.seconds
        seconds = min(_SHARE_OF_GATING * 60 * self.recipe.minutes, left / 2)
        return Gating(self.checkpoint, self.recipe.training.steps, seconds, LEAST_GAIN)

    def _polish(self, search: ExpertSearch) -> bool:
        """Until the deadline, on more text once that at hand has no more to give."""
        deadline = _SHARE_OF_POLISHING * self._deadline(search.best)
        while self._follow(search, search.polish(lambda: self.checkpoint.seconds > deadline), 1):
            if self._is_all(search.counted) or self.checkpoint.seconds > 0.7 * deadline:
                return True
            search.counted = self._counted(2 * len(search.counted.tokens))
        return False

    def _experts(
        self, trunks: list[Trunk], counted: CountedText, to_beat: float
    ) -> tuple[Fitted, bool]:
        """The best that are found, and whether the search came to its end."""
        search, is_done = ExpertSearch(trunks, counted), False
        if self._is_timed:
            share = _SHARE_OF_PLAIN_TABLES if self.network == "always" else _SHARE_OF_EXPLORING
            is_done = self._follow(search, search.explore(), share)
        if search.best.bound < to_beat:
            search.best = self._gating(search.best).under(search.best)
        lead = {"never": -NETWORK_GAIN, "if-it-pays": NETWORK_GAIN, "always": math.inf}
        if self._is_timed and search.best.bound < to_beat - lead[self.network]:
            is_done &= self._polish(search)
        return search.best, is_done and self._is_all(search.counted)

    def _search(self) -> tuple[list[Objective], bool]:
        """The best ladder, any with experts, and whether more time would have found nothing."""
        empty, counted = self._start()
        self._announce(counted)
        memories, trunks, counted = self._plain_ladders(empty, counted)
        best = min([*memories, *trunks], key=lambda trunk: trunk.bound)
        is_done = self._is_all(counted)
        if self._may_split:
            fitted, is_done = self._experts(trunks, counted, best.bound)
            if fitted.bound < best.bound - LEAST_GAIN:
                return [best.objective, fitted.objective], is_done
        return [self._gating(best).on_top(best).objective], is_done

    def files(self) -> list[ModelFile]:
        """The best model without experts and, if it is better, the best with them."""
        checkpoint, notes = self.checkpoint, self.checkpoint.notes
        if "tables" not in notes:
            with progress_bar("Fitting tables", None):
                found, notes["is_exhausted"] = self._search()
            notes["tables"] = [each.file(self.builder.given).to_bytes().hex() for each in found]
            notes["table_bounds"] = [each.bound for each in found]
            checkpoint.save()
        return [ModelFile.from_bytes(bytes.fromhex(text)) for text in notes["tables"]]
