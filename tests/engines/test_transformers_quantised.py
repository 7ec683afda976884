"""A quantised model scores as its own library runs it, saved or live."""

import pytest
import torch
from engine_checks import edit_settings, edit_weights, gap_bits
from tiny_bases import save_with_tokenizer, tiny_base, tiny_model

from boundlm import InputError
from boundlm.engines.loading import open_engine
from boundlm.predictors.pretrained.library import guarded

WIDE = {"hidden_size": 64, "intermediate_size": 64}


def opened(model, **options):
    return open_engine(model, device="cpu", **options)


@pytest.fixture
def original(tmp_path):
    with guarded("Cannot quantise"):
        yield tiny_base(tmp_path / "original", "llama", **WIDE)


def quantised(folder, scheme):
    import torchao.quantization
    import transformers

    if scheme.startswith("torchao"):
        config = transformers.TorchAoConfig(getattr(torchao.quantization, scheme.split()[1])())
    elif scheme.endswith("int8"):
        config = transformers.BitsAndBytesConfig(load_in_8bit=True)
    else:
        nested = {"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}
        config = transformers.BitsAndBytesConfig(load_in_4bit=True, **nested)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, quantization_config=config)


@pytest.mark.parametrize(
    "scheme", ["torchao Int8WeightOnlyConfig", "bitsandbytes nf4", "bitsandbytes int8"]
)
def test_what_transformers_quantises(scheme, original, tmp_path):
    model = quantised(original, scheme)
    live = opened(model, tokenizer=original)
    saved = opened(save_with_tokenizer(model, tmp_path / "saved"))
    assert saved.pins["quantisation"] == live.pins["quantisation"] == scheme
    assert saved.pins["sha256"] == live.pins["sha256"]
    assert gap_bits(live, saved.model) < saved.tolerance_bits
    assert gap_bits(saved, model) < gap_bits(opened(original), model) / 10


def test_qlora(original, tmp_path):
    import peft

    model = quantised(original, "bitsandbytes nf4")
    base = save_with_tokenizer(model, tmp_path / "base")
    model = peft.get_peft_model(model, peft.LoraConfig(r=2, init_lora_weights=False)).eval()
    model.save_pretrained(tmp_path / "adapter")
    engine = opened(tmp_path / "adapter", base=base)
    assert gap_bits(engine, model) < gap_bits(engine.base, model) / 10
    with model.disable_adapter():
        assert gap_bits(engine.base, model) < 1e-2


def test_quanto(original, tmp_path):
    from optimum.quanto import QuantizedModelForCausalLM

    model = tiny_model("llama", **WIDE)
    wrapped = QuantizedModelForCausalLM.quantize(model, weights="qint8", exclude="lm_head")
    folder = save_with_tokenizer(wrapped, tmp_path / "saved")
    for engine in opened(model, tokenizer=original), opened(folder):
        assert engine.pins["quantisation"] == "quanto"
        assert gap_bits(engine, model) < 1e-4 < gap_bits(opened(original), model) / 10
    edit_weights(
        folder / "model.safetensors", lambda x: {k: x[k] for k in x if "model.norm" not in k}
    )
    with pytest.raises(InputError, match=r"lacks the weight model\.norm"):
        opened(folder)


ROWS = {"num_bits": 8, "type": "int", "symmetric": True, "strategy": "channel"}
SCHEMES = {
    "fp8": {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [1, 64]},
    "compressed-tensors int-quantized": {
        "quant_method": "compressed-tensors",
        "format": "int-quantized",
        "quantization_status": "compressed",
        "ignore": ["lm_head"],
        "config_groups": {
            "all": {"targets": ["Linear"], "weights": ROWS, "format": "int-quantized"}
        },
    },
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_scales_are_applied_if_declared_and_refused_if_not(scheme, original):
    model, stored = tiny_model("llama", **WIDE), {}
    for key, weight in model.state_dict().items():
        if key.endswith("_proj.weight"):
            scale = weight.abs().amax(1, keepdim=True) / 127
            if scheme == "fp8":
                stored[key], stored[f"{key}_scale_inv"] = (
                    (weight / scale).to(torch.float8_e4m3fn),
                    scale,
                )
            else:
                stored[key], stored[f"{key}_scale"] = (weight / scale).round().to(torch.int8), scale
            weight.copy_(stored[key].float() * scale)
    edit_weights(original / "model.safetensors", lambda x: x | stored)
    with pytest.raises(InputError, match=r"unused, such as \S+_scale"):
        opened(original)
    edit_settings(original / "config.json", quantization_config=SCHEMES[scheme])
    engine = opened(original)
    assert engine.pins["quantisation"] == scheme and gap_bits(engine, model) < 1e-4
