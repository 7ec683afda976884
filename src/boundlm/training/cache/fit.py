"""Fitting memory and Zipf's table, each with as many numbers as pay for their bits."""

import math
from dataclasses import replace

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.codec.message import Section
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.model import WithMemory
from boundlm.predictors.cache.section import code_memory, code_zipf
from boundlm.predictors.cache.zipf import UNIT_NATS, Zipf, bands_of
from boundlm.predictors.predictor import Predictor, Text
from boundlm.predictors.writing import open_section
from boundlm.training.cache.sample import CacheSample
from boundlm.training.cache.sparse_fit import fit_changes
from boundlm.training.objective import Objective

_FITTED_TOKENS = 120_000
_GAIN_ON_A_NETWORK = 0.025
_MOST_RUNGS, _LEAST_GAIN = 3, 0.005


def encode_memory(
    memory: Memory, below: Memory, zipf: Zipf | None = None, zipf_below: Zipf | None = None
) -> Section:
    """Without `zipf`, the memory sits on the rung below, or on equal odds if it is the first."""
    encoder = open_section("memory")
    if encoder.flag(zipf):
        code_zipf(encoder, zipf, zipf_below or Zipf(memory.vocabulary))
    code_memory(encoder, memory, below)
    return Section(encoder.finish())


def _floored(price: float, sample: CacheSample) -> float:
    """Below this price, the numbers start to fit the chance of the sample."""
    return max(price, float(sample.weights @ sample.weights) / 2)


def fit_memory(base: Predictor, text: Text, weights: Floats, price: float, below: Memory) -> Memory:
    """The memory for `base`, coded against `below`, which is returned if no change pays.

    `price` is the nats of loss, summed with the tokens' `weights`, that one bit must save.
    """
    if not weights.any():
        return below
    sample = CacheSample.draw(base, text, weights, below.vocabulary, _FITTED_TOKENS)
    return _fitted(sample, price / weights.sum(), below)


def _fitted(sample: CacheSample, price: float, below: Memory) -> Memory:
    linear = fit_changes(sample.gated_by(below), below.linear, _floored(price, sample))
    return replace(below, numbers=linear + below.gating)


class _Bands:
    """The loss of a fixed memory, as a function of the steps of the table under it."""

    def __init__(self, sample: CacheSample, memory: Memory, zipf: Zipf) -> None:
        bands, probs = bands_of(zipf.vocabulary), np.exp(replace(zipf, steps=()).log_probs)
        self.masses, self.bands = np.bincount(bands, probs), bands[sample.tokens]
        self.probs, self.weights = probs[sample.tokens], sample.weights
        self.bonuses = sample.mixed(np.array(memory.linear, float)).bonuses

    def _factors(self, steps: Floats) -> Floats:
        factors = np.exp((np.cumsum(steps) * UNIT_NATS).clip(-30, 30))
        return factors / (factors @ self.masses)

    def loss(self, steps: Floats) -> float:
        probs = self.probs * self._factors(steps)[self.bands]
        return -float(self.weights @ np.log(probs + self.bonuses))

    def slopes(self, steps: Floats) -> tuple[Floats, Floats]:
        factors = self._factors(steps)
        probs, masses = self.probs * factors[self.bands], self.masses * factors
        counts = np.bincount(self.bands, self.weights * probs / (probs + self.bonuses), len(steps))
        sums = np.tri(len(steps)) * UNIT_NATS
        curvature = counts.sum() * (np.diag(masses) - np.outer(masses, masses))
        return (counts.sum() * masses - counts) @ sums, sums.T @ curvature @ sums


def _fitted_steps(sample: CacheSample, memory: Memory, zipf: Zipf, price: float) -> Zipf:
    problem = _Bands(sample, memory, zipf)
    steps = fit_changes(problem, zipf.steps or (0,) * len(problem.masses), _floored(price, sample))
    return replace(zipf, steps=steps if any(steps) else ())


def _best_offset(sample: CacheSample, memory: Memory) -> Zipf:
    tables = [Zipf(memory.vocabulary, (1 << power) >> 1) for power in range(16)]
    bonuses = sample.mixed(np.array(memory.linear, float)).bonuses
    probs = (np.exp(table.log_probs)[sample.tokens] + bonuses for table in tables)
    return tables[int(np.argmax([sample.weights @ np.log(each) for each in probs]))]


def with_memory(objective: Objective, network: Predictor) -> Objective:
    """With memory on its top rung, `network`, if that is worth doubling the time to score it."""
    data, blank = objective.data, Memory.blank(objective.data.vocabulary)
    weights = data.weights(objective.text.batch)
    price = _GAIN_ON_A_NETWORK * math.log(2) ** 2 / data.units * weights.sum()
    memory = fit_memory(network, objective.text, weights, price, blank)
    topped = objective.with_rung(WithMemory(network, memory), encode_memory(memory, blank))
    return topped if topped.bound < objective.bound - _GAIN_ON_A_NETWORK else objective


def first_rungs(objective: Objective) -> list[tuple[WithMemory, Section]]:
    """The first rungs of an empty ladder: memory on Zipf's table, then richer ones that pay.

    A bit costs a rung about `gain * ln 2 / units`, so the first, which gains most, is the leanest.
    """
    size, weights = objective.data.vocabulary, objective.data.weights(objective.text.batch)
    memory, zipf = Memory.blank(size), Zipf(size)
    rungs: list[tuple[WithMemory, Section]] = []

    def sample_on(table: Zipf) -> CacheSample:
        return CacheSample.draw(table, objective.text, weights, size, _FITTED_TOKENS)

    loss = math.log(size)
    gain = loss - sample_on(zipf).loss(np.array(memory.linear, float))
    while len(rungs) < _MOST_RUNGS:
        sample, trials = sample_on(zipf), []
        tables = [zipf] if zipf.offset else [*{zipf: 0, _best_offset(sample, memory): 0}]
        for table in tables:
            for dearness in (2, 0.5):
                price = dearness * max(gain, 0.01) * math.log(2) / objective.data.units
                stepped = _fitted_steps(sample, memory, table, price)
                fitted = _fitted(sample_on(stepped), price, memory)
                section = encode_memory(fitted, memory, None if stepped == zipf else stepped, zipf)
                rung = WithMemory(stepped, fitted)
                trials.append((objective.with_rung(rung, section), rung, stepped, section))
        best, rung, table, section = min(trials, key=lambda trial: trial[0].bound)
        if rungs and best.bound > objective.bound - _LEAST_GAIN:
            break
        objective, memory, zipf = best, rung.memory, table
        rungs.append((rung, section))
        gain /= 16
    return rungs
