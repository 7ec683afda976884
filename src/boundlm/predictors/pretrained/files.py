"""Finding a pretrained model's files, and pinning them by hash."""

import hashlib
import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from boundlm.corpus.downloads import download
from boundlm.predictors.pretrained.library import guarded
from boundlm.support.errors import InputError

ADAPTER_CONFIG = "adapter_config.json"
MAX_BASE_WEIGHTS = 1 << 34
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_PROVENANCE_KEYS = ("transformers_version", "_name_or_path")
# With these transformers would run code or read weights that the hash does not cover.
_REFUSED_KEYS = ("quantization_config", "transformers_weights", "configuration_files")


def count_weights(config: Any, is_encoder: bool = False) -> int:
    """Without allocating them."""
    from transformers import AutoModel, AutoModelForCausalLM

    factory = AutoModel if is_encoder else AutoModelForCausalLM
    with torch.device("meta"):
        model = factory.from_config(config, trust_remote_code=False)
    return sum(weight.numel() for weight in model.parameters())


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return content


def fetch(name: str, *files: str, revision: str | None = None) -> Path | None:
    """The first of `files` that a local folder or a model on the hub has."""
    if (folder := Path(name).expanduser()).is_dir():
        return next((folder / file for file in files if (folder / file).exists()), None)
    if folder.exists():
        raise InputError(f"{name} is a file. Give the folder that holds the model.")
    return download(name, *files, revision=revision)


def located(name: str, folder: Path) -> tuple[str, str | None]:
    """A local folder's absolute path, or a hub name with the commit that `folder` holds."""
    if Path(name).expanduser().is_dir():
        return str(folder.resolve()), None
    return name, folder.name if re.fullmatch("[0-9a-f]{40}", folder.name) else None


def sha256_of(config: dict[str, Any], weights: list[Path]) -> str:
    """Covers the configuration's values and the bytes of the weights."""
    values = {key: config[key] for key in config if key not in _PROVENANCE_KEYS}
    digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode())
    for path in weights:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def not_causal(name: str) -> InputError:
    return InputError(
        f"{name} is not a causal language model, so its scores are not probabilities of text. "
        "Use one that predicts the next token, such as GPT-2, Pythia, Llama or Qwen. "
        "An encoder such as BERT can be the --base of a classifier, with --label."
    )


def only_pickled(name: str) -> InputError:
    return InputError(
        f"{name} has no safetensors weights, and pickled weights can run code when "
        "loaded. If you trust them, load the model and call save_pretrained to convert it."
    )


def _is_encoder(config: dict[str, Any]) -> bool:
    """BERT and its kin are listed as causal too, but look ahead unless set up as decoders."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    masked = str(config.get("model_type")) in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    return masked and not config.get("is_decoder") and not config.get("is_encoder_decoder")


def _check_config(name: str, config: dict[str, Any], encoders: bool) -> None:
    """What can be refused before any weight is fetched or any corpus is read."""
    from transformers.models.auto import modeling_auto

    if not isinstance(config.get("text_config", {}), dict):
        raise InputError(f"{name} has a text_config in config.json that is not an object.")
    for key, value in [*config.items(), *config.get("text_config", {}).items()]:
        picks_code = "_implementation" in key and key != "cache_implementation"
        if (key in _REFUSED_KEYS or picks_code or key.startswith("__")) and value is not None:
            raise InputError(f"{name} sets {key} in config.json, which is not supported.")
    if encoders and _is_encoder(config):
        return
    causal = str(config.get("model_type")) in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if not causal and "auto_map" in config:
        raise InputError(
            f"{name} needs code of its own, which boundlm never runs. "
            "Use a model that transformers includes."
        )
    if not causal or config.get("is_encoder_decoder") or _is_encoder(config):
        raise not_causal(name)


def _weight_files(name: str, revision: str | None) -> list[Path]:
    first = fetch(name, _WEIGHTS, _INDEX, revision=revision)
    if first is None:
        raise only_pickled(name)
    files = [first]
    if first.name == _INDEX:
        for shard in sorted(set(read_json(first).get("weight_map", {}).values())):
            path = shard.endswith(".safetensors") and fetch(name, shard, revision=revision)
            if not path:
                raise InputError(f"{name} lacks safetensors files that its index lists.")
            files.append(path)
    return files


@dataclass(frozen=True)
class ModelFiles:
    name: str
    """The hub name, or the absolute path of a local folder."""
    folder: Path
    config: dict[str, Any]
    weights: list[Path]
    revision: str | None = None
    """The hub's commit."""

    @classmethod
    def find(cls, name: str, revision: str | None = None, encoders: bool = False) -> "ModelFiles":
        """With `encoders`, a model such as BERT is accepted too. Only a classifier can use one."""
        path = fetch(name, ADAPTER_CONFIG, "config.json", revision=revision)
        if path is None:
            raise InputError(f"{name} has no config.json, so it is not a transformers model.")
        if path.name == ADAPTER_CONFIG:
            raise InputError(f"{name} is an adapter. Use `boundlm compress {name} --base NAME`.")
        config, (full_name, revision) = read_json(path), located(name, path.parent)
        _check_config(name, config, encoders)
        files = cls(full_name, path.parent, config, [], revision)
        if (settings := files.settings).is_encoder_decoder:
            raise not_causal(name)
        with guarded(f"Cannot load {name}"):
            weights = count_weights(settings, files.is_encoder)
        if weights > MAX_BASE_WEIGHTS:
            raise InputError(
                f"{name} has {weights:,} weights, and a model file's base at most "
                f"{MAX_BASE_WEIGHTS:,}. `boundlm evaluate` takes a model of any size."
            )
        return replace(files, weights=_weight_files(name, revision))

    @property
    def settings(self) -> Any:
        """`config`, as transformers reads it."""
        from transformers import AutoConfig

        with guarded(f"Cannot load {self.name}"):
            return AutoConfig.from_pretrained(self.folder, trust_remote_code=False)

    @property
    def is_encoder(self) -> bool:
        return _is_encoder(self.config)

    def sha256(self) -> str:
        return sha256_of(self.config, self.weights)
