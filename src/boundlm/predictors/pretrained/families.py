"""The families of transformers models whose rows meet only in attention, which is then ours."""

import math
from typing import Any

from torch import Tensor

from boundlm.predictors.network.blocks import Block
from boundlm.support.errors import InputError, UnsoundModelError

ENFORCED = (
    "gemma",
    "gemma2",
    "gemma3_text",
    "gpt2",
    "gpt_neox",
    "granite",
    "llama",
    "mistral",
    "olmo2",
    "opt",
    "phi",
    "phi3",
    "qwen2",
    "qwen3",
    "smollm3",
)
"""Add one only after reading its `forward`, and give it a row in the tests' tiny bases."""


def _attend(
    _: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    block: Block,
    scaling: float | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_others: Any,
) -> tuple[Tensor, None]:
    query, key, value = (x[0].transpose(0, 1) for x in (query, key, value))
    return block.attend(query, key, value, scaling, sliding_window, softcap)[None], None


def attend_in_blocks(model: Any) -> int:
    """Returns how many layers must then call our attention."""
    from transformers import AttentionInterface

    AttentionInterface.register("boundlm", _attend)
    model.config._attn_implementation = "boundlm"
    layers = [x for x in model.modules() if type(x).__name__.endswith("Attention")]
    for layer in layers:
        # A layer that peft saved whole is a deep copy, with a configuration of its own.
        layer.config = model.config
    return len(layers)


def freeze_rotary(model: Any) -> None:
    """Some kinds change their frequencies with the window's length, which tells where it ends."""
    for layer in model.modules():
        if isinstance(kinds := getattr(layer, "rope_type", None), dict):
            layer.rope_type = dict.fromkeys(kinds, "default")
        elif kinds is not None:
            layer.rope_type = "default"


def family_of(config: Any) -> str:
    """That of the code that runs. A config.json can make the attribute say otherwise."""
    return str(type(config).model_type)


def check_settings(config: Any) -> None:
    """What boundlm reads must be what the model uses, and its masks those that ours stand for."""
    if config.attribute_map != type(config).attribute_map:
        raise InputError("The model's config.json renames settings with attribute_map. Remove it.")
    if family_of(config) not in ENFORCED:
        return
    is_causal = getattr(config, "is_causal", True)
    if not is_causal or getattr(config, "use_bidirectional_attention", False):
        raise InputError("The model's config.json lets it look ahead, so it is not causal.")
    slides = "sliding_attention" in (getattr(config, "layer_types", None) or ())
    if slides and family_of(config) == "smollm3" and not config.use_sliding_window:
        raise InputError("The model's config.json has sliding layers but no use_sliding_window.")
    if config.get_text_config() is not config:
        raise InputError("The model's config.json holds a second configuration. Remove it.")
    for setting in ("attn_logit_softcapping", "final_logit_softcapping"):
        if (cap := getattr(config, setting, None)) is not None and not 0 < cap < math.inf:
            raise InputError(f"The model's {setting} is {cap}. A cap must be positive, or null.")
    window = getattr(config, "sliding_window", None)
    if window is not None and window < 1:
        raise InputError("The model's sliding window is empty, so it has nothing to attend to.")


def cannot_tune(name: str) -> InputError:
    return UnsoundModelError(
        f"{name} can be evaluated as it is, but not tuned: boundlm cannot make sure that, with "
        "other weights, its scores would not depend on later tokens. Use a base of one of these "
        f"types: {', '.join(ENFORCED)}."
    )
