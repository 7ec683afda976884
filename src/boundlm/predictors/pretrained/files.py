"""A saved model as a model file pins it, and what such a base may not be."""

import hashlib
import json
from typing import Any

import torch

from boundlm.predictors.pretrained.library import guarded
from boundlm.predictors.pretrained.saved import SavedModel, not_causal
from boundlm.support.errors import InputError
from boundlm.support.files import file_sha256

MAX_BASE_WEIGHTS = 1 << 34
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


class ModelFiles(SavedModel):
    """Its `name` is the Hub's, or the absolute path of a local folder."""

    def __init__(self, name: str, revision: str | None = None) -> None:
        super().__init__(name, revision)
        self.name = str(self.folder.resolve()) if self.is_local else name

    @classmethod
    def find(cls, name: str, revision: str | None = None, encoders: bool = False) -> "ModelFiles":
        """With `encoders`, a model such as BERT is accepted too. Only a classifier can use one."""
        files = cls(name, revision)
        if files.is_adapter:
            raise InputError(f"{name} is an adapter. Use `boundlm compress {name} --base NAME`.")
        if not isinstance(text_config := files.config.get("text_config", {}), dict):
            raise InputError(f"{name} has a text_config in config.json that is not an object.")
        for key, value in [*files.config.items(), *text_config.items()]:
            picks_code = "_implementation" in key and key != "cache_implementation"
            if (key in _REFUSED_KEYS or picks_code or key.startswith("__")) and value is not None:
                raise InputError(f"{name} sets {key} in config.json, which is not supported.")
        if not (encoders and files.is_encoder):
            files.check_causal()
        if (settings := files.settings).is_encoder_decoder:
            raise not_causal(name)
        with guarded(f"Cannot load {name}"):
            count = count_weights(settings, files.is_encoder)
        if count > MAX_BASE_WEIGHTS:
            raise InputError(
                f"{name} has {count:,} weights, and a model file's base at most "
                f"{MAX_BASE_WEIGHTS:,}. `boundlm evaluate` takes a model of any size."
            )
        _ = files.weights  # A failed download is told before any corpus is read.
        return files

    @property
    def settings(self) -> Any:
        """`config`, as transformers reads it."""
        from transformers import AutoConfig

        with guarded(f"Cannot load {self.name}"):
            return AutoConfig.from_pretrained(self.folder, trust_remote_code=False)

    def sha256(self) -> str:
        """Covers the configuration's values and the bytes of the weights."""
        values = {key: value for key, value in self.config.items() if key not in _PROVENANCE_KEYS}
        digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode())
        for path in self.weights:
            digest.update(bytes.fromhex(file_sha256(path)))
        return digest.hexdigest()
