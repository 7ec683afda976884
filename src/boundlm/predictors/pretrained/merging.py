"""A peft adapter, loaded by peft and merged into its base."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from boundlm.predictors.devices import exact_float32
from boundlm.predictors.pretrained.adapter_keys import PREFIX, mended_key, read_tensors
from boundlm.predictors.pretrained.backbone import Pretrained
from boundlm.predictors.pretrained.library import guarded
from boundlm.support.errors import InputError

_UNMERGEABLE = "Only an adapter that peft can merge into its base's weights can be scored."


def _config(name: str, settings: dict[str, Any]) -> Any:
    from peft import PeftConfig

    if settings.get("task_type") not in (None, "CAUSAL_LM", "FEATURE_EXTRACTION"):
        raise InputError(f"{name} is an adapter for {settings['task_type']}, not for CAUSAL_LM.")
    # With these, peft would read files or import modules that the adapter names.
    if settings.get("peft_type") == "XLORA" or settings.get("megatron_config"):
        raise InputError(f"{name} needs files or code from elsewhere. {_UNMERGEABLE}")
    config = PeftConfig.from_peft_type(**{**settings, "task_type": None})
    if config.is_prompt_learning:
        raise InputError(f"{name} holds a learned prompt ({settings['peft_type']}). {_UNMERGEABLE}")
    # With no name, peft asks the hub nothing about the base.
    config.base_model_name_or_path, config.inference_mode = None, True
    return config


def _make_room(model: Any, tensors: dict[str, Tensor]) -> None:
    """For tokens that were added in training. A new row stays NaN unless the adapter has it."""
    ends = model.get_input_embeddings(), model.get_output_embeddings()
    paths = [PREFIX + path for path, layer in model.named_modules() if layer in ends]
    keys = [f"{path}.{name}" for path in paths for name in ("weight", "base_layer.weight")]
    before = len(ends[0].weight)
    if (rows := max((len(tensors[key]) for key in keys if key in tensors), default=0)) > before:
        model.resize_token_embeddings(rows, mean_resizing=False)
        for layer in model.get_input_embeddings(), model.get_output_embeddings():
            layer.weight[before:] = math.nan


def _untie(model: nn.Module) -> None:
    """Otherwise merging a change into the head would also change a tied embedding."""
    seen: set[int] = set()
    for layer in model.modules():
        if isinstance(layer, nn.Linear | nn.Embedding):
            if id(layer.weight) in seen:
                layer.weight = nn.Parameter(layer.weight.clone(), requires_grad=False)
            seen.add(id(layer.weight))


def _layout(model: nn.Module) -> dict[str, type]:
    return {path: type(layer) for path, layer in model.named_modules(remove_duplicate=False)}


def _merged(name: str, config: Any, tensors: dict[str, Tensor], model: Any, ids: Tensor) -> Any:
    from peft import PeftModel, get_peft_model_state_dict, set_peft_model_state_dict

    _make_room(model, tensors)
    layout = _layout(model)
    wrapped = PeftModel(model, config).eval()
    needed = get_peft_model_state_dict(wrapped, save_embedding_layers=False)
    # peft itself only warns of a missing weight, and goes on with the base's scores.
    if missing := set(needed) - set(tensors):
        raise InputError(f"{name} lacks the weight {min(missing)}. Is --base its real base?")
    loaded: Any = set_peft_model_state_dict(wrapped, tensors)
    if extra := loaded.unexpected_keys:
        raise InputError(f"The weight {min(extra)} of {name} has no place in this --base.")
    apart = wrapped(input_ids=ids).logits
    if not apart.isfinite().all() or not all(x.isfinite().all() for x in model.parameters()):
        raise InputError(f"{name} has a weight that is not finite, or a new token without one.")
    _untie(wrapped)
    merged = wrapped.merge_and_unload()
    if _layout(merged) != layout:
        raise InputError(f"{name} adds or replaces layers of its base. {_UNMERGEABLE}")
    gaps = merged(input_ids=ids).logits.softmax(-1) - apart.softmax(-1)
    if not gaps.abs().sum(-1).max() < 0.05:
        raise InputError(f"{name} predicts otherwise once it is merged. {_UNMERGEABLE}")
    return merged


def merge_adapter(
    name: str, settings: dict[str, Any], weights: Path, base: Pretrained
) -> Pretrained:
    """It uses up `base`."""
    tensors = {mended_key(key, base.model): x for key, x in read_tensors(weights).items()}
    with exact_float32(base.device), guarded(f"peft cannot load {name} on this base and merge it"):
        # Some starts, such as fast PiSSA, alter the base by a randomised method.
        torch.default_generator.manual_seed(0)
        model = _merged(name, _config(name, settings), tensors, base.model, base.probe())
    merged = Pretrained(model)
    merged.check(name)
    merged.own_opening = base.own_opening
    return merged
