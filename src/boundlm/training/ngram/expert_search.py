"""The search over experts: first the settings that they share, then each one's own prices."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from boundlm.codec.writing import MAX_EXPERTS
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.model import memory_under
from boundlm.predictors.predictor import Predictor
from boundlm.training.ngram.counted import CountedText
from boundlm.training.ngram.experts import MOST_RUNGS, PriceSchedule, Split
from boundlm.training.ngram.tables import SWEEPS, has_words
from boundlm.training.objective import Objective

_TRUNK_BITS_PER_DOCUMENT = 0.12
_LEAST_GAIN = 0.0005
_MOST_SWEEPS, _IDLE_ROUNDS = 24, 3


class _SharedSettings(NamedTuple):
    trunk: int
    parts: int
    price: float
    """That of all the experts together."""
    rungs: int

    def moves(self, trunks: int) -> list[list["_SharedSettings"]]:
        """For each setting, its next values either way."""
        more = min(max(self.parts + 1, round(self.parts * 1.5)), MAX_EXPERTS)
        heights = [(self.rungs - 1, self.price * 2), (self.rungs + 1, self.price / 1.5)]
        return [
            [self._replace(parts=x) for x in (more, int(self.parts / 1.5)) if 1 < x != self.parts],
            [self._replace(trunk=x) for x in (self.trunk + 1, self.trunk - 1) if 0 <= x < trunks],
            [self._replace(price=self.price * x) for x in (0.6, 1 / 0.6)],
            [self._replace(rungs=x, price=price) for x, price in heights if 1 <= x <= MOST_RUNGS],
        ]


def _better(*splits: Split) -> Split:
    return min(splits, key=lambda split: split.bound)


class ExpertSearch:
    """Each method yields after every trial, so that its caller can stop at any time."""

    def __init__(self, trunks: Sequence[Objective], counted: CountedText) -> None:
        """`trunks` are ever longer. Each has token frequencies, which the router needs."""
        self._trunks, self.counted, data = trunks, counted, counted.data
        trunk = max(
            0, sum(x.size_bits <= _TRUNK_BITS_PER_DOCUMENT * data.units for x in trunks) - 1
        )
        # Longer documents repay the fees of more experts. This is only where the search starts.
        length = 1 / np.mean(1 / trunks[0].text.batch.scored_lengths)
        parts = int(np.clip(round(0.45 * length**0.65), 2, MAX_EXPERTS))
        price = 0.9 if has_words(data.vocabulary) else 0.55
        self._settings = _SharedSettings(trunk, parts, price, rungs=2)
        first = self._trial(self._settings, trunks[-1].rungs[-1], fee_bits=2)
        self.best = _better(first.rejudged(), first.with_refitted_memory())

    def _trial(self, settings: _SharedSettings, like: Predictor, fee_bits: int) -> Split:
        trunk = self._trunks[settings.trunk]
        changes = Memory.blank(trunk.data.vocabulary)
        if (below := memory_under(trunk.rungs)) and (memory := memory_under([like])):
            changes = memory - below
        split = Split.of(trunk, settings.parts, changes, fee_bits)
        schedule = PriceSchedule(settings.price / split.count, settings.rungs)
        return split.fitted(self.counted, like, [[schedule]] * split.count, SWEEPS)

    def _try(self, settings: _SharedSettings) -> None:
        split = self._trial(settings, self.best.typical_tier, self.best.fee_bits).rejudged()
        if settings.trunk != self._settings.trunk:
            split = _better(split, split.with_refitted_memory())
        if split.bound < self.best.bound - _LEAST_GAIN:
            self._settings, self.best = settings, split

    def explore(self) -> Iterator[None]:
        """Change one shared setting at a time, for as long as that helps."""
        seen, start, trunks = {self._settings}, None, len(self._trunks)
        while start != self._settings:
            start = self._settings
            for kind in range(len(start.moves(trunks))):
                while fresh := [x for x in self._settings.moves(trunks)[kind] if x not in seen]:
                    seen.add(fresh[0])
                    self._try(fresh[0])
                    yield

    def _refitted(self, turn: int, is_late: Callable[[], bool]) -> Split:
        """Each expert tries its schedule again, and the two near it whose turn it is."""
        best, schedules = self.best, []
        for ladder in best.ladders:
            near = ladder.schedule.neighbours()
            schedules.append([ladder.schedule, *(near[(2 * turn + x) % len(near)] for x in (0, 1))])
        sweeps = min(SWEEPS + 3 * (turn // 2), _MOST_SWEEPS)
        again = best.fitted(self.counted, best.typical_tier, schedules, sweeps, is_late)
        pairs = zip(best.ladders, again.rejudged(reach=0).ladders, strict=True)
        return replace(best, ladders=[max(pair, key=lambda ladder: ladder.gain) for pair in pairs])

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
            idle = idle + 1 if self.best.bound > before.bound - _LEAST_GAIN else 0
            turn += 1
