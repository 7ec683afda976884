"""`evaluate` and `compare`, against plain transformers and the formulas."""

import json
import math
import shutil

import numpy as np
import oracle
import pytest
import torch
from handmade import sentences, word_model
from sources import write_lines
from tiny_bases import (
    END_OF_TEXT,
    VOCABULARY,
    WORDS,
    save_with_tokenizer,
    tiny_model,
    word_documents,
)

import boundlm
from boundlm import InputError, VerificationError
from boundlm.cli import exit_code

TEXTS, DELTA = word_documents(200), 0.04
CAP = math.log2(VOCABULARY)


def favouring(words):
    """A model that has learned which words occur."""
    model = tiny_model("gpt_neox")
    with torch.no_grad():
        model.gpt_neox.final_layer_norm.bias[0] += 5
        head = model.get_output_embeddings().weight
        head[:, 0], head[:words, 0] = 0, 0.6
    return model


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folders = {words: tmp_path_factory.mktemp("model") for words in (0, 8)}
    return {words: save_with_tokenizer(favouring(words), home) for words, home in folders.items()}


def plain_bits(words, texts=TEXTS):
    """Each document's bits per token, by plain transformers."""
    model, found = favouring(words), []
    for text in texts:
        ids = torch.tensor([END_OF_TEXT, *map(WORDS.index, text.split()), END_OF_TEXT])
        with torch.no_grad():
            logits = model(ids[None, :-1]).logits[0, :, :VOCABULARY]
        found.append(-logits.log_softmax(1)[range(len(ids) - 1), ids[1:]].numpy() / math.log(2))
    return found


@pytest.fixture(scope="module")
def losses():
    return {words: np.array([bits.mean() for bits in plain_bits(words)]) for words in (0, 8)}


@pytest.fixture(scope="module")
def evaluated(models, tmp_path_factory):
    out = tmp_path_factory.mktemp("evaluated")
    return out, boundlm.evaluate(models[8], TEXTS, out, base=models[0], delta=DELTA)


def test_the_model_itself_is_compared_with_its_base_for_no_bits(evaluated, losses):
    certificate, lead = evaluated[1], losses[0].clip(max=CAP) - losses[8].clip(max=CAP)
    assert certificate.model.bits == 0
    assert "never saw" in certificate.assumptions[0]
    exact = float(oracle.lower_bound(CAP + lead, 0, DELTA / 2)) - CAP
    assert certificate.improvement.bound == pytest.approx(exact, abs=1e-5)
    assert 0 < exact < certificate.improvement.empirical == pytest.approx(lead.mean(), abs=1e-5)
    assert sum(certificate.shares.values()) == pytest.approx(DELTA)


def test_pooled_figures_are_those_of_plain_transformers(evaluated):
    bits, bounds = plain_bits(8), evaluated[1].bounds
    size_bytes = sum(map(len, TEXTS))
    inner = np.concatenate([row[:-1] for row in bits])
    assert bounds["bits_per_token"].pooled == pytest.approx(np.concatenate(bits).mean(), rel=1e-5)
    assert bounds["perplexity"].pooled_without_end == pytest.approx(2 ** inner.mean(), rel=1e-5)
    per_byte = inner.sum() / size_bytes
    assert bounds["bits_per_byte"].pooled_without_end == pytest.approx(per_byte, rel=1e-5)
    assert 0 <= bounds["perplexity"].bound - 2 ** bounds["bits_per_token"].bound < 1e-6


def test_an_evaluation_verifies_with_its_own_weights_only(evaluated, models, tmp_path):
    out, certificate = evaluated
    assert boundlm.verify(out, TEXTS) == certificate
    copy = shutil.copytree(models[8], tmp_path / "copy")
    assert boundlm.verify(out, TEXTS, model=str(copy)) == certificate
    for wrong in ({"model": str(models[0])}, {"base": models[8]}):
        with pytest.raises(VerificationError, match="not the weights"):
            boundlm.verify(out, TEXTS, **wrong)


def test_a_comparison_follows_the_formula_and_is_antisymmetric(models, losses, tmp_path):
    found = boundlm.compare(models[8], models[0], TEXTS, tmp_path, delta=DELTA)
    lead = losses[0].clip(max=CAP) - losses[8].clip(max=CAP)
    lower, upper, wins = (
        float(oracle.lower_bound(values, 0, DELTA / 4))
        for values in (CAP + lead, CAP - lead, losses[8] < losses[0])
    )
    assert found.difference.lower == pytest.approx(lower - CAP, abs=1e-5)
    assert found.difference.upper == pytest.approx(CAP - upper, abs=1e-5)
    assert found.wins["A"].lower == pytest.approx(wins, abs=1e-5)
    assert (found.verdict, found.wins_most, found.wins["B"].lower) == ("A", "A", 0)
    swapped = boundlm.compare(models[0], models[8], TEXTS, delta=DELTA)
    assert (swapped.verdict, swapped.difference.upper) == ("B", -found.difference.lower)
    assert boundlm.verify(tmp_path, TEXTS) == found
    stated = json.loads(found.to_json())
    stated["difference"]["lower"] += 0.01
    (tmp_path / "certificate.json").write_text(json.dumps(stated))
    with pytest.raises(VerificationError, match=r"difference\.lower"):
        boundlm.verify(tmp_path, TEXTS)


def test_a_model_against_itself_is_undecided(models, tmp_path, capsys):
    corpus, model = str(write_lines(tmp_path / "texts.jsonl", TEXTS[:20])), str(models[8])
    assert exit_code(["compare", model, model, corpus, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["verdict"] == "undecided"
    assert found["difference"]["lower"] < 0 == found["difference"]["empirical"]
    assert found["wins"]["A"] == found["wins"]["B"] == {"lower": 0, "empirical": 0}
    assert exit_code(["compare", model, model, corpus, "--require", "difference>=0"]) == 1
    assert "Undecided" in capsys.readouterr().out


def test_other_tokens_are_compared_in_bytes_and_a_model_file_brings_its_bits(
    models, losses, tmp_path
):
    (tmp_path / "model.blm").write_bytes(word_model().to_bytes())
    texts, cap = [*TEXTS[:-1], "w1  w2"], math.log2(257)
    found = boundlm.compare(models[8], tmp_path / "model.blm", texts, tmp_path / "out")
    own = np.load(tmp_path / "out/scores.npz")["rival_losses"]
    shares = np.array([(len(text.split()) + 1) / (len(text) + 1) for text in texts])
    np.testing.assert_allclose(own[:-1, 0], (losses[8] * shares)[:-1], rtol=1e-5)
    assert own[-1, 0] == np.inf, "its tokens do not spell the double space"
    assert own[0, 1] == pytest.approx(boundlm.load(tmp_path).bits_per_token(texts[0]))
    lead = np.diff(own.clip(max=cap))[:, 0]
    exact = float(oracle.lower_bound(cap + lead, word_model().size_bits, 0.05 / 4)) - cap
    assert (found.difference.unit, found.difference.lower) == (
        "bits_per_byte",
        pytest.approx(exact, abs=2e-6),
    )
    assert boundlm.verify(tmp_path / "out", iter(texts)) == found


def test_a_subsampled_comparison_verifies_on_fresh_draws(models, tmp_path):
    stated = boundlm.compare(models[8], models[0], TEXTS, tmp_path, samples=30)
    fresh = boundlm.verify(tmp_path, TEXTS, fresh=True, samples=600)
    assert (stated.scored, fresh.scored, fresh.fresh) == (30, 600, True)
    assert fresh.difference.lower > stated.difference.lower


def test_documents_that_the_model_has_seen_are_found_and_said(models, tmp_path):
    training = write_lines(tmp_path / "seen.jsonl", [*sentences(5), *TEXTS[:7]])
    found = boundlm.evaluate(models[8], TEXTS[:20], trained_on=str(training))
    assert any("7 of the 20 documents are also in" in line for line in found.assumptions)
    with pytest.raises(InputError, match="Every document"):
        boundlm.compare(models[8], models[0], TEXTS[:7], trained_on=str(training))
    named = write_lines(tmp_path / "train.jsonl", TEXTS[:5])
    assert "named like training data" in boundlm.evaluate(models[8], named).corpus.warnings[0]
