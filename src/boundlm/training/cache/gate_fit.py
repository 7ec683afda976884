"""Training the gating network on its loss plus the price of its bits."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from boundlm.predictors.cache.gate import HIDDEN, GateNetwork
from boundlm.predictors.cache.interpolation import UNIT, Memory, gate_shape
from boundlm.training.cache.sample import CacheSample

BATCH_TOKENS = 2048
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
    into.writing[:], into.reading[:-1], into.reading[-1] = (
        hidden.T @ slopes,
        inputs.T @ back,
        back.sum(0),
    )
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
    weights, gradient, prices, velocity, spread = np.zeros(
        (5, GateNetwork.size(*shape)), np.float32
    )
    gate, into, priced = (GateNetwork.of(array, *shape) for array in (weights, gradient, prices))
    gate.reading[:] = random.normal(0, 0.25, gate.reading.shape)
    prices[:], priced.embedding[:], priced.reading[-1] = _BITS_PER_OCTAVE, _BITS_PER_RARE_OCTAVE, 0
    prices *= price / math.log(2)
    # Weights are rounded one after another, and the rest adapt. The bias goes last.
    settles_at = 1 - _SETTLING * random.random(len(weights))
    GateNetwork.of(settles_at, *shape).reading[-1] = math.inf
    for step, done in enumerate(progress):
        sample, memory = tasks[step % len(tasks)]
        batch = sample.at(random.integers(len(sample.tokens), size=BATCH_TOKENS))
        _gradient(gate, batch, np.array(memory.linear, float), means, into)
        gradient += (
            min(1, done / _PRICE_RAMP) * prices * np.sign(weights) / (abs(weights) + _STEP / 2)
        )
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
