"""The files of a transformers model or a peft adapter, in a folder or on the Hub."""

import json
import re
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from boundlm.support.errors import InputError
from boundlm.support.local_copies import SUBFOLDER

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "tokenizer.model")
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_OLD_MASKS = re.compile(r"\.(attn|attention)\.(masked_)?bias$")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return content


def not_causal(name: str) -> InputError:
    return InputError(
        f"{name} is not a causal language model, so its scores are not probabilities of text. "
        "Use one that predicts the next token, such as GPT-2, Pythia, Llama or Qwen. "
        "An encoder such as BERT can be the --base of a classifier, with --label."
    )


def count_unused(name: str, report: dict[str, Any], is_refused: bool = True) -> int:
    unused = [key for key in report["unexpected_keys"] if not _OLD_MASKS.search(key)]
    if unused and is_refused:
        raise InputError(
            f"transformers would leave {len(unused)} weights of {name} unused, such as "
            f"{min(unused)}, and so score another model. If they are scales, config.json must "
            "declare their scheme as quantization_config; or serve the model and give --server."
        )
    return len(unused)


class SavedModel:
    """Only its configuration is fetched at once, so that it can be refused before its weights."""

    def __init__(
        self, name: str, revision: str | None = None, subfolder: str | None = None
    ) -> None:
        if not SUBFOLDER.fullmatch(subfolder or ""):
            raise InputError(f"--subfolder must name a folder inside {name}.")
        if Path(name).expanduser().is_file():
            raise InputError(f"{name} is a file. Give the folder that holds the model.")
        self.name, self.is_local = name, Path(name).expanduser().is_dir()
        self.revision, self._inside = revision, PurePosixPath(subfolder or "")
        self.subfolder = str(self._inside) if subfolder else None
        if (path := self.fetch(ADAPTER_CONFIG, "config.json")) is None:
            raise InputError(
                f"{name} has no {self._inside / 'config.json'}, so it is not a transformers model. "
                "If the model lies deeper, give that folder, or to `evaluate` its --subfolder."
            )
        self.folder, self.config = path.parent, read_json(path)
        self.is_adapter = path.name == ADAPTER_CONFIG
        # The Hub's cache keeps a file under its commit, from which all the others then come.
        self.revision = None if self.is_local else path.parents[len(self._inside.parts)].name

    def fetch(self, *files: str) -> Path | None:
        """The first of `files` that it has."""
        inside = [str(self._inside / file) for file in files]
        if not self.is_local:
            from boundlm.corpus.downloads import download

            return download(self.name, *inside, revision=self.revision)
        return next(filter(Path.exists, map(Path(self.name).expanduser().joinpath, inside)), None)

    @cached_property
    def weights(self) -> list[Path]:
        """One file, or an index and then its shards."""
        first = self.fetch(ADAPTER_WEIGHTS) if self.is_adapter else self.fetch(_WEIGHTS, _INDEX)
        if first is None:
            raise InputError(
                f"{self.name} has no safetensors weights, and pickled weights can run code when "
                "loaded. If you trust them, load the model and call save_pretrained to convert it."
            )
        files, index = [first], read_json(first) if first.name == _INDEX else {}
        for shard in sorted(set(index.get("weight_map", {}).values())):
            is_outside = PureWindowsPath(shard).anchor or ".." in PureWindowsPath(shard).parts
            if is_outside or not shard.endswith(".safetensors") or not (path := self.fetch(shard)):
                raise InputError(f"{self.name} lacks safetensors files that its index lists.")
            files.append(path)
        return files

    @property
    def is_encoder(self) -> bool:
        """BERT and its kin are listed as causal too, but look ahead unless set up as decoders."""
        from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

        is_masked = str(self.config.get("model_type")) in MODEL_FOR_MASKED_LM_MAPPING_NAMES
        return is_masked and not any(map(self.config.get, ("is_decoder", "is_encoder_decoder")))

    def check_causal(self) -> None:
        from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

        is_listed = str(self.config.get("model_type")) in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        if not is_listed and "auto_map" in self.config:
            raise InputError(f"{self.name} needs code of its own, which boundlm never runs.")
        if not is_listed or self.is_encoder or self.config.get("is_encoder_decoder"):
            raise not_causal(self.name)
