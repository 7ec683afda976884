"""A peft adapter, compressed, is the model that peft computes."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from tiny_bases import tiny_model

import boundlm
from boundlm import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PATTERNS = {"rank_pattern": {"v_proj": 3}, "alpha_pattern": {r"layers\.1\..*q_proj": 1}}
TIED = {"ensure_weight_tying": True}
CASES = {
    "alpha": ("llama", ["q_proj", "down_proj"], {"lora_alpha": 5}, "factors"),
    "rslora": ("qwen3", ["q_proj"], {"use_rslora": True}, "factors"),
    "patterns": ("llama", ["q_proj", "v_proj"], PATTERNS, "factors"),
    "fan in, fan out": ("gpt2", ["c_attn", "c_proj"], {"fan_in_fan_out": True}, "factors"),
    "rescaled logits": ("granite", "all-linear", {}, "factors"),
    "one block": ("llama", ["up_proj"], {"layers_to_transform": [1]}, "factors"),
    "biases": ("gpt_neox", ["dense"], {"bias": "all"}, "factors"),
    "lora bias": ("gpt_neox", ["dense"], {"lora_bias": True}, "factors"),
    "nora": ("llama", ["q_proj"], {"init_lora_weights": "nora"}, "factors"),
    "mica": ("llama", ["q_proj"], {"init_lora_weights": "mica"}, "factors"),
    "embedding": ("llama", ["embed_tokens", "lm_head"], {}, "factors"),
    "scaled embedding": ("gemma2", ["embed_tokens"], {}, "factors"),
    "tied head": ("gpt2", ["lm_head"], {}, "factors"),
    "tied embedding": ("gpt2", ["wte"], {}, "factors"),
    "both tied ends": ("qwen2", ["embed_tokens", "lm_head"], {}, "factors"),
    "tied factors": ("qwen2", ["embed_tokens"], TIED, "factors"),
    "dora": ("llama", ["q_proj"], {"use_dora": True}, "dense"),
    "pissa": ("llama", ["q_proj"], {"init_lora_weights": "pissa"}, "factors"),
    "saved norm": ("llama", ["q_proj"], {"modules_to_save": ["norm"]}, "factors"),
    "saved matrix": ("gpt2", ["c_attn"], {"modules_to_save": ["c_fc"]}, "dense"),
    "saved embedding": ("qwen2", ["q_proj"], {"modules_to_save": ["embed_tokens"]}, "dense"),
    "saved and tied": ("qwen2", ["q_proj"], {"modules_to_save": ["embed_tokens"], **TIED}, "dense"),
}


def save_adapter(folder, family, targets, **settings):
    config = LoraConfig(**{"r": 2, "lora_alpha": 4, "target_modules": targets, **settings})
    torch.manual_seed(0)
    model = get_peft_model(tiny_model(family), config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("case", CASES)
def test_a_compressed_adapter_equals_peft(case, base, tmp_path, disagreement):
    family, targets, settings, structure = CASES[case]
    model, out = save_adapter(tmp_path, family, targets, **settings), tmp_path / "model.blm"
    result = boundlm.compress(tmp_path, out, base=base(family), bits=12)
    assert structure in result.description
    assert disagreement(out, tiny_model(family)) > 20 * disagreement(out, model)


def test_lopsided_factors_lose_nothing(base, tmp_path, disagreement):
    model, out = save_adapter(tmp_path, "llama", "all-linear", r=4), tmp_path / "model.blm"
    scales = torch.tensor([1000, 30, 1, 0.01])
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "lora_" in name:
                weight *= scales[:, None] if "lora_A" in name else 1 / scales
    model.save_pretrained(tmp_path)
    result = boundlm.compress(tmp_path, out, base=base("llama"), bits=8)
    assert result.weights == model.get_nb_trainable_parameters()[0]
    assert result.bits_per_weight == pytest.approx(8, rel=0.03)
    assert disagreement(out, tiny_model("llama")) > 20 * disagreement(out, model)


def test_an_adapter_needs_its_own_base_and_safetensors(base, tmp_path):
    save_adapter(tmp_path, "llama", ["q_proj"])
    out = tmp_path / "model.blm"
    with pytest.raises(InputError, match=r"is an adapter.*--base"):
        boundlm.compress(tmp_path, out)
    with pytest.raises(InputError, match="peft cannot load"):
        boundlm.compress(tmp_path, out, base=base("gpt2"))
    (tmp_path / "adapter_model.safetensors").rename(tmp_path / "adapter_model.bin")
    with pytest.raises(InputError, match="pickled"):
        boundlm.compress(tmp_path, out, base=base("llama"))


def rewrite(folder, change):
    path = folder / "adapter_model.safetensors"
    tensors = dict(change(key, tensor.clone()) for key, tensor in load_file(path).items())
    path.unlink()
    save_file(tensors, path)


@pytest.mark.parametrize(
    "saved_as",
    ["_orig_mod.base_model.model.", "base_model.model._orig_mod.", "module.base_model.model."],
)
def test_wrappers_and_a_config_beside_the_adapter_change_nothing(saved_as, base, tmp_path):
    save_adapter(tmp_path, "llama", ["q_proj", "v_proj"], **PATTERNS)
    plain = boundlm.compress(tmp_path, tmp_path / "plain.blm", base=base("llama"))
    rewrite(tmp_path, lambda key, x: (key.replace("base_model.model.", saved_as), x))
    tiny_model("llama").config.save_pretrained(tmp_path)
    assert boundlm.compress(tmp_path, tmp_path / "m.blm", base=base("llama")).sha256 == plain.sha256


@pytest.mark.parametrize(("family", "target"), [("llama", "q_proj"), ("gpt_neox", "dense")])
def test_an_adapter_trained_without_the_head_is_accepted(
    family, target, base, tmp_path, disagreement
):
    model, out = tiny_model(family), tmp_path / "model.blm"
    settings = {"init_lora_weights": False, "alpha_pattern": {rf"^layers\.1\..*{target}": 1}}
    adapted = get_peft_model(model.base_model, LoraConfig(r=2, target_modules=[target], **settings))
    adapted.eval().save_pretrained(tmp_path)
    boundlm.compress(tmp_path, out, base=base(family), bits=12)
    assert disagreement(out, tiny_model(family)) > 20 * disagreement(out, model)


def test_empty_tensors_are_blamed_on_sharded_training(base, tmp_path):
    save_adapter(tmp_path, "llama", ["q_proj"])
    rewrite(tmp_path, lambda key, _: (key, torch.zeros(0)))
    with pytest.raises(InputError, match=r"empty tensors.*Sharded training"):
        boundlm.compress(tmp_path, tmp_path / "model.blm", base=base("llama"))
