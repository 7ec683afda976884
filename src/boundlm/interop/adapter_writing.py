"""Writing a fine-tune as a peft LoRA adapter, without peft."""

import json
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from boundlm.predictors.network.backbone import LowRank, Site, tensors_of
from boundlm.predictors.network.model import Network
from boundlm.predictors.pretrained.adapter import PREFIX
from boundlm.predictors.pretrained.saved import ADAPTER_CONFIG, ADAPTER_WEIGHTS


def _layer(site: Site) -> str:
    return site.name.rpartition(".")[0]


def _is_zero(change: Tensor | LowRank) -> bool:
    return not all(part.any() for part in tensors_of(change))


def _whole_layers(rung: Network) -> list[str]:
    """The changed layers that an adapter must hold whole, as `modules_to_save`.

    A tied head or embedding is among them: peft would merge factors into the matrix that both
    share, but it gives a saved layer a matrix of its own.
    """
    head, tied_to = rung.backbone.head, rung.backbone.tied_to
    changed = {site: change for site, change in rung.changes.items() if not _is_zero(change)}
    sites = {site for site, change in changed.items() if not isinstance(change, LowRank)}
    if tied_to in changed:
        sites |= {tied_to, head}
    if tied_to is not None and head in changed:
        sites.add(head)
    return sorted(set(map(_layer, sites)))


def low_rank_layers(rung: Network) -> dict[Site, LowRank]:
    """Empty if the rung cannot be an adapter."""
    backbone, whole = rung.backbone, _whole_layers(rung)
    # Saving a block whole would swallow the layers inside it.
    if any(any(backbone.model.get_submodule(layer).children()) for layer in whole):
        return {}
    tied = () if backbone.tied_to is None else (backbone.tied_to, backbone.head)
    return {
        site: change
        for site, change in rung.changes.items()
        if isinstance(change, LowRank) and site not in tied and _layer(site) not in whole
    }


def write_adapter(rung: Network, base: str, revision: str | None, folder: Path) -> None:
    factors, whole = low_rank_layers(rung), _whole_layers(rung)
    tensors = {
        site.name: rung.weight(site) for site in rung.backbone.sites if _layer(site) in whole
    }
    for site, (up, down) in factors.items():
        parts = {"lora_A.weight": down, "lora_B.weight": up}
        if "embedding" in site.roles:
            parts = {"lora_embedding_A": up.T, "lora_embedding_B": down.T}
        tensors |= {f"{_layer(site)}.{name}": part for name, part in parts.items()}
    rank = rung.spec.parameterisation.rank
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "revision": revision,
        "r": rank,
        "lora_alpha": rank,  # The factors hold their scale already.
        "target_modules": [_layer(site) for site in factors],
        "modules_to_save": whole or None,
        "fan_in_fan_out": any(site.transposed for site in factors),
        "inference_mode": True,
    }
    (folder / ADAPTER_CONFIG).write_text(json.dumps(settings, indent=2) + "\n")
    # safetensors refuses tensors that share memory.
    apart = {PREFIX + key: tensor.detach().contiguous().clone() for key, tensor in tensors.items()}
    save_file(apart, folder / ADAPTER_WEIGHTS, {"format": "pt"})
