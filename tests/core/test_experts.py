"""Experts: the model is a distribution, its loss decomposes exactly, and each must pay in full."""

import math
from dataclasses import replace

import numpy as np
import pytest
from handmade import all_documents
from markov_model import FEE_BITS, WEIGHTS, blurred, by_definition, mixture_of

from boundlm.core.claims.betting_sample import BettingSample
from boundlm.core.claims.charges import Charges, ExpertCharges
from boundlm.core.claims.gains import expert_gains, rung_gains
from boundlm.core.claims.lines import Asked, text_lines
from boundlm.core.claims.scores import Census, Scores
from boundlm.predictors.language_model import LanguageModel
from boundlm.predictors.predictor import Text
from boundlm.predictors.scoring import score_text

TABLES = blurred(np.random.default_rng(0).dirichlet([0.4, 0.4, 0.4, 1], 4))
MIXTURE, BATCH = mixture_of(TABLES), all_documents(4, 6)
DOCUMENTS = np.split(BATCH.tokens, BATCH.starts[1:])


def test_short_documents_and_unfinished_ones_have_a_probability_of_exactly_1():
    unfinished = BATCH.lengths == BATCH.lengths.max()
    marks = np.ones(len(BATCH.tokens), bool)
    marks[(BATCH.starts + BATCH.lengths - 1)[unfinished]] = False
    scores = score_text(MIXTURE, replace(BATCH, scored=marks), "document")
    assert np.exp2(-scores.losses * scores.lengths).sum() == pytest.approx(1, abs=1e-12)


@pytest.mark.parametrize("given", [0, 2])
def test_the_loss_is_the_trunks_plus_the_fee_less_the_gains(given):
    """Documents of one or two tokens are shorter than the number of experts."""
    places = np.arange(len(BATCH.tokens)) - np.repeat(BATCH.starts, BATCH.lengths)
    marks = (places >= given) | (BATCH.tokens == 3)
    scores = score_text(MIXTURE, replace(BATCH, scored=marks), "document")
    found = [
        by_definition(TABLES, *pair)
        for pair in zip(DOCUMENTS, np.split(marks, BATCH.starts[1:]), strict=True)
    ]
    losses = [-math.log2(x["together"] + x["top"]) / x["length"] for x in found]
    np.testing.assert_allclose(scores.losses, losses, atol=1e-12)
    used = np.array([len(x["experts"]) for x in found])
    own, rungs = expert_gains(MIXTURE.charges.experts, scores), rung_gains(MIXTURE.charges, scores)
    fees = (FEE_BITS * used - math.log2(WEIGHTS[0])) / scores.lengths
    np.testing.assert_allclose(2 + fees - own.sum(axis=(1, 2)) - rungs.sum(1), losses, atol=1e-12)
    assert own.min() >= 0 and rungs.min() >= 0
    assert (used <= np.minimum(3, scores.lengths)).all()
    assert not own[~scores.experts_used].any()


def test_the_experts_conditionals_multiply_to_their_product():
    together = BATCH.per_document(MIXTURE.score(Text(BATCH), ranked=False).flat_log2_probs[:, 3])
    expected = [by_definition(TABLES, ids)["together"] / sum(WEIGHTS[:3]) for ids in DOCUMENTS]
    np.testing.assert_allclose(np.exp2(together), expected, rtol=1e-10)


class Letters:
    size, end_of_text = 4, 3

    def encode(self, text):
        return np.array(["abc".index(letter) for letter in text], np.int64)

    def decode(self, ids):
        return "".join("abc"[index] for index in ids)


def test_generate_samples_the_certified_model():
    model = LanguageModel(MIXTURE, Letters())
    texts = [model.generate(tokens=3, seed=seed) for seed in range(600)]
    for text in ("", "a", "b", "c", "ab", "bb"):
        chance = 2 ** (-model.bits_per_token(text) * (len(text) + 1))
        assert abs(texts.count(text) - 600 * chance) < 4 * math.sqrt(600 * chance)


TOPICS, EXPERTS, LENGTH, SEEN = 4000, 8, 64, 1000
GUESS = math.log2(17)


def memorised(seed, share_of_the_table):
    """Each topic has a secret among 16, and a document repeats its topic's secret. The learner
    stores the secrets that it saw. Returns its bound, and its true risk."""
    topics = len(np.unique(np.random.default_rng(seed).integers(TOPICS, size=SEEN)))
    table_bits = TOPICS + 4 * topics
    own_bits = [[48 + round(table_bits * share)] for share in share_of_the_table]
    charges = Charges(
        17, (0.5, 0.5), [16], experts=ExpertCharges(1, 32, 1, [[1.0]] * EXPERTS, own_bits)
    )
    scores = Scores(
        lengths=np.full(SEEN, LENGTH),
        log2_probs=np.full((SEEN, 2), -LENGTH * GUESS),
        expert_log2_probs=np.tile([-LENGTH / EXPERTS * GUESS, 0], (SEEN, EXPERTS, 1)),
        experts_used=np.ones((SEEN, EXPERTS), bool),
    )
    sample = BettingSample(scores, Census(np.array([LENGTH]), np.array([SEEN])), "document", SEEN)
    loss = text_lines(Asked("document", "ladder", 0.05), charges).plain["bits_per_token"]
    known = topics / TOPICS
    return loss.decompose(sample).bound, known * EXPERTS / LENGTH + (1 - known) * GUESS


@pytest.mark.parametrize(
    ("share_of_the_table", "violations"),
    [([1] * 8, 0), ([1] + [0] * 7, 100), ([1 / 8] * 8, 100)],
    ids=["every expert pays", "only one pays", "each pays an eighth"],
)
def test_an_expert_must_pay_for_every_bit_that_it_uses(share_of_the_table, violations):
    runs = [memorised(seed, share_of_the_table) for seed in range(100)]
    assert sum(bound < risk for bound, risk in runs) == violations
