"""The planner's step that adds a gating network to memory, if one pays."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from boundlm.codec.message import MAX_RUNGS
from boundlm.predictors.cache.model import WithMemory
from boundlm.predictors.predictor import Predictor, Text
from boundlm.training.cache.fit import encode_memory
from boundlm.training.cache.gate_fit import BATCH_TOKENS, train_gate
from boundlm.training.cache.sample import CacheSample
from boundlm.training.checkpoints import Checkpoint
from boundlm.training.ngram.experts import Fitted
from boundlm.training.ngram.tables import Trunk

_LEAST_UNITS, _LEAST_STEPS = 3000, 300
"""The smallest useful network takes some 500 bits."""
_STEPS_PER_SECOND, _MOST_STEPS = 600, 100_000
_PASSES, _LEAST_POSITIONS, _MOST_POSITIONS = 10, 200_000, 1_200_000
_OWN_GAIN = 0.1
"""In bits per token: a guess, which sets the price of a bit before the gain is known."""


@dataclass(frozen=True)
class Gating:
    checkpoint: Checkpoint
    steps: int | None
    """A fixed number of steps, in place of the clock."""
    seconds: float
    least_gain: float

    @property
    def _expected_steps(self) -> float:
        timed = min(self.seconds * _STEPS_PER_SECOND, _MOST_STEPS)
        return timed if self.steps is None else self.steps

    def _is_worth_trying(self, trunk: Trunk) -> bool:
        has_room = isinstance(trunk.rungs[-1], WithMemory) and len(trunk.rungs) < MAX_RUNGS - 1
        is_affordable = trunk.objective.data.units >= _LEAST_UNITS
        return has_room and is_affordable and self._expected_steps >= _LEAST_STEPS

    def _progress(self, deadline: float) -> Iterator[float]:
        began = self.checkpoint.seconds
        for step in count():
            if self.steps is None:
                clock = (self.checkpoint.seconds - began) / max(deadline - began, self.seconds / 2)
                done = max(clock, step / _MOST_STEPS)
            else:
                done = step / self.steps
            if done >= 1:
                return
            yield done

    def _topped(self, trunk: Trunk, later: Sequence[Predictor], later_gain: float) -> Trunk:
        """With one more rung, whose network also serves the `later` rungs, which all pay for it."""
        data, deadline = trunk.objective.data, self.checkpoint.seconds + self.seconds
        rungs = [rung for rung in (trunk.rungs[-1], *later) if isinstance(rung, WithMemory)]
        positions = self._expected_steps * BATCH_TOKENS / _PASSES
        positions = int(min(max(positions, _LEAST_POSITIONS), _MOST_POSITIONS))
        documents = math.ceil(positions / data.lengths.mean())
        text = Text(data.sample(positions, purpose=5, documents=documents))
        weights, each = data.weights(text.batch), positions // len(rungs)
        tasks = [
            (CacheSample.draw(x.base, text, weights, data.vocabulary, each), x.memory)
            for x in rungs
        ]
        price = max((later_gain + _OWN_GAIN) * math.log(2) ** 2 / data.units, 0.2 / positions)
        gating = train_gate(tasks, price, self._progress(deadline), data.seed)
        base, below = rungs[0].base, rungs[0].memory
        memory = replace(below, numbers=below.linear + gating)
        return trunk.with_rung(WithMemory(base, memory), encode_memory(memory, below))

    def on_top(self, trunk: Trunk) -> Trunk:
        """The better of the ladder with a network and without."""
        if not self._is_worth_trying(trunk):
            return trunk
        gated = self._topped(trunk, (), 0)
        self.checkpoint.log(stage="gate", bits=int(gated.objective.bits[-1]), bound=gated.bound)
        return gated if gated.bound < trunk.bound - self.least_gain else trunk

    def under(self, fitted: Fitted) -> Fitted:
        """In the trunk, so that experts inherit it. Above them it would be charged all of them."""
        if not self._is_worth_trying(fitted.split.trunk):
            return fitted
        gain = sum(ladder.gain for ladder in fitted.ladders)
        trunk = self._topped(fitted.split.trunk, fitted.experts.tiers, gain)
        gated = replace(fitted, split=replace(fitted.split, trunk=trunk)).rejudged()
        self.checkpoint.log(stage="gate", bits=int(trunk.objective.bits[-1]), bound=gated.bound)
        return gated if gated.bound < fitted.bound - self.least_gain else fitted
