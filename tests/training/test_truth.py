"""No recipe may certify less than a source's entropy."""

import numpy as np
import pytest
from sources import markov

import boundlm
from boundlm.corpus.checking import counted
from boundlm.corpus.store import Corpus, CorpusInfo

RECIPES = ["default", "sublora", "lora", "subspace", "original"]
NOISE_BYTES = 23
# Every document has the same length, so its end is free and each byte costs 8 bits.
NOISE_ENTROPY = 8 * NOISE_BYTES / (NOISE_BYTES + 1)


def noise(count):
    """Uniform bytes are not text, so they go straight into a store."""
    rows = np.random.default_rng(count).integers(256, size=(count, NOISE_BYTES + 1), dtype="u2")
    rows[:, -1] = 256
    offsets = np.arange(count + 1) * (NOISE_BYTES + 1)
    info = CorpusInfo(
        sha256="",
        documents=count,
        tokens=rows.size,
        vocabulary=257,
        end_of_text=256,
        tokenizer="bytes",
        tokenizer_sha256="",
    )
    info = info.changed(**counted(Corpus(rows.ravel(), offsets, None, info)))
    return Corpus(rows.ravel(), offsets, None, info)


def small(recipe):
    return {"extends": recipe, "training": {"batch_tokens": 288}}


@pytest.mark.parametrize("documents", [12, 5000])
@pytest.mark.parametrize("recipe", RECIPES)
def test_noise_is_never_certified_below_its_entropy(tmp_path, recipe, documents):
    corpus = noise(documents)
    steps = 60 if documents == 12 else 15
    found = boundlm.run(corpus, tmp_path, recipe=small(recipe), steps=steps, samples=500, holdout=0)
    others = [
        boundlm.certify(tmp_path, corpus, samples=200, inequality="hoeffding"),
        boundlm.certify(tmp_path, corpus, samples=200, unit="token"),
    ]
    for certificate in [found, *others]:
        assert certificate.bounds["bits_per_token"].bound >= NOISE_ENTROPY
        best_hit_rate = (NOISE_BYTES / 256 + 1) / (NOISE_BYTES + 1)
        assert certificate.bounds["top1_error"].bound >= 1 - best_hit_rate
    if (recipe, documents) == ("original", 12):
        # The test has teeth: this model has memorised, and only its bits keep the bound true.
        assert found.model.rungs[-1].loss < NOISE_ENTROPY / 2
        assert found.bounds["bits_per_token"].vacuous


@pytest.mark.parametrize("recipe", ["default", "sublora"])
def test_the_bound_lies_above_the_loss_on_fresh_markov_documents(tmp_path, recipe):
    texts, _ = markov(6000, seed=0)
    fresh, entropies = markov(3000, seed=1)
    found = boundlm.run(
        iter(texts), tmp_path, recipe=small(recipe), steps=40, samples=2000, duplicates="keep"
    )
    measured = boundlm.certify(tmp_path, iter(fresh), samples="all", duplicates="keep")
    loss = measured.bounds["bits_per_token"].empirical
    # A mean over documents favours short ones, so the best model is the source tilted by 1 / L.
    lengths = np.array([len(text) + 1 for text in fresh])
    least = np.mean(entropies + np.log2(lengths * np.mean(1 / lengths)) / lengths)
    assert least < loss < found.bounds["bits_per_token"].bound < 3
    assert measured.bounds["top1_error"].empirical < found.bounds["top1_error"].bound
    if recipe == "default":
        assert found.bounds["bits_per_token"].bound < entropies.mean() + 0.4
