"""Networks and the mixture are probability distributions, however documents are batched."""

import math
from collections import Counter

import numpy as np
import pytest
import torch
from handmade import (
    all_documents,
    decoded,
    file_of,
    integers,
    network_section,
    random_phrases,
    rungs_of,
    score_rungs,
    scratch_spec,
    table_of,
    table_sections,
)

from boundlm import InputError
from boundlm.core.claims.charges import Charges
from boundlm.corpus.batches import Batch, Windows
from boundlm.corpus.tokenizer import ByteTokenizer
from boundlm.predictors.language_model import LanguageModel
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.softmax import ALLOWANCE_NATS
from boundlm.predictors.predictor import Text
from boundlm.training.network.adapted import Adapted

STYLES = ["gpt2", "rotary"]


def tiny_ladder(vocabulary, style):
    singles = {(0,): 3, (vocabulary - 1,): 8}
    longer = table_of(random_phrases(1, vocabulary, 20, 4) | singles, vocabulary)
    networks = [
        network_section(scratch_spec(style, context=3, stride=2, on_table=on_table), vocabulary)
        for on_table in (False, True)
    ]
    return rungs_of([*table_sections(table_of(singles, vocabulary), longer), *networks], vocabulary)


@pytest.mark.parametrize("vocabulary", [2, 257, 5000])
def test_uniform_models_score_log2_of_the_vocabulary(vocabulary):
    blank = encode_network(scratch_spec(form={"roles": ()}))
    rungs = rungs_of([*table_sections(table_of({}, vocabulary)), blank], vocabulary)
    batch = Batch.of([np.arange(9) % (vocabulary - 1)], vocabulary - 1)
    log2_probs, ranks = score_rungs(rungs, batch, vocabulary, ranked=True)
    assert (log2_probs[:, 0] == -math.log2(vocabulary)).all()
    allowance = math.log2(1 + 2**-30)  # A table's normaliser errs against it on purpose.
    np.testing.assert_allclose(log2_probs[:, 1] + allowance, -math.log2(vocabulary), rtol=1e-14)
    allowance = ALLOWANCE_NATS / math.log(2)
    np.testing.assert_allclose(log2_probs[:, 2] + allowance, -math.log2(vocabulary), rtol=1e-12)
    np.testing.assert_array_equal(ranks, batch.tokens)


@pytest.mark.parametrize("stride", [1, 4, 6])
@pytest.mark.parametrize("style", STYLES)
def test_windows_agree_with_scoring_token_by_token(style, stride):
    context = 6
    (rung,) = rungs_of([network_section(scratch_spec(style, stride=stride), 11)], 11)
    lengths = (1, context - 1, context, context + 1, 2 * context + 1)
    texts = [integers(length, length - 1, 4) + 4 for length in lengths]
    matrix, expected = rung.weight(rung.backbone.head), []
    for ids in texts:
        inputs = [10, *ids]
        for place, token in enumerate([*ids, 10]):
            start = next(s for s in range(0, place + 1, stride) if place < s + context)
            features = Adapted(rung.backbone, rung.changes).features(
                torch.tensor([inputs[start : place + 1]])
            )[0, -1]
            expected.append(float((matrix @ features).log_softmax(0)[token]))
    found, _ = rung.score(Text(Batch.of(texts, 10)), ranked=False)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("style", STYLES)
def test_short_documents_and_unfinished_ones_share_a_probability_of_one(style):
    longest, batch = 8, all_documents(3, 8)
    log2_probs, _ = score_rungs(tiny_ladder(3, style), batch, 3, ranked=False)
    whole = np.exp2(batch.per_document(log2_probs))
    before_end = whole / np.exp2(log2_probs[batch.starts + batch.lengths - 1])
    weights = [1 / 8, 1 / 8, 1 / 4, 1 / 4, 1 / 4]
    assert whole.sum(axis=0).max() <= 1
    assert (whole @ weights).sum() <= 1
    ended = batch.lengths <= longest
    totals = whole[ended].sum(axis=0) + before_end[~ended].sum(axis=0)
    np.testing.assert_allclose(totals, 1, atol=1e-5)


@pytest.mark.parametrize("style", STYLES)
def test_batches_of_one_and_of_eight_agree(style):
    rungs = tiny_ladder(5, style)
    texts = [integers(seed, length, 1) + 1 for seed, length in enumerate((7, 0, 7, 2, 19, 3, 7, 1))]
    together = score_rungs(rungs, Batch.of(texts, 4), 5, ranked=True)
    alone = [score_rungs(rungs, Batch.of([ids], 4), 5, ranked=True) for ids in texts]
    np.testing.assert_allclose(together[0], np.concatenate([one[0] for one in alone]), atol=1e-5)
    np.testing.assert_array_equal(together[1], np.concatenate([one[1] for one in alone]))


def test_a_stride_above_the_context_is_refused():
    with pytest.raises(InputError, match="stride"):
        Windows.over(all_documents(3, 2), context=4, stride=5)
    with pytest.raises(InputError, match="stride"):
        scratch_spec().changed(stride=7)


def test_scores_depend_on_neither_torchs_generator_nor_the_callers_precision():
    file = file_of([network_section(scratch_spec("gpt2"))])
    batch = Batch.of([np.arange(20)], 256)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        first, _ = score_rungs(decoded(file).rungs, batch, 257, ranked=False)
        with torch.autocast("cpu", torch.bfloat16):
            model = decoded(file)
            second, _ = score_rungs(model.rungs, batch, 257, ranked=False)
    np.testing.assert_array_equal(first, second)
    assert not any(layer.training for layer in model.rungs[-1].backbone.modules())


def test_a_loss_that_is_not_finite_is_an_error():
    section = network_section(scratch_spec(), 3, step_code=0, levels=(-(2**39), 0, 2**39))
    with pytest.raises(InputError, match="not finite"):
        score_rungs(rungs_of([section], 3), all_documents(3, 3), 3, ranked=False)


def test_generate_samples_the_mixture_and_updates_its_weights():
    """One rung says only "a" and the other only "b", so a sample never mixes the two."""
    favourites = [table_of({(letter,): 120, (256,): 120}, 257) for letter in b"ab"]
    weights = (2.0**-15, 1 / 4, 3 / 4 - 2.0**-15)
    mixture = Mixture(Charges(257, weights, (0, 0)), rungs_of(table_sections(*favourites), 257))
    model = LanguageModel(mixture, ByteTokenizer())
    draws = 600
    counts = Counter(model.generate(tokens=3, seed=seed) for seed in range(draws))
    assert all(len(set(text)) <= 1 for text in counts)
    for text, expected in {"": 1 / 2, "a": 1 / 16, "b": 3 / 16, "bb": 3 / 32}.items():
        probability = 2 ** (-model.bits_per_token(text) * (len(text) + 1))
        assert probability == pytest.approx(expected, rel=1e-3)
        assert abs(counts[text] - draws * expected) < 3.5 * math.sqrt(draws * expected)
    assert {model.generate("aa", seed=seed).strip("a") for seed in range(10)} == {""}
