"""Reading a peft LoRA adapter as changes to its base, without peft."""

import math
import re
from typing import Any

from torch import Tensor

from boundlm.interop.differences import difference, weight_of, without_inherited
from boundlm.predictors.network.backbone import Changes, LowRank, Site, dense
from boundlm.predictors.pretrained.adapter_keys import (
    ADAPTER_WEIGHTS,
    PREFIX,
    mended_key,
    read_tensors,
)
from boundlm.predictors.pretrained.backbone import Pretrained
from boundlm.predictors.pretrained.files import ADAPTER_CONFIG, fetch, only_pickled, read_json
from boundlm.support.errors import InputError

# With any of these, a layer computes something other than its base plus a scaled product.
_VARIANTS = (
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "monteclora_config",
    "layer_replication",
    "target_parameters",
    "trainable_token_indices",
)
# The other starts (PiSSA, OLoRA, LoftQ and more) also change the base's own weights.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal", "mica", "nora")
_FACTOR = re.compile(r"(.+)\.(lora_[AB]\.weight|lora_B\.bias|lora_embedding_[AB])")
_MERGE = "Merge it with peft's merge_and_unload, and compress the merged model with --base."


def adapter_settings(name: str) -> dict[str, Any] | None:
    """None if `name` is not an adapter."""
    first = fetch(name, ADAPTER_CONFIG, "config.json")
    if first is None or not (first.parent / ADAPTER_CONFIG).exists():
        return None
    settings = read_json(first.parent / ADAPTER_CONFIG)
    if settings.get("peft_type") != "LORA":
        raise InputError(f"{name} is a {settings.get('peft_type')} adapter, not LoRA. {_MERGE}")
    for key in _VARIANTS:
        if settings.get(key):
            raise InputError(f"{name} sets {key}, so it is not a plain low-rank change. {_MERGE}")
    if (start := settings.get("init_lora_weights", True)) not in _PLAIN_STARTS:
        raise InputError(f"{name} was started with {start}, which also alters its base. {_MERGE}")
    return settings


def _scale(settings: dict[str, Any], layer: str, rank: int) -> float:
    patterns = (settings.get("alpha_pattern") or {}).items()
    alphas = (alpha for pattern, alpha in patterns if re.match(rf"(.*\.)?({pattern})$", layer))
    alpha = next(alphas, settings.get("lora_alpha", 8))
    return float(alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank))


def read_adapter(name: str, settings: dict[str, Any], base: Pretrained) -> Changes:
    """Every tensor must find its place: one left out would give another model than the user's."""
    path = fetch(name, ADAPTER_WEIGHTS)
    if path is None:
        raise only_pickled(name)
    # Some versions of transformers call GPT-NeoX's head embed_out.
    sites = {"embed_out.weight": base.head, **{site.name: site for site in base.sites}}
    changes: Changes = {}

    def misfit(key: str) -> InputError:
        return InputError(
            f"The tensor {key} of {name} does not fit the base. Name the causal language model "
            "that it was trained on as --base; its vocabulary must not have been resized."
        )

    def site_of(key: str, shape: tuple[int, ...]) -> Site:
        if key not in sites or sites[key].shape != shape:
            raise misfit(key)
        return sites[key]

    def add(site: Site, change: Tensor | LowRank) -> None:
        if dense(change).any():
            changes[site] = dense(changes[site]) + dense(change) if site in changes else change

    layers: dict[str, dict[str, Tensor]] = {}
    trained_as: dict[str, str] = {}  # The names that `alpha_pattern` was matched against.
    for saved, tensor in read_tensors(path).items():
        key = mended_key(saved, base.model).removeprefix(PREFIX).replace(".base_layer.", ".")
        if match := _FACTOR.fullmatch(key):
            trained_as[match[1]] = saved.split(PREFIX, 1)[-1].removesuffix(f".{match[2]}")
            layers.setdefault(match[1], {})[match[2]] = tensor.float()
            continue
        # A trained bias, or a layer of modules_to_save: whole, and in the model's own layout.
        tensor = tensor.T if key in sites and sites[key].transposed else tensor
        site = site_of(key, tuple(tensor.shape))
        if (change := difference(tensor, weight_of(base, site))) is not None:
            add(site, change)
    for layer, parts in layers.items():
        # Factors are (outputs, inputs) whatever fan_in_fan_out says; an embedding's are reversed.
        if set(parts) == {"lora_embedding_A", "lora_embedding_B"}:
            up, down = parts["lora_embedding_A"].T, parts["lora_embedding_B"].T
        elif set(parts) - {"lora_B.bias"} == {"lora_A.weight", "lora_B.weight"}:
            up, down = parts["lora_B.weight"], parts["lora_A.weight"]
        else:
            raise misfit(f"{layer}.{min(parts)}")
        if not (up.ndim == down.ndim == 2 and up.shape[1] == len(down) > 0):
            raise misfit(f"{layer}.{min(parts)}")
        scale = _scale(settings, trained_as[layer], len(down))
        add(site_of(f"{layer}.weight", (len(up), down.shape[1])), LowRank(up * scale, down))
        if (bias := parts.get("lora_B.bias")) is not None:
            if f"{layer}.bias" not in sites:
                raise InputError(
                    f"{name} gives {layer} a bias, which the base has no place for. "
                    "Train it without lora_bias."
                )
            add(site_of(f"{layer}.bias", tuple(bias.shape)), bias * scale)
    return without_inherited(changes, base)
