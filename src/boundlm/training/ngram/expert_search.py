"""The search over experts: first the settings that they share, then each one's own prices."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np

from boundlm.codec.writing import MAX_EXPERTS
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.model import memory_under
from boundlm.predictors.predictor import Predictor
from boundlm.predictors.threads import in_threads
from boundlm.training.ngram.counted import CountedText
from boundlm.training.ngram.expert_ladders import ExpertLadder, PriceSchedule
from boundlm.training.ngram.experts import ExpertFitter, Fitted, Split
from boundlm.training.ngram.tables import SWEEPS, Trunk, has_words

_TRUNK_BITS_PER_DOCUMENT = 0.12
_LEAST_GAIN = 0.0005
_TRIES, _MOST_SWEEPS, _IDLE_ROUNDS = 3, 24, 3


@dataclass(frozen=True)
class Settings:
    trunk: int
    parts: int
    schedule: PriceSchedule
    """Its price is that of all the experts together."""

    def moves(self, trunks: int) -> list[list["Settings"]]:
        """For each setting, its next values either way."""
        price, rungs, ratio = self.schedule
        more = max(self.parts + 1, round(self.parts * 1.5))
        parts = [x for x in (min(more, MAX_EXPERTS), int(self.parts / 1.5)) if 1 < x != self.parts]
        heights = [
            PriceSchedule(price * 2, rungs - 1, ratio),
            PriceSchedule(price / 1.5, rungs + 1, ratio),
        ]
        return [
            [replace(self, parts=x) for x in parts],
            [replace(self, trunk=x) for x in (self.trunk + 1, self.trunk - 1) if 0 <= x < trunks],
            [
                replace(self, schedule=PriceSchedule(price * x, rungs, ratio))
                for x in (0.6, 1 / 0.6)
            ],
            [replace(self, schedule=x) for x in heights if 1 <= x.rungs <= 3],
        ]


def _better(*fitted: Fitted) -> Fitted:
    return min(fitted, key=lambda each: each.bound)


class ExpertSearch:
    """Each method yields after every trial, so that its caller can stop at any time."""

    def __init__(self, trunks: Sequence[Trunk], counted: CountedText) -> None:
        """`trunks` are ever longer. Each has token frequencies, which the router needs."""
        self._trunks, self.counted = trunks, counted
        objective = trunks[0].objective
        affordable = _TRUNK_BITS_PER_DOCUMENT * objective.data.units
        trunk = max(0, sum(int(x.objective.bits[-1]) <= affordable for x in trunks) - 1)
        # Longer documents repay the fees of more experts. This is only where the search starts.
        length = 1 / np.mean(1 / objective.text.batch.scored_lengths)
        parts = int(np.clip(round(0.45 * length**0.65), 2, MAX_EXPERTS))
        self._settings = Settings(
            trunk, parts, PriceSchedule(0.9 if has_words(objective.data.vocabulary) else 0.55, 2, 5)
        )
        first = self._trial(self._settings, trunks[-1].rungs[-1], fee_bits=2)
        self.best = _better(first.rejudged(), first.with_refitted_memory())

    def _trial(self, settings: Settings, like: Predictor, fee_bits: int) -> Fitted:
        trunk = self._trunks[settings.trunk]
        changes = Memory.blank(trunk.objective.data.vocabulary)
        if (below := memory_under(trunk.rungs)) and (memory := memory_under([like])):
            changes = memory - below
        # A router can cut more stretches than it was asked for.
        splits = (Split(trunk, parts, changes, fee_bits) for parts in range(settings.parts, 0, -1))
        split = next(split for split in splits if split.count <= MAX_EXPERTS)
        schedule = settings.schedule._replace(price=settings.schedule.price / split.count)
        return ExpertFitter(split, self.counted, like).all_on(schedule)

    def _try(self, settings: Settings) -> None:
        fitted = self._trial(settings, self.best.typical_tier, self.best.split.fee_bits).rejudged()
        if settings.trunk != self._settings.trunk:
            fitted = _better(fitted, fitted.with_refitted_memory())
        if fitted.bound < self.best.bound - _LEAST_GAIN:
            self._settings, self.best = settings, fitted

    def explore(self) -> Iterator[None]:
        """Change one shared setting at a time, for as long as that helps."""
        seen, start = {self._settings}, None
        while start != self._settings:
            start = self._settings
            for kind in range(len(start.moves(0))):
                while fresh := [
                    x for x in self._settings.moves(len(self._trunks))[kind] if x not in seen
                ]:
                    seen.add(fresh[0])
                    self._try(fresh[0])
                    yield

    def _refitted(self, turn: int, is_late: Callable[[], bool]) -> Fitted:
        """Each expert tries its own schedule again, and those near it whose turn it is."""
        best, sweeps = self.best, min(SWEEPS + 3 * (turn // 2), _MOST_SWEEPS)
        fitter = ExpertFitter(best.split, self.counted, best.typical_tier)

        def refit(expert: int, old: ExpertLadder) -> ExpertLadder:
            near = islice(cycle(old.schedule.neighbours()), turn * (_TRIES - 1), None)
            ladders = fitter.ladders(expert, [old.schedule, *islice(near, _TRIES - 1)], sweeps)
            found = []
            while not is_late() and (ladder := next(ladders, None)):
                found.append(ladder)
            return max(found, key=lambda ladder: ladder.gain, default=old)

        ladders = in_threads(refit, range(best.split.count), best.ladders)
        return best.merged(Fitted(best.split, ladders))

    def polish(self, is_late: Callable[[], bool]) -> Iterator[None]:
        """Refit each expert in new ways, and keep its best, until rounds no longer help."""
        idle = turn = 0
        while idle < _IDLE_ROUNDS:
            before = self.best
            if turn % 2 == 0:
                self.counted = self.counted.under(before.experts.tiers[-1], before.emphasis())
                yield
            self.best = self._refitted(turn, is_late)
            if not is_late():
                self.best = _better(self.best, self.best.with_refitted_memory())
            yield
            idle, turn = (idle + 1) * (self.best.bound > before.bound - _LEAST_GAIN), turn + 1
