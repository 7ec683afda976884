"""Training the gating network on its loss plus the price of its bits."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from boundlm.codec.message import MAX_RUNGS
from boundlm.predictors.cache.gate import HIDDEN, GateNetwork
from boundlm.predictors.cache.interpolation import UNIT, Memory, gate_shape
from boundlm.predictors.cache.model import WithMemory
from boundlm.predictors.predictor import Predictor, Text
from boundlm.training.cache.fit import encode_memory
from boundlm.training.cache.sample import CacheSample
from boundlm.training.job import TrainingJob
from boundlm.training.objective import Objective

_LEAST_UNITS, _LEAST_STEPS = 3000, 300
"""The smallest useful network takes some 500 bits."""
_STEPS_PER_SECOND, _MOST_STEPS = 600, 100_000
_PASSES, _LEAST_POSITIONS, _MOST_POSITIONS = 10, 200_000, 1_200_000
_OWN_GAIN = 0.1
"""In bits per token: a guess, which sets the price of a bit before the gain is known."""
_BATCH_TOKENS = 2048
_STEP = 1 / 4
_PEAK_RATE, _SETTLING, _PRICE_RAMP = 0.06, 0.35, 0.3
_BITS_PER_OCTAVE, _BITS_PER_RARE_OCTAVE = 3, 5.5
"""About what doubling a weight adds to its code. A lone weight also pays for its place."""


def _gradient(
    gate: GateNetwork, batch: CacheSample, linear: np.ndarray, means: np.ndarray, into: GateNetwork
) -> None:
    """The inputs are centred while training, which only moves the bias."""
    inputs, classes = batch.gate_inputs - means, batch.inputs.classes
    hidden = np.maximum(inputs @ gate.reading[:-1] + gate.reading[-1] + gate.embedding[classes], 0)
    slopes = replace(batch, offsets=hidden @ gate.writing).stage_slopes(linear)[..., ::2]
    slopes = slopes.reshape(len(inputs), -1) * batch.weights[:, None].astype(np.float32)
    back = (slopes @ gate.writing.T) * (hidden > 0)
    into.writing[:] = hidden.T @ slopes
    into.reading[:-1], into.reading[-1] = inputs.T @ back, back.sum(0)
    cells = (classes[:, None] * HIDDEN + np.arange(HIDDEN)).ravel()
    into.embedding[:] = np.bincount(cells, back.ravel(), into.embedding.size).reshape(-1, HIDDEN)


def train_gate(
    tasks: Sequence[tuple[CacheSample, Memory]], price: float, progress: Iterable[float], seed: int
) -> tuple[int, ...]:
    """One network for all the memories, each on its own sample. The steps take them in turn.

    There is a step for each of `progress`, from 0 to 1. A bit must save `price` nats per token.
    """
    random, shape = np.random.default_rng(seed), gate_shape(tasks[0][1].vocabulary)
    means = np.mean([sample.gate_inputs.mean(axis=0) for sample, _ in tasks], axis=0)
    weights, gradient, prices, velocity, spread = np.zeros((5, GateNetwork.size(*shape)), "f4")
    gate, into, priced = (GateNetwork.of(array, *shape) for array in (weights, gradient, prices))
    gate.reading[:] = random.normal(0, 0.25, gate.reading.shape)
    prices[:], priced.embedding[:], priced.reading[-1] = _BITS_PER_OCTAVE, _BITS_PER_RARE_OCTAVE, 0
    prices *= price / math.log(2)
    # Weights are rounded one after another, and the rest adapt. The bias goes last.
    settles_at = 1 - _SETTLING * random.random(len(weights))
    GateNetwork.of(settles_at, *shape).reading[-1] = math.inf
    for step, done in enumerate(progress):
        sample, memory = tasks[step % len(tasks)]
        batch = sample.at(random.integers(len(sample.tokens), size=_BATCH_TOKENS))
        _gradient(gate, batch, np.array(memory.linear, float), means, into)
        ramp = min(1, done / _PRICE_RAMP)
        gradient += ramp * prices * np.sign(weights) / (abs(weights) + _STEP / 2)
        velocity += 0.1 * (gradient - velocity)
        spread += max(0.01, 1 / (1 + step)) * (gradient**2 - spread)
        moved = weights - _PEAK_RATE * (1.02 - done) * velocity / (np.sqrt(spread) + 1e-12)
        weights[:] = np.where(settles_at > done, moved, np.rint(weights / _STEP) * _STEP)
    gate.reading[:-1] = np.rint(gate.reading[:-1] / _STEP) * _STEP
    gate.reading[-1] -= means @ gate.reading[:-1]
    is_dead = ~np.rint(gate.writing / _STEP).any(axis=1)
    gate.reading[:, is_dead] = gate.embedding[:, is_dead] = 0
    gating = (np.rint(weights / _STEP) * (_STEP / UNIT)).astype(np.int64)
    return tuple(gating.tolist())


def _progress(job: TrainingJob, deadline: float, least_seconds: float) -> Iterator[float]:
    """Before each step, the share that is done."""
    began, steps = job.checkpoint.seconds, job.recipe.training.steps or _MOST_STEPS
    for step in range(steps):
        clock = (job.checkpoint.seconds - began) / max(deadline - began, least_seconds, 1e-3)
        if (done := max(clock * job.is_timed, step / steps)) >= 1:
            return
        yield done


def with_gate(
    job: TrainingJob,
    seconds: float,
    trunk: Objective,
    later: Sequence[Predictor] = (),
    later_gain: float = 0,
) -> Objective | None:
    """With one more rung, whose network also serves the `later` rungs, which all pay for it.

    None if that is not worth trying.
    """
    data, deadline = job.data, job.checkpoint.seconds + seconds
    steps: float | None = job.recipe.training.steps
    if steps is None:
        steps = min(seconds * _STEPS_PER_SECOND, _MOST_STEPS)
    has_room = isinstance(trunk.rungs[-1], WithMemory) and len(trunk.rungs) < MAX_RUNGS - 1
    if not has_room or data.units < _LEAST_UNITS or steps < _LEAST_STEPS:
        return None
    rungs = [rung for rung in (trunk.rungs[-1], *later) if isinstance(rung, WithMemory)]
    positions = int(np.clip(steps * _BATCH_TOKENS / _PASSES, _LEAST_POSITIONS, _MOST_POSITIONS))
    documents = math.ceil(positions / data.lengths.mean())
    text = Text(data.sample(positions, purpose=5, documents=documents))
    drawn = text, data.weights(text.batch), data.vocabulary, positions // len(rungs)
    tasks = [(CacheSample.draw(rung.base, *drawn), rung.memory) for rung in rungs]
    price = max(data.price(later_gain + _OWN_GAIN), 0.2 / positions)
    gating = train_gate(tasks, price, _progress(job, deadline, seconds / 2), data.seed)
    base, below = rungs[0].base, rungs[0].memory
    memory = replace(below, numbers=below.linear + gating)
    return trunk.with_rung(WithMemory(base, memory), encode_memory(memory, below))
