"""A learner that memorises noise: honest bounds hold, and break once its bits go uncharged."""

import math

import numpy as np
import pytest

from boundlm.bounds import hoeffding_bound, mean_lower_bound
from boundlm.bounds.betting import Evidence, soften

TRIALS, DELTA = 20, 0.05


def memorised_hits(seed, questions, units):
    """Answers are fair coins, so every model's true hit rate is 1/2. This one stores, in one bit
    per question, the answer that it saw most often."""
    random = np.random.default_rng(seed)
    asked, answers = random.integers(questions, size=units), random.integers(2, size=units)
    votes = np.bincount(asked, 2 * answers - 1, questions)
    return ((votes > 0)[asked] == answers).astype(float), random


@pytest.mark.parametrize("draws", [None, 400])
@pytest.mark.parametrize("inequality", ["betting", "hoeffding"])
def test_documents(inequality, draws):
    questions, units = 800, 1600
    violations = {questions: 0, 1: 0}
    for seed in range(TRIALS):
        hits, random = memorised_hits(seed, questions, units)
        scored = hits if draws is None else random.choice(hits, draws)
        for bits in violations:
            if inequality == "betting":
                rate = mean_lower_bound(scored, bits, DELTA, population=draws and units)
            else:
                rate = 1 - hoeffding_bound(1 - scored.mean(), 1, bits, units, draws, DELTA)
            violations[bits] += rate > 0.5
    assert violations[questions] == 0
    assert violations[1] > TRIALS / 2


def test_luck_alone_breaks_the_bound_at_most_delta_of_the_time():
    random = np.random.default_rng(0)
    samples = random.exponential(size=(400, 60)) * (random.random((400, 60)) < 0.5)
    assert np.mean([mean_lower_bound(sample, delta=0.2) > 0.5 for sample in samples]) <= 0.2
    assert np.mean(samples.mean(axis=1) > 0.5) > 0.2


def test_token_blocks_must_be_softened_before_they_are_averaged():
    """On noise over 256 tokens, the learner spells out the first token of each block of 32."""
    vocabulary, blocks, length = 256, 20_000, 32
    bits, truth = blocks * math.log2(vocabulary), 1 / vocabulary
    random = np.random.default_rng(0)
    hits = random.integers(vocabulary, size=(blocks, length)) == 0
    hits[:, 0] = True
    drawn = hits[random.integers(blocks, size=2000)]

    def certified(softened, charged):
        return Evidence.of_draws(softened, blocks * length, DELTA).lower_bound(charged)

    softened_first = soften(drawn).mean(axis=1)
    assert certified(softened_first, bits) <= truth
    assert certified(softened_first, 0) > truth
    assert certified(soften(drawn.mean(axis=1)), bits) > 3 * truth
