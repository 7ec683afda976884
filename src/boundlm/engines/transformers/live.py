"""An engine for a model in memory. Its hash is that of the folder that it would save."""

import json
from typing import Any

import torch

from boundlm.corpus.tokenizer import Tokenizer, live_tokenizer
from boundlm.engines.transformers.adapter import made_for
from boundlm.engines.transformers.checkpoint import open_checkpoint
from boundlm.engines.transformers.engine import TransformersEngine
from boundlm.engines.transformers.pins import digest, scheme_of
from boundlm.predictors.pretrained.adapter import check_adapter, twin
from boundlm.predictors.pretrained.library import guarded
from boundlm.predictors.pretrained.saved import SavedModel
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
    is_applied = status.enabled is True and not status.merged_adapters
    if is_altered or not is_applied or len(status.active_adapters) != 1:
        return None
    base = twin(model.get_base_model())
    for layer in base.modules():
        for name, child in list(layer.named_children()):
            while isinstance(child, BaseTunerLayer | AuxiliaryTrainingWrapper):
                is_tuner = isinstance(child, BaseTunerLayer)
                child = getattr(child, "base_layer" if is_tuner else "original_module")
            setattr(layer, name, child)
    del base.peft_config
    return base


def _with_adapter(model: Any, tokenizer: Tokenizer, base: Any, dtype: str) -> TransformersEngine:
    import peft

    settings, under = model.active_peft_config.to_dict(), None
    check_adapter("The model", settings)
    if isinstance(base, torch.nn.Module):
        under = open_live(base, tokenizer, None, None)
    elif base is not None:
        under = open_checkpoint(SavedModel(str(base)), tokenizer, str(model.device), dtype)
    inner = _without_adapter(model)
    pins = _pins(model.get_base_model() if inner is None else inner)
    named = {"name": f"local:{type(model).__name__}", "made_for": made_for(settings)}
    if inner is not None:
        # A published base keeps its own name and hash, if it is the one inside.
        if under is None or _pins(under.model)["sha256"] == pins["sha256"]:
            under = under or TransformersEngine(inner, tokenizer, pins, is_live=True)
            pins["sha256"], named["made_for"] = under.pins["sha256"], under.pins["name"]
        options = {"adapter_name": model.active_adapter, "save_embedding_layers": False}
        tensors = peft.get_peft_model_state_dict(model, **options)
        pins["sha256"] = digest(settings, tensors, pins["sha256"])
    return TransformersEngine(model, tokenizer, pins | named, under, is_live=True)


def open_live(model: Any, tokenizer: Any, base: Any, dtype: str | None) -> TransformersEngine:
    """It runs where and as it is."""
    if not isinstance(model, torch.nn.Module) or tokenizer is None:
        raise InputError(
            "A model is a name, a path, or a transformers or peft model with its tokenizer=."
        )
    with guarded("Cannot read the model"):
        from accelerate.utils import extract_model_from_parallel

        model = extract_model_from_parallel(getattr(model, "_orig_mod", model))
        if dtype not in (None, "auto", own := str(model.dtype).removeprefix("torch.")):
            raise InputError(f"A live model is run as it is, in {own}, not in {dtype}.")
        if not isinstance(tokenizer, Tokenizer):
            tokenizer = live_tokenizer(tokenizer)
            if tokenizer.name != "bytes":  # So that `verify` looks for it beside the saved model.
                tokenizer.name = f"local:{type(model).__name__}"
        if hasattr(model, "get_base_model"):
            return _with_adapter(model, tokenizer, base, own)
        return TransformersEngine(model, tokenizer, _pins(model), is_live=True)
