"""The architecture of a compressed checkpoint, which travels in the message.

A model file may come from anyone, and some settings let a transformers model see ahead or load
code. So only known families and settings are built.
"""

import json
from typing import Any

import torch

from boundlm.predictors.network.specs import MAX_CONTEXT, MAX_WEIGHTS
from boundlm.predictors.pretrained.backbone import Pretrained
from boundlm.predictors.pretrained.files import count_weights
from boundlm.predictors.pretrained.library import guarded
from boundlm.support.errors import InputError

_SHARED = "vocab_size tie_word_embeddings"
_ROTARY = (
    f"{_SHARED} hidden_size intermediate_size num_hidden_layers num_attention_heads hidden_act "
    "max_position_embeddings rope_parameters attention_bias"
)
_LLAMA = f"{_ROTARY} num_key_value_heads head_dim rms_norm_eps mlp_bias"
_QWEN = f"{_LLAMA} use_sliding_window sliding_window max_window_layers"
_SETTINGS = {
    "gpt2": f"{_SHARED} n_positions n_embd n_layer n_head n_inner activation_function "
    "layer_norm_epsilon scale_attn_weights scale_attn_by_inverse_layer_idx",
    "gpt_neox": f"{_ROTARY} layer_norm_eps use_parallel_residual",
    "llama": _LLAMA,
    "mistral": f"{_LLAMA} sliding_window",
    "qwen2": _QWEN,
    "qwen3": _QWEN,
}
_LENGTH_FREE_ROTARY = ("default", "linear", "llama3", "yarn")
_GELUS = ("gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh")
_ACTIVATIONS = (*_GELUS, "relu", "relu2", "silu", "swish")
_MAX_BLOCKS = 256
_REFUSAL = "The checkpoint's configuration is refused"


def _names(family: object) -> list[str]:
    if not isinstance(family, str) or family not in _SETTINGS:
        raise InputError(
            f"A checkpoint of type {family!r} cannot be stored whole. "
            f"These can: {', '.join(_SETTINGS)}."
        )
    return ["model_type", *_SETTINGS[family].split()]


def describe_checkpoint(config: Any) -> str:
    """The settings of a transformers configuration that decide its logits, as JSON."""
    values = config.to_dict()
    kept = {name: values[name] for name in _names(config.model_type) if name in values}
    if not values.get("use_sliding_window", True):
        kept.pop("sliding_window", None)
    return json.dumps(kept, separators=(",", ":"))


def _configuration(description: str) -> Any:
    from transformers import AutoConfig

    values = json.loads(description)
    if unknown := set(values) - set(_names(values["model_type"])):
        raise ValueError(f"it sets {min(unknown)}")
    if not 0 < values.get("n_layer", values.get("num_hidden_layers", 0)) <= _MAX_BLOCKS:
        raise ValueError(f"it must have from 1 to {_MAX_BLOCKS} blocks")
    if values.get("head_dim") and values["head_dim"] > MAX_CONTEXT:
        raise ValueError("its attention heads are too wide")
    if values.get("hidden_act", values.get("activation_function", "gelu")) not in _ACTIVATIONS:
        raise ValueError(f"its activation is none of {', '.join(_ACTIVATIONS)}")
    # With nothing left to attend to, some kernels attend to everything, later tokens included.
    if values.get("sliding_window") is not None and not values["sliding_window"] >= 1:
        raise ValueError("its sliding window is empty")
    # Token ids come from the tokenizer. A padding id would only freeze a row of the embedding.
    config = AutoConfig.for_model(**values, bos_token_id=None, eos_token_id=None, pad_token_id=None)
    rotary = getattr(config, "rope_parameters", None) or {}
    per_block = any(isinstance(value, dict) for value in rotary.values())
    if per_block or rotary.get("rope_type", "default") not in _LENGTH_FREE_ROTARY:
        raise ValueError("its rotary embedding depends on the length of the text")
    if count_weights(config) > MAX_WEIGHTS:
        raise ValueError(f"it has more than {MAX_WEIGHTS:,} weights")
    return config


def checkpoint_weights(description: str) -> int:
    with guarded(_REFUSAL):
        return count_weights(_configuration(description))


def empty_checkpoint(description: str) -> Pretrained:
    """The described model with every weight at zero."""
    from transformers import AutoModelForCausalLM

    with guarded(_REFUSAL):
        model = AutoModelForCausalLM.from_config(_configuration(description), dtype=torch.float32)
    backbone = Pretrained(model)
    for weight in backbone.parameters():
        weight.zero_()
    return backbone
