"""A saved model's or adapter's files, and the hash that pins it whether it is saved or live."""

import hashlib
import json
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from boundlm.predictors.pretrained.adapter_keys import ADAPTER_WEIGHTS
from boundlm.predictors.pretrained.files import ADAPTER_CONFIG, fetch, only_pickled, read_json
from boundlm.support import local_copies
from boundlm.support.errors import InputError

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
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


def digest(config: Mapping[str, Any], tensors: Mapping[str, Tensor], further: Any = None) -> str:
    """It does not depend on how the tensors are split among files."""
    with ThreadPoolExecutor() as pool:
        contents = dict(zip(tensors, pool.map(_content, tensors.values()), strict=True))
    whole = json.dumps([_settings(config), contents, further or None], sort_keys=True, default=str)
    return hashlib.sha256(whole.encode()).hexdigest()


class Checkpoint:
    def __init__(
        self, name: str, revision: str | None = None, subfolder: str | None = None
    ) -> None:
        self.name, self.is_local = name, Path(name).expanduser().is_dir()
        self.revision, self._inside = revision, PurePosixPath(subfolder or "")
        if not re.fullmatch(r"(\w[\w.@+= -]*(/|$))*", subfolder or ""):
            raise InputError(f"--subfolder must name a folder inside {name}.")
        self.subfolder = str(self._inside) if subfolder else None
        if (path := self.fetch(ADAPTER_CONFIG, "config.json")) is None:
            raise InputError(
                f"{name} has no {self._inside / 'config.json'}, so it is not a transformers model. "
                "If the model lies deeper, give --subfolder."
            )
        self.folder, self.config = path.parent, read_json(path)
        self.is_adapter = path.name == ADAPTER_CONFIG
        # The Hub's cache keeps a file under its commit, from which all the others then come.
        self.revision = None if self.is_local else path.parents[len(self._inside.parts)].name

    def fetch(self, *files: str) -> Path | None:
        return fetch(self.name, *(str(self._inside / x) for x in files), revision=self.revision)

    @cached_property
    def files(self) -> list[Path]:
        first = self.fetch(*([ADAPTER_WEIGHTS] if self.is_adapter else [_WEIGHTS, _INDEX]))
        if first is None:
            raise only_pickled(self.name)
        if first.name != _INDEX:
            return [first]
        shards = sorted(set(read_json(first)["weight_map"].values()))
        found = [re.fullmatch(r"[^/\\]+\.safetensors", x) and self.fetch(x) for x in shards]
        if not all(found):
            raise InputError(f"{self.name} lacks safetensors files that its index lists.")
        return [self.folder / shard for shard in shards]

    def read(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        """The tensors, mapped and not copied, and the notes in which torchao describes its own."""
        tensors: dict[str, Tensor] = {}
        notes: dict[str, str] = {}
        for path in self.files:
            with safe_open(path, "pt") as file:
                tensors |= {key: file.get_tensor(key) for key in file.offset_keys()}
                notes |= file.metadata() or {}
        notes.pop("format", None)
        return tensors, notes

    def pins(self, sha256: str) -> dict[str, Any]:
        name = local_copies.named(self.name, sha256) if self.is_local else self.name
        place = {"revision": self.revision, "subfolder": self.subfolder}
        return {"name": name, "sha256": sha256, **place}
