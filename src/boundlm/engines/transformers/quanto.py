"""transformers neither writes nor reads what quanto saves."""

from typing import Any

import torch
from accelerate import init_empty_weights
from optimum.quanto import requantize
from transformers import AutoModelForCausalLM


def requantized(
    config: Any, tensors: dict[str, Any], layers: dict[str, Any], device: Any, dtype: str
) -> tuple[Any, dict[str, set[str]]]:
    """The model, and a report like that of `from_pretrained`."""
    kind = config.dtype if dtype == "auto" else getattr(torch, dtype)
    with init_empty_weights():
        model = AutoModelForCausalLM.from_config(config, dtype=kind, trust_remote_code=False)
    requantize(model, dict(tensors), layers, device)
    missing, unused = set(model.state_dict()) - set(tensors), set(tensors) - set(model.state_dict())
    model.tie_weights(missing_keys=missing)
    return model, {"missing_keys": missing, "unexpected_keys": unused}
