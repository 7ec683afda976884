"""The search over experts: first the settings that they share, then each one's own prices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from boundlm.codec.v2.tables import MAX_PARTS
from boundlm.models.interpolation import Memory
from boundlm.models.predictor import Predictor
from boundlm.training.counted import CountedText
from boundlm.training.expert_ladders import Schedule
from boundlm.training.experts import Fitted, Split, fit_experts
from boundlm.training.tables import SWEEPS, Trunk

_TOKENS_PER_EXPERT = 20
"""A first guess at how much of a document an expert must see to repay its fee."""
_TRUNK_BITS_PER_DOCUMENT = 0.12
_LEAST_GAIN = 0.0005
_TRIES, _MOST_SWEEPS = 4, 24


@dataclass(frozen=True)
class Settings:
    trunk: int
    parts: int
    schedule: Schedule
    """Its price is that of all the experts together."""

    def moves(self, trunks: int) -> list[list["Settings"]]:
        """For each setting, its next values either way."""
        price, rungs, ratio = self.schedule
        more = max(self.parts + 1, round(self.parts * 1.5))
        parts = [x for x in (min(more, MAX_PARTS), int(self.parts / 1.5)) if 1 < x != self.parts]
        heights = [Schedule(price * 2, rungs - 1, ratio), Schedule(price / 1.5, rungs + 1, ratio)]
        return [
            [replace(self, parts=x) for x in parts],
            [replace(self, trunk=x) for x in (self.trunk + 1, self.trunk - 1) if 0 <= x < trunks],
            [replace(self, schedule=Schedule(price * x, rungs, ratio)) for x in (0.6, 1 / 0.6)],
            [replace(self, schedule=x) for x in heights if 1 <= x.rungs <= 3],
        ]


class ExpertSearch:
    """Each method yields after every trial, so that its caller can stop at any time."""

    def __init__(self, trunks: Sequence[Trunk], counted: CountedText) -> None:
        """`trunks` are ever longer. Each has token frequencies, which the router needs."""
        self._trunks, self._counted = trunks, counted
        objective = trunks[0].objective
        length = 1 / np.mean(1 / objective.text.batch.scored_lengths)
        affordable = _TRUNK_BITS_PER_DOCUMENT * objective.data.units
        trunk = max(0, sum(x.objective.bits[-1] <= affordable for x in trunks) - 1)
        parts = int(np.clip(round(length / _TOKENS_PER_EXPERT), 2, MAX_PARTS))
        self._settings = Settings(trunk, parts, Schedule(0.5, 2, 5))
        blank = Memory.blank(objective.data.vocabulary)
        first = self._trial(self._settings, blank, 1, trunks[-1].rungs[-1])
        self.best = self._better(first.rejudged(), first.with_refitted_memory())

    @staticmethod
    def _better(*fitted: Fitted) -> Fitted:
        return min(fitted, key=lambda each: each.bound)

    def _trial(self, settings: Settings, changes: Memory, fee_bits: int, like: Predictor) -> Fitted:
        split = Split(self._trunks[settings.trunk], settings.parts, changes, fee_bits)
        schedule = settings.schedule._replace(price=settings.schedule.price / split.count)
        return fit_experts(split, self._counted, like, [schedule] * split.count, 1, SWEEPS)

    def _tried(self, settings: Settings) -> bool:
        """Whether these settings are better. If so, they are adopted."""
        split, like = self.best.split, self.best.typical_tier
        fitted = self._trial(settings, split.memory_changes, split.fee_bits, like)
        if settings.trunk == self._settings.trunk:
            fitted = fitted.rejudged()
        else:
            fitted = fitted.with_refitted_memory()
        if is_better := fitted.bound < self.best.bound - _LEAST_GAIN:
            self._settings, self.best = settings, fitted
        return is_better

    def explore(self) -> Iterator[None]:
        """Change one shared setting at a time, for as long as that helps."""
        if self.best.split.memory is not None:
            before, self._counted = self._counted, self._counted.under(self.best.experts.tiers[-1])
            yield
            if not self._tried(self._settings):
                self._counted = before
            yield
        seen, start = {self._settings}, None
        while start != self._settings:
            start = self._settings
            for kind in range(4):
                while fresh := [
                    x for x in self._settings.moves(len(self._trunks))[kind] if x not in seen
                ]:
                    seen.add(fresh[0])
                    self._tried(fresh[0])
                    yield

    def polish(self) -> Iterator[None]:
        """Refit each expert in new ways, and keep its best, until rounds no longer help."""
        idle = turn = 0
        while idle < 3:
            best, sweeps = self.best, min(SWEEPS + 3 * (turn // 2), _MOST_SWEEPS)
            schedules = [ladder.schedule for ladder in best.ladders]
            fitted = fit_experts(
                best.split, self._counted, best.typical_tier, schedules, _TRIES, sweeps, turn
            )
            self.best = best.merged(fitted)
            self.best = self._better(self.best, self.best.with_refitted_memory())
            yield
            if turn % 2 == 0:
                self._counted = self._counted.under(self.best.experts.tiers[-1])
            idle, turn = (idle + 1) * (self.best.bound > best.bound - _LEAST_GAIN), turn + 1
