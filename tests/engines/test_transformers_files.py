"""Which files the transformers engine reads, pins and refuses."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from engine_checks import edit_settings, edit_weights, gap_bits
from tiny_bases import save_with_tokenizer, tiny_base, tiny_model

from boundlm import InputError
from boundlm.engines.loading import open_engine

WEIGHTS, UP = "model.safetensors", "model.layers.0.mlp.up_proj.weight"


def opened(folder, **options):
    return open_engine(folder, device="cpu", **options)


@pytest.fixture
def folder(base, tmp_path):
    return shutil.copytree(base("llama"), tmp_path / "mine")


def test_the_hash_covers_what_decides_the_scores_and_no_more(folder, tmp_path):
    pins = opened(folder).pins
    sha256 = pins.pop("sha256")
    assert pins == {"name": "local:mine", "engine": "transformers", "dtype": "float32"}
    (folder / WEIGHTS).unlink()
    tiny_model("llama").save_pretrained(folder, max_shard_size="10kB")
    edit_settings(folder / "config.json", transformers_version="4.0", _name_or_path="/home/me")
    assert opened(folder).pins["sha256"] == sha256
    edit_settings(folder / "config.json", rms_norm_eps=0.1)
    other = tiny_base(tmp_path / "other", "llama")
    edit_weights(other / WEIGHTS, lambda x: x | {UP: x[UP].flip(0)})
    assert len({sha256, opened(folder).pins["sha256"], opened(other).pins["sha256"]}) == 3


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda x: {key: x[key] for key in x if key != UP}, f"lacks the weight {UP}"),
        (lambda x: x | {UP: x[UP][:4].clone()}, f"{UP}, or has it in another shape"),
        (lambda x: x | {f"{UP}_scale": torch.ones(1)}, f"unused, such as {UP}_scale"),
    ],
)
def test_weights_that_do_not_load_or_are_not_used_are_never_scored(edit, message, folder):
    edit_weights(folder / WEIGHTS, edit)
    with pytest.raises(InputError, match=message):
        opened(folder)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "mine", "auto_map": {"AutoConfig": "code.Mine"}}, "code of its own"),
        ({"model_type": "bert"}, "not a causal"),
        ({"transformers_weights": "other.safetensors"}, "no hash pins"),
        ({"configuration_files": ["config.4.0.0.json"]}, "no hash pins"),
        ({"quantization_config": {"quant_method": "exl2"}}, "exl2.*--server.*does not know"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 4}}, "by gptq 4.*Install"),
    ],
)
def test_what_cannot_run_is_refused_by_name(settings, message, folder):
    edit_settings(folder / "config.json", **settings)
    with pytest.raises(InputError, match=message):
        opened(folder)


def test_pickled_weights_are_refused(folder):
    (folder / WEIGHTS).rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickled"):
        opened(folder)


def test_a_configuration_cannot_choose_a_kernel_from_the_hub(folder):
    kernel = "somebody/kernel"
    edit_settings(folder / "config.json", attn_implementation=kernel, experts_implementation=kernel)
    assert gap_bits(opened(folder), tiny_model("llama")) < 1e-4


def test_a_checkpoint_saved_under_torch_compile(folder):
    edit_weights(folder / WEIGHTS, lambda x: {f"_orig_mod.{key}": x[key] for key in x})
    assert gap_bits(opened(folder), tiny_model("llama")) < 1e-4


def test_a_given_tokenizer_serves_only_a_model_that_has_none(folder, tmp_path):
    import peft

    model = peft.get_peft_model(tiny_model("llama"), peft.LoraConfig(r=2))
    model.save_pretrained(tmp_path / "adapter")
    tiny_model("llama").save_pretrained(tmp_path / "bare")
    own = opened(folder, tokenizer=folder).tokenizer.sha256
    assert opened(tmp_path / "bare", tokenizer=folder).tokenizer.sha256 == own
    assert opened(model, tokenizer="bytes", base=folder).base.tokenizer.sha256 == own
    for saved in folder, tmp_path / "adapter":
        with pytest.raises(InputError, match="a tokenizer of its own"):
            opened(saved, base=folder, tokenizer="bytes")
    edit_settings(tmp_path / "adapter/adapter_config.json", base_model_name_or_path=str(folder))
    with pytest.raises(InputError, match="with --base"):
        opened(tmp_path / "adapter", base="")


def test_a_subfolder(folder):
    engine = opened(folder.parent, subfolder="mine")
    assert (engine.pins["subfolder"], engine.pins["sha256"]) == (
        "mine",
        opened(folder).pins["sha256"],
    )
    for outside in "../mine", str(folder):
        with pytest.raises(InputError, match="a folder inside"):
            opened(folder, subfolder=outside)


def test_an_adapter_and_its_base_open_offline_from_the_cache(base, tmp_path):
    """The cache is as peft leaves it: it does not know that the adapter has no tokenizer."""
    import peft

    old, new = "a" * 40, "b" * 40
    unsaved = (
        "tokenizer_config.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "chat_template.jinja",
    )

    def cached(name, commit):
        (refs := tmp_path / f"models--some--{name}" / "refs").mkdir(parents=True, exist_ok=True)
        (refs / "main").write_text(commit)
        (absent := refs.parent / ".no_exist" / commit).mkdir(parents=True)
        for file in unsaved * (name == "model"):
            (absent / file).touch()
        return refs.parent / "snapshots" / commit

    tiny_base(cached("model", old), "llama")
    tiny_base(cached("model", new), "llama", seed=1)
    model = peft.get_peft_model(tiny_model("llama"), peft.LoraConfig(r=2))
    model.save_pretrained(adapter := cached("adapter", new))
    edit_settings(
        adapter / "adapter_config.json", base_model_name_or_path="some/model", revision=old
    )
    code = (
        "from boundlm.engines.loading import open_engine\n"
        "engine = open_engine('some/adapter', device='cpu')\n"
        "print(engine.pins['revision'], *map(engine.base.pins.get, ['name', 'revision', 'sha256']))"
    )
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert done.stderr == ""
    assert done.stdout.split() == [new, "some/model", old, opened(base("llama")).pins["sha256"]]


def test_a_text_model_inside_one_that_also_sees(tmp_path):
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "image_size": 16}
    config = AutoConfig.for_model(
        "gemma3",
        text_config=tiny_model("gemma3_text").config.to_dict(),
        vision_config={**sizes, "num_hidden_layers": 1, "patch_size": 8},
        mm_tokens_per_image=4,
    )
    model = AutoModelForCausalLM.from_config(config).eval()
    engine = opened(save_with_tokenizer(model, tmp_path))
    assert gap_bits(engine, model) < 1e-4 and engine.context == 32
