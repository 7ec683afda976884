"""An adapter's tensors, and their keys as peft would have saved them for a causal model."""

import re
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from boundlm.support.errors import InputError

ADAPTER_WEIGHTS = "adapter_model.safetensors"
PREFIX = "base_model.model."

# torch.compile and DistributedDataParallel put their own names into a model's keys.
_WRAPPERS = re.compile(r"^(_orig_mod\.|module\.)+|_orig_mod\.")


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Under their keys as saved."""
    try:
        tensors = load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if not tensors or not all(tensor.numel() for tensor in tensors.values()):
        raise InputError(
            f"{path} holds empty tensors in place of its weights. Sharded training (DeepSpeed "
            "ZeRO-3 or FSDP) writes that when it saves without gathering them. Save it again with "
            "Trainer.save_model, and for DeepSpeed stage3_gather_16bit_weights_on_model_save."
        )
    return tensors


def mended_key(key: str, model: Any) -> str:
    """`model` is the causal transformers model, not wrapped by peft.

    An adapter that was trained on it without its head has keys that are one level short.
    """
    key = _WRAPPERS.sub("", key).removeprefix(PREFIX)
    first = key.partition(".")[0]
    if not hasattr(model, first) and hasattr(model.base_model, first):
        key = f"{model.base_model_prefix}.{key}"
    return PREFIX + key
