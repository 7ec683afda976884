"""A model file's top network as peft or transformers files, and the check that files are those."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from boundlm.codec.container import ModelFile
from boundlm.core.certificate.assumptions import Warned
from boundlm.interop.adapter_writing import low_rank_layers, write_adapter
from boundlm.interop.card import CARDS, TAG
from boundlm.interop.folder_writing import write_folder
from boundlm.interop.tokenizer_writing import save_tokenizer
from boundlm.legacy.model_files import read_rungs
from boundlm.predictors.builder import Builder
from boundlm.predictors.cache.section import CodedMemory
from boundlm.predictors.network.model import Network
from boundlm.predictors.network.section import CodedNetwork
from boundlm.predictors.pretrained.adapter import read_tensors
from boundlm.predictors.pretrained.library import guarded
from boundlm.predictors.pretrained.saved import ADAPTER_CONFIG, read_json
from boundlm.predictors.replay.file import ReplayFile
from boundlm.support.errors import InputError, VerificationError
from boundlm.support.local_copies import is_local

WEIGHTS = ("adapter_model*", "model*.safetensors*", "pytorch_model*")
_LOADED = (
    *WEIGHTS,
    *("config.json", ADAPTER_CONFIG, "generation_config.json", "*chat_template*"),
    *("tokenizer*", "*tokens*.json", "vocab.*", "merges.txt", "*.model"),
)
"""The names that those libraries look for. Only a configuration could name other files."""


def has_weights(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in WEIGHTS)


def top_network(file: ModelFile | ReplayFile) -> CodedNetwork | ReplayFile | str:
    """The highest rung but for its memory, or why transformers cannot run that."""
    if isinstance(file, ReplayFile):
        return file
    rungs = [x for x in read_rungs(file).rungs if not isinstance(x, CodedMemory) or x.zipf]
    if file.given.labels:
        return "is a classifier, which only boundlm.load(...).predict runs"
    if not rungs or not isinstance(top := rungs[-1], CodedNetwork):
        return "ends in a table of n-grams or frequencies, not a network"
    if top.spec.on_table:
        return "has a network that only corrects a table's logits"
    if top.spec.architecture is not None and top.spec.architecture.style != "gpt2":
        return f"has a {top.spec.architecture.style} network, which transformers lacks"
    return top


def write_weights(top: CodedNetwork | ReplayFile, builder: Builder, folder: Path) -> Network | None:
    if isinstance(top, ReplayFile):
        top.write_adapter(folder)
        save_tokenizer(builder.tokenizer, folder)
        return None
    rung, given = top.build(builder, ()), builder.given
    assert isinstance(rung, Network)
    if rung.spec.start != "base" or not low_rank_layers(rung):
        write_folder(rung, builder.tokenizer.end_of_text, folder)
    elif is_local(base := str(given.base)):
        name = "local:" + Path(base.removeprefix("local:")).name  # Formats 1 and 2 held the path.
        write_adapter(rung, name, given.base_sha256, folder)
    else:
        write_adapter(rung, base, given.base_revision, folder)
    save_tokenizer(builder.tokenizer, folder, rung.opening_token)
    return rung


def _loaded_files(folder: Path) -> list[str]:
    return sorted({path.name for pattern in _LOADED for path in folder.glob(pattern)})


def _settings(folder: Path, name: str, is_legacy: bool) -> Any:
    """What counts in a JSON file. Releases 1 and 2 wrote a tokenizer's conventions otherwise."""
    from transformers import AutoConfig

    values = read_json(folder / name)
    if name == "config.json":
        values = AutoConfig.from_pretrained(folder, trust_remote_code=False).to_dict()
        return values | dict.fromkeys(["_name_or_path", "transformers_version"])
    if name == ADAPTER_CONFIG and is_local(str(values.get("base_model_name_or_path"))):
        return values | dict.fromkeys(["base_model_name_or_path", "revision"])
    if name.startswith("tokenizer") and is_legacy:
        return [values.get(key) for key in ("model", "normalizer", "pre_tokenizer")]
    return {k: x for k, x in values.items() if k not in ("metadata", "transformers_version")}


def _are_alike(folder: Path, rebuilt: Path, tolerance: float, is_legacy: bool) -> bool:
    if _loaded_files(folder) != (names := _loaded_files(rebuilt)):
        return False
    for name in names:
        if name.endswith(".json"):
            if _settings(folder, name, is_legacy) != _settings(rebuilt, name, is_legacy):
                return False
            continue
        found, right = read_tensors(folder / name), read_tensors(rebuilt / name)
        if found.keys() != right.keys() or not all(
            found[key].shape == x.shape
            and (found[key] - x).abs().max() <= tolerance * x.abs().max()
            for key, x in right.items()
        ):
            return False
    return True


def check_weights(
    folder: Path, file: ModelFile | ReplayFile, builder: Builder, is_legacy: bool
) -> list[Warned]:
    """For `verify`: whatever transformers or peft would load beside a card is the model file's."""
    if not isinstance(top := top_network(file), str):
        with tempfile.TemporaryDirectory() as rebuilt, torch.no_grad():
            write_weights(top, builder, Path(rebuilt))
            # Another processor rounds a compressed network's products differently.
            tolerance = 1e-5 * isinstance(top, CodedNetwork)
            with suppress(InputError), guarded("Junk"):
                if _are_alike(folder, Path(rebuilt), tolerance, is_legacy):
                    return []
    if any((folder / x).is_file() and TAG.encode() in (folder / x).read_bytes() for x in CARDS):
        raise VerificationError(
            f"The weights in {folder}, their settings or their tokenizer are not those of its "
            "model.blm, so the card's claim is not about them."
        )
    return [Warned("other-weights", "The weights in this folder are not those of its model.blm")]
