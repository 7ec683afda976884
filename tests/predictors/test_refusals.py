"""Each model that cannot be used gets one message that names the cause."""

import json
import shutil

import pytest
import torch
from huggingface_hub import errors
from safetensors.torch import load_file, save_file
from tiny_bases import PLAIN_FAMILIES, tiny_base, tiny_model, word_documents

import boundlm
from boundlm import InputError
from boundlm.predictors.pretrained.backbone import Pretrained, load_pretrained
from boundlm.predictors.pretrained.checkpoint import describe_checkpoint, empty_checkpoint
from boundlm.predictors.pretrained.files import ModelFiles


@pytest.fixture
def copy(base, tmp_path):
    return shutil.copytree(base(), tmp_path / "copy")


@pytest.fixture
def hub(monkeypatch):
    """Serve a folder as any name on the hub. A file that it lacks raises `absent`."""

    def serve(folder, absent):
        asked = []

        def download(name, file, revision):
            asked.append(file)
            if folder and (folder / file).exists():
                return str(folder / file)
            raise absent.__new__(absent)

        monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
        return asked

    return serve


def configure(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **settings}))


def test_an_unknown_name(hub):
    hub(None, errors.RepositoryNotFoundError)
    with pytest.raises(InputError, match="'nobody/nothing' is neither a folder nor a model"):
        ModelFiles.find("nobody/nothing")


def test_no_network(hub):
    hub(None, errors.LocalEntryNotFoundError)
    with pytest.raises(InputError, match="the network, or give the folder of a local copy"):
        ModelFiles.find("somebody/model")


def test_a_cached_sharded_model_loads_offline_and_every_shard_is_hashed(hub, tmp_path):
    tiny_model().save_pretrained(tmp_path, max_shard_size="10KB")
    hub(tmp_path, errors.LocalEntryNotFoundError)
    files = ModelFiles.find("somebody/model")
    assert set(files.weights[1:]) == set(tmp_path.glob("*.safetensors"))
    assert len(files.weights) > 2
    assert load_pretrained(files).plain_head


def test_a_model_that_is_not_causal_is_refused_before_any_work(base, hub, tmp_path):
    with pytest.raises(InputError, match="not a causal language model"):
        boundlm.run(tmp_path / "never-read.txt", tmp_path / "run", base=base("bert"))
    assert not (tmp_path / "run").exists()
    asked = hub(base("bert"), errors.RemoteEntryNotFoundError)
    with pytest.raises(InputError, match="not a causal language model"):
        ModelFiles.find("somebody/bert")
    assert asked == ["adapter_config.json", "config.json"]


def test_looking_ahead_is_caught_whatever_the_configuration_says(tmp_path, monkeypatch):
    folder = tiny_base(tmp_path, "llama")
    configure(folder, is_causal=False)
    monkeypatch.setattr("boundlm.predictors.pretrained.families.check_settings", lambda _: None)
    with pytest.raises(InputError, match="not a causal language model"):
        load_pretrained(ModelFiles.find(str(folder)))


def test_pickled_weights_are_never_read(copy):
    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickled weights can run code"):
        ModelFiles.find(str(copy))


def test_a_missing_weight_is_not_filled_at_random(copy):
    weights = load_file(copy / "model.safetensors")
    del weights["transformer.ln_f.bias"]
    save_file(weights, copy / "fewer", {"format": "pt"})
    (copy / "fewer").replace(copy / "model.safetensors")
    with pytest.raises(InputError, match=r"lacks the weight transformer\.ln_f\.bias"):
        load_pretrained(ModelFiles.find(str(copy)))


def test_a_models_own_code_is_never_run(copy):
    (copy / "own.py").write_text("raise AssertionError('the code ran')")
    configure(copy, auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"})
    assert type(load_pretrained(ModelFiles.find(str(copy))).model).__name__ == "GPT2LMHeadModel"
    configure(copy, model_type="own")
    with pytest.raises(InputError, match="needs code of its own"):
        ModelFiles.find(str(copy))


DYNAMIC = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 100.0}


@pytest.mark.parametrize(
    "settings",
    [
        {"is_causal": False},
        {"model_type": "bert"},
        {"auto_map": {"AutoModelForCausalLM": "own.Model"}},
        {"attn_implementation": "somebody/kernel"},
        {"hidden_act": "xielu"},
        {"rope_parameters": DYNAMIC},
        {"rope_parameters": {"type": "dynamic", "factor": 2.0, "rope_theta": 100.0}},
        {"rope_parameters": {"full_attention": DYNAMIC}},
        {"use_sliding_window": True, "sliding_window": 0, "max_window_layers": 0},
        {"num_hidden_layers": 10**6},
        {"vocab_size": 10**9},
    ],
    ids=str,
)
def test_a_crafted_checkpoint_cannot_look_ahead_or_load_code(settings):
    values = json.loads(describe_checkpoint(tiny_model("qwen2").config))
    with pytest.raises(InputError, match=r"configuration is refused|cannot be stored"):
        empty_checkpoint(json.dumps({**values, **settings}))


@pytest.mark.parametrize("family", PLAIN_FAMILIES)
def test_an_accepted_checkpoint_does_not_look_ahead(family):
    model = tiny_model(family)
    backbone = empty_checkpoint(describe_checkpoint(model.config))
    assert backbone.sites == Pretrained(model).sites
    backbone.model.load_state_dict(model.state_dict())
    ids = torch.arange(20)[None]
    assert torch.allclose(backbone(ids)[:, :7], backbone(ids[:, :7]), atol=1e-5)


def test_no_model_is_made_on_a_base_whose_scales_would_be_dropped(copy, tmp_path):
    weights = {key: x.clone() for key, x in load_file(copy / "model.safetensors").items()}
    weights["transformer.h.0.mlp.c_fc.weight_scale"] = torch.ones(1)
    save_file(weights, copy / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match="weight_scale"):
        boundlm.train(word_documents(9), tmp_path / "run", base=copy, steps=1)
    with pytest.raises(InputError, match="weight_scale"):
        boundlm.compress(copy, tmp_path / "compressed.blm")
    assert load_pretrained(ModelFiles.find(str(copy)), is_new=False).unused == 1
