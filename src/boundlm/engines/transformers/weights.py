"""Loading a checkpoint by transformers, so that every weight is used and nothing else is."""

import os
import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from boundlm.engines.transformers.checkpoint import Checkpoint, digest
from boundlm.predictors.devices import pick_device
from boundlm.predictors.pretrained.files import not_causal, read_json
from boundlm.predictors.pretrained.library import guarded
from boundlm.support.errors import InputError

_DTYPES = ("float32", "bfloat16", "float16", "auto")
_QUANTO_MAP = "quanto_qmap.json"
_KERNELS_FROM_THE_HUB = ("fp8", "mxfp8", "mxfp4")
_OLD_MASKS = re.compile(r"\.(attn|attention)\.(masked_)?bias$")
_SPARE_MEMORY = 1.25


def scheme_of(config: dict[str, Any]) -> str | None:
    """The name of the quantisation that a config.json declares."""
    key = "quantization_config"
    if not (stated := config.get(key) or (config.get("text_config") or {}).get(key)):
        return None
    if stated.get("load_in_4bit") or stated.get("load_in_8bit"):
        kind = stated.get("bnb_4bit_quant_type", "fp4") if stated.get("load_in_4bit") else "int8"
        return f"bitsandbytes {kind}"
    kinds = [stated.get("format"), stated.get("weights"), stated.get("bits")]
    if isinstance(by_layer := stated.get("quant_type"), dict):
        kinds.insert(0, by_layer.get("default", {}).get("_type"))
    return " ".join(map(str, [stated.get("quant_method"), *filter(None, kinds)][:2]))


def _configuration(checkpoint: Checkpoint) -> Any:
    """Whatever can be refused before a weight is fetched is refused here."""
    from transformers import AutoConfig
    from transformers.models.auto import modeling_auto
    from transformers.quantizers import AutoHfQuantizer

    name, values = checkpoint.name, checkpoint.config
    family = str(values.get("model_type"))
    if family not in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        if "auto_map" in values:
            raise InputError(f"{name} needs code of its own, which boundlm never runs.")
        raise not_causal(name)
    is_encoder = family in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if values.get("is_encoder_decoder") or (is_encoder and not values.get("is_decoder")):
        raise not_causal(name)
    others = ("configuration_files", "transformers_weights")
    stated = values | (values.get("text_config") or {})
    if any(map(stated.get, others)) or any(checkpoint.folder.glob("shard-*.safetensors")):
        raise InputError(
            f"{name} would make transformers read files that no hash pins. "
            "Load it, and save it to an empty folder with save_pretrained."
        )
    config = AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=False)
    for part in (config, config.get_text_config()):
        if scheme := getattr(part, "quantization_config", None):
            # transformers would go on without it.
            if not AutoHfQuantizer.supports_quant_method(scheme):
                raise ValueError("transformers does not know that scheme")
            if scheme.get("quant_method") in _KERNELS_FROM_THE_HUB:
                scheme["dequantize"] = True
    return config


def _device_map(device: str | None) -> Any:
    chosen = pick_device(device)
    spreads = chosen.type == "cuda" and ":" not in str(device) and "LOCAL_RANK" not in os.environ
    return "auto" if spreads else {"": chosen}


def _fits_in_float32(tensors: dict[str, Tensor], device_map: Any) -> bool:
    from accelerate.utils import get_max_memory

    free = get_max_memory()
    if device_map == "auto":
        room = sum(size for place, size in free.items() if isinstance(place, int))
    else:
        place = device_map[""]
        room = free[place.index if place.type == "cuda" else place.type]
    return 4 * sum(map(Tensor.numel, tensors.values())) * _SPARE_MEMORY < room


def _by_quanto(config: Any, tensors: dict[str, Tensor], layers: Path, **options: Any) -> Any:
    """transformers neither writes nor reads what quanto saves."""
    from accelerate import init_empty_weights
    from optimum.quanto import requantize
    from transformers import AutoModelForCausalLM

    dtype = config.dtype if options["dtype"] == "auto" else getattr(torch, options["dtype"])
    with init_empty_weights():
        model = AutoModelForCausalLM.from_config(config, dtype=dtype, trust_remote_code=False)
    requantize(model, dict(tensors), read_json(layers), options["device"])
    missing = set(model.state_dict()) - set(tensors)
    model.tie_weights(missing_keys=missing)
    return model, {
        "missing_keys": missing,
        "unexpected_keys": set(tensors) - set(model.state_dict()),
    }


def load_weights(
    checkpoint: Checkpoint, device: str | None, dtype: str | None
) -> tuple[Any, dict[str, Any]]:
    """The model and its pins."""
    if dtype not in (None, *_DTYPES):
        raise InputError(f"Unknown --dtype {dtype!r}. Use one of {', '.join(_DTYPES)}.")
    name, device_map = checkpoint.name, _device_map(device)
    with guarded(f"Cannot read {name}"):
        scheme = scheme_of(checkpoint.config)
    failure = f"Cannot load {name}"
    if scheme:
        failure = (
            f"{name} is quantised by {scheme}, which cannot run here. Install what it needs, or "
            "serve the model and give --server. The cause"
        )
    with guarded(failure):
        from transformers import AutoModelForCausalLM

        config, (tensors, notes) = _configuration(checkpoint), checkpoint.read()
        if any(key.endswith("weight._scale") for key in tensors):
            layers = checkpoint.fetch(_QUANTO_MAP) or checkpoint.folder / _QUANTO_MAP
            scheme, notes = "quanto", notes | read_json(layers)
            options = {"dtype": dtype or "auto", "device": pick_device(device)}
            model, report = _by_quanto(config, tensors, layers, **options)
        else:
            is_widened = not scheme and not dtype and _fits_in_float32(tensors, device_map)
            model, report = AutoModelForCausalLM.from_pretrained(
                checkpoint.folder,
                config=config,
                dtype="float32" if is_widened else dtype or "auto",
                device_map=device_map,
                use_safetensors=True,
                trust_remote_code=False,
                attn_implementation=None,
                experts_implementation=None,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # They are refused below, by name.
                # A model that was saved under `torch.compile` has that wrapper's name in its keys.
                key_mapping={r"_orig_mod\.": ""} if "_orig_mod." in "".join(tensors) else None,
            )
        sha256 = digest(checkpoint.config, tensors, notes)
    if unused := [key for key in report["unexpected_keys"] if not _OLD_MASKS.search(key)]:
        raise InputError(
            f"transformers would leave {len(unused)} weights of {name} unused, such as "
            f"{min(unused)}, and so score another model. If they are scales, config.json must "
            "declare their scheme as quantization_config; or serve the model and give --server."
        )
    # transformers fills these at random.
    if absent := [*report["missing_keys"], *(x[0] for x in report.get("mismatched_keys", ()))]:
        raise InputError(f"{name} lacks the weight {min(absent)}, or has it in another shape.")
    return model, checkpoint.pins(sha256) | {"quantisation": scheme}
