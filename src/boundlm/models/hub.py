"""Finding a pretrained model's files, and pinning them by hash."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boundlm.errors import InputError

_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_PROVENANCE_KEYS = ("transformers_version", "_name_or_path")
# With these transformers would run code or read weights that the hash does not cover.
_REFUSED_KEYS = ("quantization_config", "transformers_weights")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return content


def find_folder(name: str, patterns: list[str]) -> Path:
    """A local folder, or the hub's files that match `patterns`."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except errors.LocalEntryNotFoundError:
        raise InputError(
            f"Cannot download the model {name!r}: check its name and the network, "
            "or give the folder of a local copy."
        ) from None
    except (OSError, ValueError):
        raise InputError(
            f"{name!r} is neither a folder nor a model that Hugging Face lets you download. "
            "Check the name, or give the folder of a local copy with --base."
        ) from None


@dataclass(frozen=True)
class ModelFiles:
    name: str
    """The hub name, or the absolute path of a local folder."""
    folder: Path
    config: dict[str, Any]
    weights: list[Path]

    @classmethod
    def find(cls, name: str) -> "ModelFiles":
        folder = find_folder(name, ["config.json", "model*.safetensors", _INDEX])
        if (folder / "adapter_config.json").exists():
            raise InputError(f"{name} is an adapter. Use `boundlm compress {name} --base NAME`.")
        if not (folder / "config.json").exists():
            raise InputError(f"{name} has no config.json, so it is not a transformers model.")
        config = read_json(folder / "config.json")
        for key in config:
            if key in _REFUSED_KEYS or key.endswith("_implementation"):
                raise InputError(f"{name} sets {key} in config.json, which is not supported.")
        if (folder / _WEIGHTS).exists():
            weights = [folder / _WEIGHTS]
        elif (folder / _INDEX).exists():
            shards = sorted(set(read_json(folder / _INDEX).get("weight_map", {}).values()))
            weights = [folder / _INDEX, *(folder / shard for shard in shards)]
            if not all(path.suffix == ".safetensors" and path.exists() for path in weights[1:]):
                raise InputError(f"{name} lacks safetensors files that its index lists.")
        else:
            raise InputError(
                f"{name} has no safetensors weights, and pickled weights can run code when "
                "loaded. If you trust them, load the model and call save_pretrained to convert it."
            )
        return cls(str(folder.resolve()) if Path(name).is_dir() else name, folder, config, weights)

    def sha256(self) -> str:
        """Covers the configuration's values and the bytes of the weights."""
        values = {key: self.config[key] for key in self.config if key not in _PROVENANCE_KEYS}
        digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode())
        for path in self.weights:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()
