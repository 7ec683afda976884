"""The gating network learns what memory's linear numbers cannot, and is kept only if it pays."""

import numpy as np
import pytest

import boundlm
from boundlm.corpus.batches import Batch
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.model import WithMemory
from boundlm.predictors.cache.zipf import Zipf
from boundlm.predictors.predictor import Text
from boundlm.training.cache.fit import encode_memory, fit_memory
from boundlm.training.cache.gate_fit import train_gate
from boundlm.training.cache.sample import CacheSample

BASE = Zipf(257)


def documents(count, seed, cued=True):
    """Pairs of a digit and a letter. After an odd digit comes the document's own letter."""
    random = np.random.default_rng(seed)
    digits, letters = random.integers(48, 58, (count, 24)), random.integers(97, 123, (count, 24))
    if cued:
        letters = np.where(digits % 2, random.integers(97, 123, (count, 1)), letters)
    return np.stack([digits, letters], axis=2).reshape(count, -1)


def test_a_gate_pays_on_fresh_documents_and_shrinks_with_its_price():
    text, fresh = (Text(Batch.of(documents(300, seed), 256)) for seed in (0, 1))
    weights = np.full(len(text.batch.tokens), 1 / len(text.batch.tokens))
    sample = CacheSample.draw(BASE, text, weights, 257, 10**6)
    linear = fit_memory(sample, 1e-3, Memory.blank(257))
    task = sample, linear

    def trained(price):
        return Memory(257, linear.linear + train_gate([task], price, np.arange(300) / 300, seed=0))

    def loss(memory):
        return -WithMemory(BASE, memory).score(fresh, False)[0].mean()

    cheap, fair, dear = trained(1e-5), trained(2e-4), trained(1)
    assert trained(2e-4) == fair
    assert max(loss(cheap), loss(fair)) < loss(linear) - 0.05
    assert encode_memory(fair, linear).size_bits < encode_memory(cheap, linear).size_bits / 2
    assert dear == linear


@pytest.mark.parametrize("cued", [True, False])
def test_the_default_keeps_a_gate_only_where_it_pays(tmp_path, cued):
    rows = documents(3200, 0, cued)
    texts = [bytes((row if cued else row[1::2]).tolist()).decode() for row in rows]
    recipe = {"extends": "default", "network": {"use": "never"}, "experts": False}
    recipe["tables"] = {"phrase_prices": []}
    path = boundlm.train(iter(texts), tmp_path, recipe=recipe, steps=300)
    assert ("gate" in [rung.name for rung in boundlm.inspect(path).rungs]) == cued
    assert not cued or '"stage": "gate"' in (tmp_path / "training.jsonl").read_text()
