from dataclasses import replace

import numpy as np
import pytest

from boundlm.corpus.reading import Reading
from boundlm.corpus.store import RESTART
from boundlm.ingest.prepare import open_corpus
from boundlm.training.network.cross_entropy import Shortlist
from boundlm.training.sampling import TrainingData


@pytest.mark.parametrize("per_token", [False, True])
def test_batches_weigh_tokens_as_the_bound_does(per_token):
    # A third of the documents, but nine tenths of the tokens, are b's.
    corpus = open_corpus(iter(["a", "b" * 35, "a"] * 50), None, Reading(duplicates="keep"))
    data = TrainingData(corpus, np.arange(150), per_token, seed=0)
    shares = []
    for step in range(400):
        pieces = data.pieces(step, data.chosen(step, 20), context=8)
        shares.append(pieces.weights @ (pieces.tokens == ord("b")) / 20)
    assert np.mean(shares) == pytest.approx(35 / 40 if per_token else 35 / 36 / 3, abs=0.02)


@pytest.mark.parametrize("per_token", [False, True])
def test_given_tokens_have_no_weight(per_token):
    rows = [{"q": "x" * 20, "a": "a"}, {"q": "x", "a": "b" * 7}] * 50
    corpus = open_corpus(rows, None, Reading(prompt="q", text=("a",), duplicates="keep"))
    data, totals = TrainingData(corpus, np.arange(100), per_token, seed=0), np.zeros(257)
    for step in range(400):
        pieces = data.pieces(step, data.chosen(step, 20), context=8)
        totals += np.bincount(pieces.tokens, pieces.weights, 257) / (400 * 20)
    assert data.units == (500 if per_token else 100)
    assert totals[ord("x")] == totals[ord("\n")] == 0
    expected = (1 / 10, 7 / 10) if per_token else (1 / 4, 7 / 16)
    np.testing.assert_allclose(totals[list(b"ab")], expected, atol=0.02)


def test_held_out_documents_are_never_trained_on():
    certified, held_out = np.arange(10, 100), range(10)
    corpus = open_corpus(
        iter("x" if i in held_out else "ab" for i in range(100)), None, Reading(duplicates="keep")
    )
    data = TrainingData(corpus, certified, per_token=False, seed=0)
    assert ord("x") not in data.sample(10_000, purpose=0).tokens
    for step in range(16):
        assert ord("x") not in data.pieces(step, data.chosen(step, 50), context=8).tokens


def test_a_shortlist_estimates_the_normaliser_without_bias():
    corpus = open_corpus(iter(["abcabca", "the cat"] * 20), None, Reading(duplicates="keep"))
    shortlist = Shortlist(TrainingData(corpus, np.arange(40), False, seed=0), 24)
    random = np.random.default_rng(0)
    terms, totals = random.random(257), []
    for _ in range(3000):
        tokens, corrections = shortlist.draw(np.array([3, 200, 3]), random)
        assert len(tokens) == 24 and corrections[np.isin(tokens, [3, 200])].tolist() == [0, 0]
        totals.append(terms[tokens] @ np.exp(corrections))
    assert np.mean(totals) == pytest.approx(terms.sum(), abs=3 * np.std(totals) / np.sqrt(3000))


def test_no_window_reaches_back_past_a_restart():
    corpus = open_corpus(
        [{"q": "q", "a": "abcdefgh"}], None, Reading(prompt="q", text=("a",), duplicates="keep")
    )
    marks = np.array(corpus.marks)
    marks[[0, 5]] = RESTART
    data = TrainingData(replace(corpus, marks=marks), np.arange(1), False, seed=0)
    pieces = data.pieces(0, np.zeros(400, np.int64), context=100)
    windows = set(zip(pieces.offsets, pieces.lengths, pieces.openers, strict=True))
    assert windows == {(1, 5, ord("q")), (6, 5, ord("d"))}
    assert pieces.weights.sum() / 400 == pytest.approx(1, abs=0.05)
