"""Fitting memory and Zipf's table, each with as many numbers as pay for their bits."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from boundlm.codec.message import Section
from boundlm.corpus.batches import Floats, Ints
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.model import WithMemory, memory_under
from boundlm.predictors.cache.section import code_memory, code_zipf
from boundlm.predictors.cache.zipf import UNIT_NATS, Zipf, bands_of
from boundlm.predictors.predictor import Predictor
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


def _sample_on(base: Predictor, model: Objective) -> CacheSample:
    weights = model.data.weights(model.text.batch)
    return CacheSample.draw(base, model.text, weights, model.data.vocabulary, _FITTED_TOKENS)


def fit_memory(sample: CacheSample, price: float, below: Memory) -> Memory:
    """Coded against `below`, which stays if no change saves `price` nats a token for each bit."""
    gated = replace(sample, offsets=below.offsets(sample.inputs))
    linear = fit_changes(gated, below.linear, _floored(price, sample))
    return replace(below, numbers=linear + below.gating)


def memory_changes(model: Objective, base: Predictor, multiple: float) -> Memory:
    """The changes to the model's memory that pay on `base`, at a multiple of ln 2 / m for a bit."""
    if (memory := memory_under(model.rungs)) is None:
        return Memory.blank(model.data.vocabulary)
    return fit_memory(_sample_on(base, model), model.data.price(multiple), memory) - memory


class _Bands:
    """The loss of a fixed memory, as a function of the steps of the table under it."""

    def __init__(self, sample: CacheSample, bonuses: Floats, zipf: Zipf) -> None:
        bands, probs = bands_of(zipf.vocabulary), np.exp(replace(zipf, steps=()).log_probs)
        self.masses, self.bands = np.bincount(bands, probs), bands[sample.tokens]
        self.probs, self.weights = probs[sample.tokens], sample.weights
        self.bonuses, self.zipf = bonuses, zipf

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

    def fitted(self, price: float) -> Zipf:
        steps = fit_changes(self, self.zipf.steps or (0,) * len(self.masses), price)
        return replace(self.zipf, steps=steps if any(steps) else ())


def best_zipf(
    vocabulary: int, tokens: Ints, weights: np.ndarray, bonuses: Floats | int = 0
) -> Zipf:
    """The law with the offset that suits these tokens, whose odds memory raises by `bonuses`."""
    laws = [Zipf(vocabulary, (1 << power) >> 1) for power in range(16)]
    return max(laws, key=lambda law: weights @ np.log(np.exp(law.log_probs)[tokens] + bonuses))


def with_memory(model: Objective, network: Predictor) -> Objective:
    """With memory on its rung `network`, if that is worth doubling the time to score it."""
    blank = Memory.blank(model.data.vocabulary)
    memory = fit_memory(_sample_on(network, model), model.data.price(_GAIN_ON_A_NETWORK), blank)
    topped = model.with_rung(WithMemory(network, memory), encode_memory(memory, blank))
    return topped if topped.bound < model.bound - _GAIN_ON_A_NETWORK else model


def first_ladders(model: Objective) -> list[Objective]:
    """From an empty model, ever longer: memory on Zipf's table, then richer ones that pay.

    A bit costs a rung about `gain * ln 2 / units`, so the first, which gains most, is the leanest.
    """
    size, ladders = model.data.vocabulary, list[Objective]()
    memory, zipf = Memory.blank(size), Zipf(size)
    gain = math.log(size) - _sample_on(zipf, model).loss(np.array(memory.linear, float))
    while len(ladders) < _MOST_RUNGS:
        sample, tables, trials = _sample_on(zipf, model), [zipf], []
        bonuses = sample.mixed(np.array(memory.linear, float)).bonuses
        if not zipf.offset:
            tables.append(best_zipf(size, sample.tokens, sample.weights, bonuses))
        for table, dearness in product(dict.fromkeys(tables), (2, 0.5)):
            price = dearness * max(gain, 0.01) * math.log(2) / model.data.units
            stepped = _Bands(sample, bonuses, table).fitted(_floored(price, sample))
            fitted = fit_memory(_sample_on(stepped, model), price, memory)
            section = encode_memory(fitted, memory, None if stepped == zipf else stepped, zipf)
            trials.append((model.with_rung(WithMemory(stepped, fitted), section), fitted, stepped))
        model, memory, zipf = min(trials, key=lambda trial: trial[0].bound)
        if ladders and model.bound > ladders[-1].bound - _LEAST_GAIN:
            break
        ladders.append(model)
        gain /= 16
    return ladders
