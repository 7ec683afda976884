"""An export, loaded by peft or transformers, is the file's top rung."""

import json
import shutil

import pytest
import torch
from peft import PeftModel
from tiny_bases import (
    PLAIN_FAMILIES,
    RESCALING_FAMILIES,
    VOCABULARY,
    tiny_base,
    tiny_model,
    word_documents,
)
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import boundlm
from boundlm import InputError
from boundlm.cli import exit_code
from boundlm.codec.container import ModelFile
from boundlm.codec.writing import default_halvings
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.legacy.model_files import read_model
from boundlm.predictors.cache.model import Memory
from boundlm.predictors.network.specs import ROLES, Architecture
from boundlm.training.cache.fit import encode_memory

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

BODY = ("query", "key", "value", "attention", "mlp")
GPT2 = Architecture(style="gpt2", layers=2, width=16, heads=2)


def lora(*roles, **settings):
    return {"structure": "lora", "rank": 2, "roles": roles, **settings}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "exported"


@pytest.mark.parametrize(
    ("family", "form"),
    [
        *((family, lora(*BODY, dimension=200)) for family in PLAIN_FAMILIES + RESCALING_FAMILIES),
        ("llama", lora("embedding", "head")),
        ("gpt2", lora("embedding", "query")),
        ("qwen2", lora(*ROLES)),
    ],
)
def test_an_adapter_gives_the_same_logits(family, form, base, random_file, out, disagreement):
    path = random_file(base(family), form)
    result = boundlm.export(path, out)
    assert (result.format, result.base) == ("peft", str(base(family)))
    model = PeftModel.from_pretrained(tiny_model(family), out)
    assert disagreement(path, model) < 1e-4
    assert disagreement(path, model.merge_and_unload()) < 1e-4
    assert disagreement(path, tiny_model(family)) > 0.01


def test_merging_a_tied_head_leaves_the_embedding_alone(base, random_file, out, disagreement):
    path = random_file(base(), lora("query", "head"))
    boundlm.export(path, out)
    merged = PeftModel.from_pretrained(tiny_model(), out).merge_and_unload()
    assert torch.equal(merged.transformer.wte.weight, tiny_model().transformer.wte.weight)
    merged.save_pretrained(out.with_name("merged"))
    assert disagreement(path, AutoModelForCausalLM.from_pretrained(out.with_name("merged"))) < 1e-4


@pytest.mark.parametrize(
    ("family", "form"),
    [
        ("gpt2", lora("head")),
        ("gpt2", {"structure": "kronecker", "roles": BODY}),
        ("gemma2", {"roles": ROLES[:-2]}),
    ],
)
def test_what_is_not_an_adapter_is_merged(family, form, base, random_file, out, disagreement):
    path = random_file(base(family), form)
    assert boundlm.export(path, out).format == "transformers"
    assert disagreement(path, AutoModelForCausalLM.from_pretrained(out)) < 1e-4


@pytest.mark.parametrize("form", [lora("query", "value", "head"), {"roles": (*BODY, "vector")}])
def test_a_gpt2_from_scratch_loads_in_transformers(form, random_file, out, disagreement):
    path = random_file(None, form, architecture=GPT2)
    boundlm.export(path, out)
    model = AutoModelForCausalLM.from_pretrained(out)
    assert disagreement(path, model) < 1e-4
    assert model.config.tie_word_embeddings == ("head" not in form["roles"])
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert tokenizer("né")["input_ids"] == list("né".encode())
    assert tokenizer.eos_token_id == model.generation_config.eos_token_id == 256


@pytest.mark.parametrize("family", PLAIN_FAMILIES)
def test_a_compressed_checkpoint_loads_in_transformers(family, base, out, disagreement):
    boundlm.compress(base(family), path := out.with_name("model.blm"))
    boundlm.export(path, out)
    pin = read_model(path).given.tokenizer_sha256
    assert load_tokenizer(str(out), sha256=pin).sha256 == pin
    assert PreTrainedTokenizerFast.from_pretrained(out)("w3 w41")["input_ids"] == [3, 41]
    assert disagreement(path, AutoModelForCausalLM.from_pretrained(out)) < 1e-4


@pytest.mark.parametrize(
    ("network", "reason"),
    [
        ({"use": "never"}, "a table of n-grams"),
        ({"architecture": GPT2, "on_table": True}, "corrects a table's logits"),
        ({"architecture": GPT2.changed(style="rotary"), "on_table": False}, "rotary network"),
    ],
)
def test_other_models_are_refused_with_a_recipe(network, reason, tmp_path, out):
    recipe = {"network": network, "parameterisation": {"roles": ["head"]}}
    path = boundlm.train(word_documents(20), tmp_path / "run", recipe=recipe, steps=0)
    with pytest.raises(InputError, match=f"{reason}.*--recipe sublora"):
        boundlm.export(path, out)
    assert not out.exists()


def test_the_recipe_that_the_refusal_names_can_be_exported(tmp_path, out, disagreement):
    path = boundlm.train(word_documents(20), tmp_path / "run", recipe="sublora", steps=2)
    boundlm.export(path, out)
    assert disagreement(path, AutoModelForCausalLM.from_pretrained(out)) < 1e-4


def test_a_classifier_is_refused(base, tmp_path, out):
    rows = [(text, "ab"[index % 2]) for index, text in enumerate(word_documents(20))]
    path = boundlm.train(rows, tmp_path / "run", base=base(), steps=0)
    with pytest.raises(InputError, match="is a classifier"):
        boundlm.export(path, out)


def test_only_force_replaces_an_export_and_nothing_stale_stays(base, random_file, out, capsys):
    command = ["export", str(random_file(base(), lora("query"))), "--out", str(out)]
    assert exit_code(command) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "top rung alone" in said
    assert "for the mixture" in said
    (out / "notes.txt").write_text("mine")
    random_file(base(), {"roles": ("mlp",)})
    assert exit_code(command) == 2
    assert (out / "adapter_config.json").exists()
    assert exit_code([*command, "--force", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["format"] == "transformers"
    assert not list(out.glob("adapter*"))
    assert (out / "notes.txt").read_text() == "mine"


def test_an_export_never_replaces_its_own_base(base, random_file, out):
    path = random_file(base(), lora("query"))
    shutil.copytree(base(), out)
    with pytest.raises(InputError, match="in the way"):
        boundlm.export(path, out, base=out, force=True)


def test_memory_on_a_network_is_left_out_and_said_to_be(base, random_file, out, disagreement):
    path = random_file(base(), lora("query"))
    file, blank = read_model(path), Memory.blank(VOCABULARY)
    sections = (*file.sections, encode_memory(blank, blank))
    topped = path.with_name("memory.blm")
    topped.write_bytes(ModelFile(file.given, sections, default_halvings(3)).to_bytes())
    assert "memory is left out" in boundlm.export(topped, out).notes[0]
    assert disagreement(path, PeftModel.from_pretrained(tiny_model(), out)) < 1e-4


def test_the_note_names_the_bases_own_opening_token(random_file, tmp_path, out):
    path = random_file(tiny_base(tmp_path / "base", bos_token_id=7), lora("query"))
    assert "token 7 (w7)" in boundlm.export(path, out).notes[1]
