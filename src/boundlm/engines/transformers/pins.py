"""What a certificate says of a model: a hash that is the same saved or live, and its scheme."""

import hashlib
import json
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from boundlm.predictors.pretrained.saved import SavedModel
from boundlm.support import local_copies

# Saving rewrites these, and none decides a score that `dtype` or the base's hash does not pin.
_UNHASHED = re.compile(
    "(transformers|peft)_version|(_|base_model_)name_or_path|revision|(torch_)?dtype"
    "|architectures|auto_mapping|inference_mode|use_cache"
)


def _settings(values: Mapping[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in values.items() if not _UNHASHED.fullmatch(key)}
    # Saving writes these sets in any order.
    sets = [key for key in kept if key.endswith("_modules") and isinstance(kept[key], list | set)]
    kept |= {key: sorted(kept[key]) for key in sets}
    towers = [key for key in kept if re.fullmatch("(text|vision|audio)_config", key) and kept[key]]
    return kept | {key: _settings(kept[key]) for key in towers}


def _content(tensor: Any) -> Any:
    if hasattr(tensor, "__tensor_flatten__"):  # A quantised tensor is made of plain ones.
        names, layout = tensor.__tensor_flatten__()
        return [repr(layout), *(_content(getattr(tensor, name)) for name in names)]
    data = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return [str(tensor.dtype), list(tensor.shape), hashlib.sha256(data).hexdigest()]


def digest(config: Mapping[str, Any], tensors: Mapping[str, Any], further: Any = None) -> str:
    """It does not depend on how the tensors are split among files."""
    with ThreadPoolExecutor() as pool:
        contents = dict(zip(tensors, pool.map(_content, tensors.values()), strict=True))
    whole = json.dumps([_settings(config), contents, further or None], sort_keys=True, default=str)
    return hashlib.sha256(whole.encode()).hexdigest()


def pins_of(saved: SavedModel, sha256: str) -> dict[str, Any]:
    name = local_copies.named(saved.name, sha256) if saved.is_local else saved.name
    place = {"revision": saved.revision, "subfolder": saved.subfolder}
    return {"name": name, "sha256": sha256, **place}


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
