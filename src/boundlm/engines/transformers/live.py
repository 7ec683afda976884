"""An engine for a model in memory. Its hash is that of the folder that it would save."""

import json
from pathlib import Path
from typing import Any

import torch

from boundlm.corpus.tokenizer import Tokenizer
from boundlm.engines.transformers import adapter
from boundlm.engines.transformers.checkpoint import digest
from boundlm.engines.transformers.engine import TransformersEngine
from boundlm.engines.transformers.opening import as_tokenizer, open_saved
from boundlm.engines.transformers.weights import scheme_of
from boundlm.predictors.pretrained.library import guarded
from boundlm.support.errors import InputError

_QUANTISERS = {"torchao": "torchao", "optimum": "quanto", "bitsandbytes": "bitsandbytes"}
_ADAPTER_STATE = ("_active_adapter", "_disable_adapters", "merged_adapters")


def _pins(model: Any) -> dict[str, Any]:
    """The steps are those of `save_pretrained`. Adapters inside `model` are hashed with it."""
    from transformers.modeling_utils import (
        remove_tied_weights_from_state_dict,
        revert_weight_conversion,
    )

    config, tensors, notes = json.loads(model.config.to_json_string()), None, {}
    if quantiser := getattr(model, "hf_quantizer", None):
        tensors, notes = quantiser.get_state_dict_and_metadata(model)
    tensors = tensors or model.state_dict()
    if any(tensor.is_meta for tensor in tensors.values()):
        raise InputError("Some of the model's weights are offloaded. Save it, and give its folder.")
    libraries = {type(x).__module__.split(".")[0] for x in (*model.modules(), *model.parameters())}
    scheme = scheme_of(config) or next((y for x, y in _QUANTISERS.items() if x in libraries), None)
    if adapters := getattr(model, "peft_config", None):
        states = [getattr(x, key, None) for x in model.modules() for key in _ADAPTER_STATE]
        notes = {name: digest(x.to_dict(), {}, states) for name, x in adapters.items()}
    elif scheme != "quanto":
        tensors = remove_tied_weights_from_state_dict(tensors, model)
        tensors = revert_weight_conversion(model, tensors)
    sha256 = digest(config, tensors, notes)
    return {"name": f"local:{type(model).__name__}", "sha256": sha256, "quantisation": scheme}


def _without_adapter(model: Any) -> Any:
    """The base inside a peft model, or None unless it and one adapter are the whole model."""
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils.other import AuxiliaryTrainingWrapper

    status, config = model.get_model_status(), model.active_peft_config
    start = getattr(config, "init_lora_weights", True)
    is_altered = start not in (True, False, "gaussian", "eva", "orthogonal")
    is_altered |= getattr(config, "bias", "none") != "none"
    is_altered |= bool(getattr(config, "layer_replication", None))
    if is_altered or status.enabled is not True or status.merged_adapters:
        return None
    base = adapter.twin(model.get_base_model())
    for layer in base.modules():
        for name, child in list(layer.named_children()):
            while isinstance(child, BaseTunerLayer | AuxiliaryTrainingWrapper):
                is_tuner = isinstance(child, BaseTunerLayer)
                setattr(
                    layer, name, child := child.base_layer if is_tuner else child.original_module
                )
    del base.peft_config
    return base if len(status.active_adapters) == 1 else None


def _dtype(model: Any) -> str:
    return str(model.dtype).removeprefix("torch.")


def _with_adapter(model: Any, tokenizer: Tokenizer, base: Any, name: str) -> TransformersEngine:
    import peft

    settings, under = model.active_peft_config.to_dict(), None
    adapter.check_settings("The model", settings)
    if isinstance(base, torch.nn.Module):
        under = open_live(base, tokenizer, None, None)
    elif base is not None:
        under = open_saved(str(base), str(model.device), tokenizer=tokenizer, dtype=_dtype(model))
    inner, made_for = _without_adapter(model), adapter.made_for(settings)
    pins = _pins(model.get_base_model() if inner is None else inner)
    if inner is not None:
        # A published base keeps its own name and hash, if it is the one inside.
        if under is None or _pins(under.model)["sha256"] == pins["sha256"]:
            under = under or TransformersEngine(inner, tokenizer, pins, is_live=True)
            pins["sha256"], made_for = under.pins["sha256"], under.pins["name"]
        options = {"adapter_name": model.active_adapter, "save_embedding_layers": False}
        tensors = peft.get_peft_model_state_dict(model, **options)
        pins["sha256"] = digest(settings, tensors, pins["sha256"])
    pins |= {"name": name, "made_for": made_for}
    return TransformersEngine(model, tokenizer, pins, under, is_live=True)


def open_live(model: Any, tokenizer: Any, base: Any, dtype: str | None) -> TransformersEngine:
    """It runs where and as it is."""
    if not isinstance(model, torch.nn.Module) or tokenizer is None:
        raise InputError(
            "A model is a name, a path, or a transformers or peft model with its tokenizer=."
        )
    with guarded("Cannot read the model"):
        from accelerate.utils import extract_model_from_parallel

        model = extract_model_from_parallel(getattr(model, "_orig_mod", model))
        name, reader = f"local:{type(model).__name__}", as_tokenizer(tokenizer)
        if not isinstance(tokenizer, str | Path | Tokenizer) and reader.name != "bytes":
            reader.name = name  # So that `verify` looks for it beside the saved model.
        if dtype not in (None, "auto", _dtype(model)):
            raise InputError(f"A live model is run as it is, in {_dtype(model)}, not in {dtype}.")
        if hasattr(model, "get_base_model"):
            return _with_adapter(model, reader, base, name)
        return TransformersEngine(model, reader, _pins(model), is_live=True)
