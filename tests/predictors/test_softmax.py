"""Log-probabilities and ranks from logits, against float64 and a sort."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from handmade import integers, network_section, rungs_of, scratch_spec
from numba import njit

from boundlm.corpus.batches import Batch
from boundlm.predictors.network import softmax
from boundlm.predictors.network.body import Body
from boundlm.predictors.network.softmax import ALLOWANCE_NATS, exp_below_zero
from boundlm.predictors.predictor import Text


@njit
def worst_shortfall(values):
    worst = 0.0
    for x in values:
        worst = max(worst, x - np.log(np.float64(exp_below_zero(x))))
    return worst


def test_the_allowance_covers_the_exponentials_error():
    zero, least = np.array([-0.0, -np.inf], np.float32).view(np.uint32)
    values = np.append(np.arange(zero, least, 199, np.uint32), least).view(np.float32)
    assert 0 < worst_shortfall(values) < ALLOWANCE_NATS / 2


@pytest.mark.parametrize("vocabulary", [2, 101, 5000])
@pytest.mark.parametrize("score", [softmax.score_logits, softmax._on_gpu])
def test_ties_go_to_the_lower_id(score, vocabulary):
    logits = torch.from_numpy(integers(0, 40 * vocabulary, 4)).float().view(40, -1)
    rows = np.repeat(np.arange(1, 40, 2), 3)
    tokens = np.append(integers(1, 58, 5000) % vocabulary, [0, vocabulary - 1])
    order = np.argsort(-logits.numpy()[rows], axis=1, kind="stable")
    log_probs, ranks = score(logits, rows, tokens, np.full(60, np.nan))
    np.testing.assert_array_equal(ranks, (order == tokens[:, None]).argmax(axis=1))
    gaps = logits.double().log_softmax(1).numpy()[rows, tokens] - log_probs
    assert 0 < gaps.min() <= gaps.max() < 2 * ALLOWANCE_NATS
    _, raised = score(logits, rows, tokens, log_probs + 1.5)
    expected = (logits[rows] > logits[rows, tokens, None] + 1.5).sum(1)
    np.testing.assert_array_equal(raised, expected)


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf])
@pytest.mark.parametrize("score", [softmax.score_logits, softmax._on_gpu])
def test_a_logit_that_is_not_finite_spoils_its_row(score, value):
    logits, rows = torch.zeros(40, 40).fill_diagonal_(value), np.arange(40)
    assert np.isnan(score(logits, rows, rows[::-1].copy(), np.full(40, np.nan))[0]).all()


def test_all_questions_about_a_text_share_one_reading_and_agree(monkeypatch):
    (network,) = rungs_of([network_section(scratch_spec(), 11)], 11)
    batch = Batch.of([integers(seed, 9 * seed, 4) + 4 for seed in range(4)], 10)
    whole, ranks = network.score(Text(batch), ranked=True)
    scored = integers(5, len(whole), 1) > 0
    reads, read = [], Body.read
    monkeypatch.setattr(Body, "read", lambda *given: reads.append(1) or read(*given))
    text, places = Text(replace(batch, scored=scored)), np.flatnonzero(scored)
    np.testing.assert_array_equal(network.score(text, ranked=False)[0], whole * scored)
    reads.clear()
    table = network.log_probs_of(text, places.repeat(11), np.tile(np.arange(11), len(places)))
    table, tokens = table.reshape(-1, 11), batch.tokens[places]
    np.testing.assert_array_equal(table[np.arange(len(places)), tokens], whole[places])
    counts = network.count_ahead(text, places, whole[places], tokens)
    np.testing.assert_array_equal(counts, ranks[places])
    logits = torch.from_numpy(network.logits(text, places[::-1]))
    np.testing.assert_allclose(logits.log_softmax(1), table[::-1], atol=1e-5)
    assert not reads
