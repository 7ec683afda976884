"""Fitting memory: true slopes, and no number that does not pay."""

import numpy as np
import pytest

from boundlm.corpus.batches import Batch
from boundlm.predictors.cache.interpolation import COLUMNS, Memory
from boundlm.predictors.cache.model import WithMemory
from boundlm.predictors.cache.zipf import Zipf
from boundlm.predictors.predictor import Text
from boundlm.training.cache.fit import fit_memory
from boundlm.training.cache.sample import CacheSample

SIZE = 600
BLANK, BASE = Memory.blank(SIZE), Zipf(SIZE)


def text_of(documents):
    return Text(Batch.of([np.array(ids) for ids in documents], SIZE - 1))


def topical(seed, documents=40):
    """Each document draws most tokens from 30 of its own, whatever precedes them."""
    random = np.random.default_rng(seed)
    topics = random.integers(SIZE - 1, size=(documents, 30))
    return text_of(random.choice([*topic] * 9 + [*range(99)], 250) for topic in topics)


def loss_of(memory, text):
    return -WithMemory(BASE, memory).score(text, False)[0].mean()


def test_slopes_are_those_of_the_loss():
    text, random = topical(0, documents=4), np.random.default_rng(0)
    sample = CacheSample.draw(BASE, text, np.ones(len(text.batch.tokens)), SIZE, 10**6)
    assert sample.loss(np.array(BLANK.linear, float)) == pytest.approx(loss_of(BLANK, text))
    linear = random.normal(0, 8, len(BLANK.linear))
    linear[1 :: len(COLUMNS)] = 20
    gradient, _ = sample.slopes(linear)
    moves = np.eye(len(linear)) / 100
    expected = [50 * (sample.loss(linear + x) - sample.loss(linear - x)) for x in moves]
    np.testing.assert_allclose(gradient, expected, atol=1e-7, rtol=1e-3)


def test_a_lower_price_buys_more_numbers_and_a_lower_loss_on_fresh_documents():
    text, fresh = topical(1), topical(2)
    sample = CacheSample.draw(BASE, text, np.ones(len(text.batch.tokens)), SIZE, 10**6)
    dear, fair, cheap = (fit_memory(sample, x, BLANK) for x in (1, 3e-3, 1e-4))
    assert dear == BLANK
    assert 0 < np.count_nonzero(fair.numbers) < np.count_nonzero(cheap.numbers)
    assert loss_of(cheap, fresh) < loss_of(fair, fresh) < loss_of(BLANK, fresh) - 0.05
    assert fit_memory(sample, 3e-3, cheap) == cheap
