"""`compress` keeps a model, meets its bits, and forecasts what a certificate then finds."""

import json
import math

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_bases import (
    CONTEXT,
    PLAIN_FAMILIES,
    VOCABULARY,
    save_with_tokenizer,
    tiny_base,
    tiny_model,
    word_documents,
)

import boundlm
from boundlm import InputError
from boundlm.cli import exit_code
from boundlm.legacy.model_files import read_model, read_rungs
from boundlm.predictors.network.specs import base_spec


@pytest.fixture
def out(tmp_path):
    return tmp_path / "model.blm"


@pytest.mark.parametrize("family", PLAIN_FAMILIES)
def test_a_checkpoint_round_trips(family, base, out, disagreement):
    model, result = tiny_model(family), boundlm.compress(base(family), out, bits=12)
    assert disagreement(out, model) < 0.02
    assert result.weights == sum(weight.numel() for weight in model.parameters())
    contents = boundlm.inspect(out)
    assert (contents.bits, contents.base) == (result.bits, None)


@pytest.mark.parametrize("bits", [1, 2.5, 4, 8])
@pytest.mark.parametrize("vocabulary", [VOCABULARY, 20_000], ids=["adaptive coder", "lanes"])
def test_the_bits_are_met(bits, vocabulary, tmp_path, out):
    result = boundlm.compress(tiny_base(tmp_path, vocab_size=vocabulary), out, bits=bits)
    assert result.bits_per_weight == pytest.approx(bits, rel=0.03)
    assert 0 < 8 * out.stat().st_size - result.bits < 8 * 512


def test_a_byte_model_needs_no_tokenizer(tmp_path, out):
    tiny_model(vocab_size=257).save_pretrained(tmp_path / "bytes")
    boundlm.compress(tmp_path / "bytes", out)
    assert boundlm.inspect(out).tokenizer == "bytes"


def test_another_model_needs_its_tokenizer_named(base, tmp_path, out):
    tiny_model().save_pretrained(tmp_path / "bare")
    with pytest.raises(InputError, match="--tokenizer"):
        boundlm.compress(tmp_path / "bare", out)
    with pytest.raises(InputError, match="257 tokens, more than"):
        boundlm.compress(tmp_path / "bare", out, tokenizer="bytes")
    boundlm.compress(tmp_path / "bare", out, tokenizer=base())
    assert boundlm.inspect(out).vocabulary == VOCABULARY


def test_what_a_file_cannot_hold_is_refused(base, tmp_path, out):
    with pytest.raises(InputError, match="cannot be stored whole"):
        boundlm.compress(base("granite"), out)
    layers = ["sliding_attention", "full_attention"]
    odd = tiny_base(
        tmp_path, "qwen2", use_sliding_window=True, sliding_window=4, layer_types=layers
    )
    with pytest.raises(InputError, match="cannot hold"):
        boundlm.compress(odd, out)
    assert not out.exists()


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "gemma2"])
def test_full_weights_pay_only_for_what_changed(family, base, tmp_path, out, disagreement):
    model = tiny_model(family)
    changed = [model.get_input_embeddings().weight, list(model.base_model.parameters())[-1]]
    with torch.no_grad():
        for weight in changed:
            weight += 0.1 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(1))
    tuned = save_with_tokenizer(model, tmp_path / "tuned")
    result = boundlm.compress(tuned, out, base=base(family), bits=12)
    assert disagreement(out, model) < 0.01
    assert disagreement(out, tiny_model(family)) > 0.1
    assert result.weights == sum(weight.numel() for weight in changed)
    assert result.bits_per_weight == pytest.approx(12, rel=0.03)


def test_half_precision_is_not_mistaken_for_tuning(base, tmp_path, out):
    halved = save_with_tokenizer(tiny_model().bfloat16(), tmp_path / "halved")
    with pytest.raises(InputError, match="does not differ from its base"):
        boundlm.compress(halved, out, base=base())


@pytest.mark.parametrize("settings", [{"n_layer": 1}, {"activation_function": "relu"}])
def test_a_fine_tune_of_another_architecture_is_refused(settings, base, tmp_path, out):
    with pytest.raises(InputError, match="shapes or configuration"):
        boundlm.compress(tiny_base(tmp_path, **settings), out, base=base())


def test_the_forecast_for_a_perfect_model_follows_from_the_inequality(base, out):
    result = boundlm.compress(base(), out)
    perfect, *others = result.needs
    # With a constant gain g, the bound certifies g exp(-C ln 2 / m), which must repay 2 bits.
    gain = math.log2(1 + 3 * VOCABULARY)
    expected = result.bits * math.log(2) / math.log(gain / 2)
    assert (perfect.loss, perfect.tokens) == (0, pytest.approx(expected, rel=0.01))
    assert perfect.tokens < others[0].tokens < others[1].tokens


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A checkpoint whose last bias has learned which words the documents use."""
    model = tiny_model(tie_word_embeddings=False)
    shares = torch.full((VOCABULARY,), -8.0).index_fill(0, torch.tensor([*range(8), 63]), 0)
    with torch.no_grad():
        model.transformer.ln_f.weight.mul_(0.1)
        model.transformer.ln_f.bias.zero_()[0] = 8
        model.lm_head.weight[:, 0] = shares / 8
    return save_with_tokenizer(model, tmp_path_factory.mktemp("trained"))


def test_the_measured_forecast_is_where_the_bound_stops_being_vacuous(trained, out):
    documents = word_documents(6000)
    (need,) = boundlm.compress(trained, out, bits=2, corpus=documents).needs
    tokens = np.cumsum([len(document.split()) + 1 for document in documents])
    for share, vacuous in [(0.9, True), (1.1, False)]:
        some = documents[: np.searchsorted(tokens, share * need.tokens)]
        certificate = boundlm.certify(out, some, unit="token", samples="all")
        assert certificate.bounds["bits_per_token"].vacuous == vacuous


def test_a_difference_too_large_for_the_corpus_points_to_run(trained, tmp_path, out):
    base = tiny_base(tmp_path / "base", tie_word_embeddings=False)
    few = boundlm.compress(trained, out, base=base, corpus=word_documents(3))
    text = " ".join(str(few).split())
    assert "too large for it to pay for" in text
    assert "run CORPUS --base" in text
    documents = word_documents(2 * few.needs[0].documents)
    many = boundlm.compress(trained, out, base=base, corpus=documents, force=True)
    assert "should be enough." in str(many)
    assert boundlm.certify(out, documents).improvement.bound > 0


def test_a_fine_tune_that_is_worse_than_its_base_is_not_called_too_large(trained, tmp_path, out):
    worse = tiny_base(tmp_path / "worse", tie_word_embeddings=False)
    result = boundlm.compress(worse, out, base=trained, corpus=word_documents(3))
    assert result.needs[0].improvement < 0
    assert "no better than its base" in " ".join(str(result).split())


def test_the_command_prints_json_and_keeps_an_existing_file(base, out, capsys):
    command = ["compress", str(base()), "--out", str(out)]
    assert exit_code([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["sha256"] == boundlm.inspect(out).sha256
    before = out.read_bytes()
    assert exit_code([*command, "--bits", "2"]) == 2
    assert "--force" in capsys.readouterr().err
    assert exit_code([*command, "--force"]) == 0
    assert "non-vacuous" in capsys.readouterr().out
    assert out.read_bytes() == before
    assert exit_code([*command, "--force", "--bits", "0"]) == 2


@pytest.mark.parametrize("family", ["gpt2", "gpt_neox"])
def test_a_compiled_models_keys_change_nothing(family, base, tmp_path, out):
    path = tiny_base(tmp_path / "compiled", family) / "model.safetensors"
    tensors = {f"_orig_mod.{key}": tensor.clone() for key, tensor in load_file(path).items()}
    path.unlink()
    save_file(tensors, path, {"format": "pt"})
    compiled = boundlm.inspect(boundlm.compress(path.parent, out).path)
    plain = boundlm.inspect(
        boundlm.compress(base(family), out, tokenizer=path.parent, force=True).path
    )
    assert compiled.sha256 == plain.sha256


def test_a_trainers_folder_gives_its_last_checkpoint(base, tmp_path, out, capsys, disagreement):
    for step in (9, 10):
        folder = tiny_base(tmp_path / f"checkpoint-{step}", seed=step)
        (folder / "tokenizer.json").replace(tmp_path / "tokenizer.json")
        (folder / "trainer_state.json").write_text("{}")
        (folder / "optimizer.pt").write_text("never read")
    boundlm.compress(tmp_path, out, bits=12)
    assert "checkpoint-10" in capsys.readouterr().err
    assert disagreement(out, tiny_model(seed=10)) < 0.02


def test_a_short_context_never_handicaps_the_base(trained, tmp_path, out):
    base = tiny_base(tmp_path / "base", tie_word_embeddings=False)
    boundlm.compress(trained, out, base=base, context=4)
    lower, top = read_rungs(read_model(out)).rungs
    assert (lower.spec, top.spec.context) == (base_spec(CONTEXT), 4)
