"""The recipe `transformer`, and the copying network that it trains."""

import math

import numpy as np
import pytest
import second_copying
import second_decoder
from handmade import CPU, integers, network_section, rungs_of, scratch_spec

import boundlm
from boundlm.codec.message import Given
from boundlm.corpus.batches import Batch
from boundlm.predictors.builder import Builder
from boundlm.predictors.cache.zipf import Zipf
from boundlm.predictors.network import transformer
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.predictor import Text
from boundlm.training.network.loop import Trainer


def copying(**fields):
    return scratch_spec("copying", **{"width": 16, "context": 12, "stride": 5, **fields})


def test_the_start_copies_and_so_beats_zipfs_law():
    size, spec = 5000, copying(width=64, context=256, stride=128, form={"roles": ()})
    section, phrase = encode_network(spec), integers(0, 40, 2000) + 2500
    text = Text(Batch.of([np.tile(phrase, 2)], size - 1))
    log_probs, ranks = rungs_of([section], size)[0].score(text, ranked=True)
    gains = (log_probs - Zipf(size, 16).score(text, ranked=False)[0]) / math.log(2)
    assert section.size_bits <= 100 and gains[:40].mean() > -3
    assert gains[42:80].mean() > 9 and (ranks[42:80] == 0).mean() > 0.9


@pytest.mark.parametrize("form", [{}, {"structure": "lora", "rank": 2}])
def test_a_second_decoder_agrees_on_rungs_that_add_up(form, monkeypatch):
    size, specs = 4100, [copying(form={"roles": ("vector", "head")}), copying(form=form)]
    sections = [network_section(x, size, step_code=104) for x in (*specs, copying(seed=1))]
    alphabet = Builder(Given(vocabulary=size), CPU).alphabet
    monkeypatch.setattr(
        second_decoder, "sites_of", lambda *x: [y[:2] for y in second_copying.sites_of(*x)]
    )
    ids, below = [4097, 65, 32, 4095, 97, 4097, 65, 32, 4095, 48, 65, 32, 97, 4097, 65], None
    for section, rung in zip(sections, rungs_of(sections, size), strict=True):
        coder = second_decoder.Decisions(section.coded)
        assert coder.natural() == 2
        net = second_decoder.read_network(coder, None, size, 0)
        assert net["copying"]
        like = below if below and below.net["seed"] == net["seed"] else None
        below = second_copying.Copying(net, alphabet.shape_of[alphabet.symbol_of], like)
        expected = [below.logits([size - 1, *ids[:end]]) for end in range(len(ids) + 1)]
        found = rung.logits(Text(Batch.of([ids], size - 1)), np.arange(len(ids) + 1))
        np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize("size", [2, 257, 50257])
def test_the_limits_count_all_its_weights(size):
    shape = copying().architecture
    weights = sum(math.prod(x.shape) for x in transformer.scratch_sites(shape, size, 12))
    assert weights <= shape.weights(size, 12) < 2 * weights


def echoes(count):
    words = np.random.default_rng(0).choice(list("aeioubdklmnrst"), (count, 7))
    return [" ".join(["".join(word)] * 3) for word in words]


TINY = {
    "extends": "transformer",
    "minutes": 100,
    "draws_per_minute": 3,
    "network": {"architecture": {"width": 32}, "context": 32},
    "training": {"epochs": 0.5, "batch_tokens": 256},
}


def test_the_recipe_trains_rungs_at_falling_prices_and_verifies(tmp_path, monkeypatch):
    prices, run, texts = [], Trainer.run, echoes(2000)
    monkeypatch.setattr(Trainer, "run", lambda *x: prices.append(x[0].settings.price) or run(*x))
    found = boundlm.run(texts, tmp_path, recipe=TINY)
    assert prices == [9, 4.5, 1.5] and len(found.model.rungs) > 2
    assert {rung.name for rung in found.model.rungs} == {"uniform", "network"}
    # No model that cannot copy gets under 21 letters of 14 in 24 bytes.
    assert boundlm.verify(tmp_path, texts).bounds["bits_per_token"].empirical < 3.3


@pytest.mark.parametrize("claim", [{"unit": "token"}, {"inequality": "hoeffding"}])
def test_the_recipe_serves_other_claims(tmp_path, claim):
    found = boundlm.run(echoes(2000), tmp_path, recipe=TINY, steps=30, **claim)
    assert found.bounds["bits_per_token"].empirical < 6
