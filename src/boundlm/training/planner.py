"""The default's choices below the network: memory, tables and experts, within the minutes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from boundlm.certificate.plan import choose_plan
from boundlm.certificate.question import Question
from boundlm.certificate.scoring import text_costs
from boundlm.claims.units import UNITS
from boundlm.codec.builder import Builder
from boundlm.codec.container import ModelFile
from boundlm.codec.loading import text_rungs
from boundlm.codec.v2.tables import table_under
from boundlm.models.experts import Experts
from boundlm.models.mixture import Mixture
from boundlm.models.predictor import Predictor
from boundlm.progress import progress_bar, remark
from boundlm.training.checkpoints import Checkpoint
from boundlm.training.counted import CountedText
from boundlm.training.expert_search import ExpertSearch
from boundlm.training.gating import Gating
from boundlm.training.memory_fit import first_rungs
from boundlm.training.objective import Objective
from boundlm.training.recipe import Recipe
from boundlm.training.sampling import TrainingData
from boundlm.training.tables import Trunk, has_words

LEAST_GAIN = 0.002
"""A rung that tightens the bound by less is not worth the time that it takes to score."""
_COUNTED_TOKENS_PER_MINUTE, _MOST_COUNTED_TOKENS = 4_000_000, 48_000_000
_SAMPLED_TOKENS_PER_MINUTE, _SAMPLED_TOKENS = 300_000, range(300_000, 1_600_000)
_SAMPLED_DOCUMENTS = range(200, 8000)
_SHARE_OF_PLAIN_TABLES, _SHARE_OF_EXPLORING = 0.4, 0.65
_SHARE_OF_GATING = 0.1
_SLOWDOWN_PER_TABLE = 2.5
USUAL_NETWORK_GAIN = 0.04
"""A network is charged for all experts, so it is trained only where they gain less than this."""
_SECONDS_AFTER_SCORING = 5


def _within(value: float, limits: range) -> int:
    return int(min(max(value, limits.start), limits.stop))


def scoring_seconds(mixture: Mixture, data: TrainingData, question: Question) -> float:
    """A forecast for the certificate, from nominal speeds."""
    documents = len(data.documents)
    costs = text_costs(mixture, UNITS[question.unit], data.tokens / documents)
    held_out = costs[0].seconds(len(data.corpus) - documents, data.tokens / documents)
    return choose_plan(question, *costs, documents, data.tokens).seconds + held_out


@dataclass(frozen=True)
class Planner:
    data: TrainingData
    question: Question
    recipe: Recipe
    builder: Builder
    checkpoint: Checkpoint
    will_score: bool
    network: str
    """What follows: `never`, `if-it-pays` or `always`."""

    @property
    def _is_timed(self) -> bool:
        return self.recipe.training.steps is None

    @property
    def _may_split(self) -> bool:
        has_claim = self.question.unit == "document" and self.question.inequality == "ladder"
        return self.recipe.experts and has_claim and bool(self.recipe.tables.phrase_prices)

    def _deadline(
        self, objective: Objective, rungs: tuple[Predictor, ...], experts: Experts | None = None
    ) -> float:
        """When the search must end for this model to be scored within the minutes."""
        total = 60 * self.recipe.minutes
        if not self.will_score:
            return total
        mixture = Mixture(objective.charges, rungs, experts)
        scoring = scoring_seconds(mixture, self.data, self.question)
        scoring /= self.checkpoint.work.processes.count
        return max(total / 3, total - scoring - _SECONDS_AFTER_SCORING)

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
        most = int(min(minutes * _COUNTED_TOKENS_PER_MINUTE, _MOST_COUNTED_TOKENS))
        alphabet = table_under(self.builder, ()).alphabet
        counted = CountedText.draw(data, alphabet, max(most, tokens))
        return Trunk(self.builder, Objective.on(sample, data, self.question)), counted

    def _keep(self, trunks: list[Trunk], trunk: Trunk) -> None:
        trunks.append(trunk)
        self.checkpoint.notes["sections"].append(trunk.sections[-1].coded.hex())
        self.checkpoint.log(stage="table", bits=int(trunk.objective.bits[-1]), bound=trunk.bound)

    def _plain_ladders(
        self, empty: Trunk, counted: CountedText, tick: Callable[[], None]
    ) -> tuple[list[Trunk], list[Trunk], CountedText]:
        """Ever longer ladders: those of memory alone, and those with tables."""
        checkpoint, notes, tables = self.checkpoint, self.checkpoint.notes, self.recipe.tables
        trunks, saved = [empty], checkpoint.sections
        for rung, section in zip(text_rungs(self.builder, saved), saved, strict=True):
            trunks.append(trunks[-1].with_rung(rung, section))
        if "openings" not in notes:
            for rung, section in first_rungs(empty.objective) if self.recipe.memory else ():
                self._keep(trunks, trunks[-1].with_rung(rung, section))
            notes["openings"] = len(trunks) - 1
        openings = trunks[1 : 1 + notes["openings"]]
        # Memory on letters starts out doing the tables' work too, so it is no guide for them yet.
        if openings and has_words(self.data.vocabulary):
            counted = counted.under(openings[-1].rungs[-1])
        prices = [tables.frequency_price, *sorted(set(tables.phrase_prices), reverse=True)]
        for stage in range(notes.get("stage", 0), len(prices)):
            tick()
            began = checkpoint.seconds
            trial = trunks[-1].with_table(counted, prices[stage], contexts=stage > 0)
            if not stage or trial.bound < trunks[-1].bound - LEAST_GAIN:
                self._keep(trunks, trial)
            # The first table of contexts also pays for compiling the search.
            after_next = checkpoint.seconds + _SLOWDOWN_PER_TABLE * (checkpoint.seconds - began)
            share = _SHARE_OF_PLAIN_TABLES if self._may_split or self.network == "always" else 1
            allowed = share * self._deadline(trunks[-1].objective, trunks[-1].rungs)
            is_late = self._is_timed and stage > 1 and after_next > allowed
            notes["stage"] = len(prices) if is_late else stage + 1
            checkpoint.save()
            if is_late:
                break
        return openings, trunks[1 + len(openings) :], counted

    def _objective(self, search: ExpertSearch) -> Objective:
        return search.best.split.trunk.objective.with_experts(
            search.best.experts, search.best.coded
        )

    def _follow(
        self, search: ExpertSearch, trials: Iterator[None], share: float, tick: Callable[[], None]
    ) -> bool:
        """Run trials while the next one should end in time. Returns whether all were run."""
        checkpoint, longest = self.checkpoint, 0.0
        while True:
            best, began = search.best, checkpoint.seconds
            trunk = best.split.trunk
            header = replace(trunk.objective, experts=best.coded)
            if began + longest > share * self._deadline(header, trunk.rungs, best.experts):
                return False
            if next(trials, True):
                return True
            longest = max(longest * 0.7, checkpoint.seconds - began)
            tick()
            if search.best is not best:
                experts, bits = search.best.split.count, search.best.size_bits
                checkpoint.log(stage="experts", experts=experts, bits=bits, bound=search.best.bound)
                checkpoint.save()

    def _gating(self, trunk: Trunk) -> Gating:
        left = self._deadline(trunk.objective, trunk.rungs) - self.checkpoint.seconds
        seconds = min(_SHARE_OF_GATING * 60 * self.recipe.minutes, left / 2)
        return Gating(self.checkpoint, self.recipe.training.steps, seconds, LEAST_GAIN)

    def _search(self, tick: Callable[[], None]) -> tuple[list[Objective], bool]:
        """The best ladder, any with experts, and whether more time would have found nothing."""
        empty, counted = self._start()
        self._announce(counted)
        openings, trunks, counted = self._plain_ladders(empty, counted, tick)
        best = trunks[-1] if not openings else min([*openings, *trunks], key=lambda x: x.bound)
        is_whole = len(counted.tokens) >= min(self.data.tokens, _MOST_COUNTED_TOKENS)
        if not self._may_split:
            return [self._gating(best).on_top(best).objective], is_whole
        search = ExpertSearch(trunks, counted)
        if self._is_timed:
            is_last = self.network != "always"
            explored = self._follow(
                search, search.explore(), _SHARE_OF_EXPLORING if is_last else 0.4, tick
            )
            if search.best.bound < best.bound:
                search.best = self._gating(best).under(search.best)
            wanted = USUAL_NETWORK_GAIN * (-0.5 if self.network == "never" else 0.5)
            if is_last and search.best.bound < best.bound - wanted:
                explored &= self._follow(search, search.polish(), 1, tick)
            is_whole &= explored
        elif search.best.bound < best.bound:
            search.best = self._gating(best).under(search.best)
        if search.best.bound > best.bound - LEAST_GAIN:
            return [self._gating(best).on_top(best).objective], is_whole
        return [best.objective, self._objective(search)], is_whole

    def files(self) -> list[ModelFile]:
        """The best model without experts and, if it is better, the best with them."""
        checkpoint, notes = self.checkpoint, self.checkpoint.notes
        if "tables" not in notes:
            with progress_bar("Fitting tables", 60 * self.recipe.minutes) as advance:
                found, notes["is_exhausted"] = self._search(lambda: advance(checkpoint.seconds))
            notes["tables"] = [each.file(self.builder.given).to_bytes().hex() for each in found]
            notes["table_bounds"] = [each.bound for each in found]
            checkpoint.save()
        return [ModelFile.from_bytes(bytes.fromhex(text)) for text in notes["tables"]]
