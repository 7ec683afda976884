"""A model or adapter from elsewhere scores as it does in transformers and peft, or is refused."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_bases import END_OF_TEXT, VOCABULARY, save_with_tokenizer, tiny_base, tiny_model

from boundlm import InputError
from boundlm.corpus.batches import Batch
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.legacy.format2 import external
from boundlm.predictors.builder import Builder
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import base_spec
from boundlm.predictors.predictor import Text
from boundlm.predictors.pretrained import families
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.predictors.writing import given_by, text_rungs

CPU = torch.device("cpu")
IDS = np.arange(3, 23)
WEIGHTS = "adapter_model.safetensors"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def load_external(name, device, base=None, revision=None):
    stated = SimpleNamespace(tokenizer_sha256=None)
    return external._opened((name, revision), stated, device, base and load_external(base, device))


def gap(network, model, opening=END_OF_TEXT):
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([[opening, *IDS]])).logits[0, :, :VOCABULARY]
    batch = Batch.of([IDS], END_OF_TEXT)
    expected = logits.log_softmax(1)[range(len(logits)), batch.tokens].numpy()
    return np.abs(network.score(Text(batch), ranked=False)[0] - expected).max()


def trained(model, config, folder, **options):
    torch.manual_seed(0)
    model = peft.get_peft_model(model, config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += weight.requires_grad * 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder, **{"save_embedding_layers": False, **options})
    return model


def lora(**settings):
    return peft.LoraConfig(**{"r": 2, "target_modules": ["q_proj", "up_proj"], **settings})


def edit_weights(folder, edit):
    save_file(edit(load_file(folder / WEIGHTS)), folder / "edited")
    (folder / "edited").replace(folder / WEIGHTS)


def edit_settings(path, **settings):
    path.write_text(json.dumps({**json.loads(path.read_text()), **settings}))


@pytest.mark.parametrize(("stated", "opening"), [(5, 5), (999, END_OF_TEXT), (None, END_OF_TEXT)])
def test_a_base_opens_with_its_own_token(stated, opening, tmp_path):
    edit_settings(tiny_base(tmp_path, "llama") / "config.json", bos_token_id=stated)
    model = load_external(str(tmp_path), CPU)
    builder = Builder(given_by(model.tokenizer, model.files), CPU)
    for network in (model.network, *text_rungs(builder, [encode_network(base_spec(32))])):
        assert gap(network, tiny_model("llama"), opening) < 1e-5
        assert network.is_plain_base and not network.handicaps


def test_each_way_of_reading_a_base_badly_is_named(tmp_path):
    network = load_external(str(tiny_base(tmp_path, bos_token_id=5)), CPU).network
    spec = network.spec
    assert (spec.context, spec.stride, base_spec(10_000).context) == (32, 16, 2048)
    for changed, word in (
        ({"spec": spec.changed(context=30, stride=15)}, "only 30 of the 32"),
        ({"spec": spec.changed(stride=17)}, "keeps only 15"),
        ({"spec": spec.changed(stride=15)}, "only the last 15 positions"),
        ({"opening_token": END_OF_TEXT}, "not its own, 5"),
    ):
        (handicap,) = replace(network, **changed).handicaps
        assert word in handicap


def test_a_copy_under_a_public_name_is_noticed(base, tmp_path, monkeypatch):
    folder = str(base())
    given = given_by(load_tokenizer(folder), ModelFiles.find(folder))
    assert Builder(given, CPU).untied == []
    public = given.changed(base="somebody/model", tokenizer="somebody/model")
    assert Builder(public, CPU, base=folder).untied == ["base", "tokenizer"]
    shutil.copytree(folder, tmp_path / "bytes")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="here that is a local path"):
        _ = Builder(given.changed(base="bytes"), CPU).base


def test_every_file_comes_from_the_pinned_revision(base, tmp_path, monkeypatch):
    from huggingface_hub.errors import RemoteEntryNotFoundError

    old, new = "a" * 40, "b" * 40
    shutil.copytree(base(), tmp_path / old)
    head = [old]

    def download(name, file, revision):
        if not (path := tmp_path / (revision or head[0]) / file).exists():
            raise RemoteEntryNotFoundError.__new__(RemoteEntryNotFoundError)
        return str(path)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    given = given_by(load_tokenizer("some/model"), ModelFiles.find("some/model"))
    assert (given.base_revision, given.tokenizer_revision) == (old, old)
    head[0] = tiny_base(tmp_path / new, seed=1).name
    assert load_external("some/model", CPU).sha256 != given.base_sha256
    assert load_external("some/model", CPU, revision=old).sha256 == given.base_sha256
    assert (Builder(given, CPU).base.revision, Builder(given, CPU).untied) == (old, [])


def test_a_dropped_download(monkeypatch):
    def download(name, file, revision):
        raise ConnectionResetError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with pytest.raises(InputError, match="broke off"):
        load_external("some/model", CPU)


def test_gemma_3_with_its_vision_tower(tmp_path):
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "image_size": 16}
    config = AutoConfig.for_model(
        "gemma3",
        text_config=tiny_model("gemma3_text", bos_token_id=2).config.to_dict(),
        vision_config={**sizes, "num_hidden_layers": 1, "patch_size": 8},
        mm_tokens_per_image=4,
    )
    model = AutoModelForCausalLM.from_config(config).eval()
    save_with_tokenizer(model, tmp_path)
    edit_settings(tmp_path / "config.json", cache_implementation="hybrid")
    network = load_external(str(tmp_path), CPU).network
    assert gap(network, model, opening=2) < 1e-5
    assert (network.backbone.longest_context, network.backbone.is_enforced) == (32, False)


ADAPTERS = {
    "lora": lora(use_rslora=True, task_type="CAUSAL_LM"),
    "dora": lora(use_dora=True),
    "pissa": lora(init_lora_weights="pissa"),
    "tied head": lora(target_modules=["lm_head"]),
    "whole head": lora(modules_to_save=["lm_head"]),
    "whole attention": lora(modules_to_save=["layers.1.self_attn"]),
    "whole layer": lora(modules_to_save=["layers.1"]),
    "ia3": peft.IA3Config(
        target_modules=["k_proj", "down_proj"], feedforward_modules=["down_proj"]
    ),
    "loha": peft.LoHaConfig(r=2, target_modules=["v_proj"]),
}


@pytest.mark.parametrize("kind", ADAPTERS)
def test_an_adapter_scores_as_in_peft(kind, base, tmp_path):
    theirs = trained(tiny_model("qwen2"), ADAPTERS[kind], tmp_path)
    model = load_external(str(tmp_path), CPU, str(base("qwen2")))
    assert gap(model.network, theirs) < 1e-4 < gap(model.network, tiny_model("qwen2")) / 100


def test_a_saved_attention_layer_cannot_look_ahead(base, tmp_path):
    """Gemma 2 attends in both directions if it is left to itself with no mask."""
    config = lora(modules_to_save=["layers.1.self_attn"])
    theirs = trained(tiny_model("gemma2"), config, tmp_path)
    assert gap(load_external(str(tmp_path), CPU, str(base("gemma2"))).network, theirs) < 1e-4


def test_a_layer_that_attends_by_itself_is_refused(base, monkeypatch):
    def all_but_the_last(model, attend_in_blocks=families.attend_in_blocks):
        layers, last = attend_in_blocks(model), model.model.layers[1:]
        for layer in last:
            layer.self_attn.config = tiny_model("llama").config
        return layers

    monkeypatch.setattr(families, "attend_in_blocks", all_but_the_last)
    with pytest.raises(InputError, match="ignores our attention"):
        gap(load_external(str(base("llama")), CPU).network, tiny_model("llama"))


def test_an_adapter_trained_without_the_head(base, tmp_path):
    whole = tiny_model("llama")
    trained(whole.model, lora(), tmp_path)
    model = load_external(str(tmp_path), CPU, base=str(base("llama")))
    assert gap(model.network, whole) < 1e-4 < gap(model.network, tiny_model("llama")) / 100


def test_an_adapter_with_added_tokens(base, tmp_path):
    whole = tiny_model("llama")
    whole.resize_token_embeddings(VOCABULARY + 2, mean_resizing=False)
    theirs = trained(whole, lora(), tmp_path, save_embedding_layers=True)
    assert gap(load_external(str(tmp_path), CPU, str(base("llama"))).network, theirs) < 1e-4
    edit_weights(tmp_path, lambda x: {key: x[key] for key in x if "lm_head" not in key})
    with pytest.raises(InputError, match="a new token without one"):
        load_external(str(tmp_path), CPU, str(base("llama")))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda x: dict(list(x.items())[1:]), "lacks the weight"),
        (lambda x: {"other." + key: x[key] for key in x}, "lacks the weight"),
        (lambda x: {**x, "more.lora_A.weight": torch.ones(2, 2)}, "has no place"),
        (lambda x: {key: torch.zeros(0) for key in x}, "Sharded training"),
        (lambda x: {key: torch.ones(3, 3) for key in x}, "size mismatch"),
    ],
)
def test_an_adapter_whose_weights_do_not_all_load_is_refused(edit, message, base, tmp_path):
    trained(tiny_model("llama"), lora(), tmp_path)
    edit_weights(tmp_path, edit)
    with pytest.raises(InputError, match=message):
        load_external(str(tmp_path), CPU, base=str(base("llama")))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2), "learned prompt"),
        (lora(task_type="CAUSAL_LM", alora_invocation_tokens=[3]), "looks ahead"),
        (lora(layer_replication=[(0, 2), (1, 2)]), "adds or replaces layers"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused(config, message, base, tmp_path):
    trained(tiny_model("llama"), config, tmp_path)
    with pytest.raises(InputError, match=message):
        load_external(str(tmp_path), CPU, base=str(base("llama")))
