"""A Hugging Face tokenizer's files: finding them, their end-of-text token and their hash."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boundlm.corpus.downloads import Unreachable, download
from boundlm.support.errors import InputError

Definition = dict[str, Any]
"""The content of a tokenizer.json."""

END_NAME = "<|endoftext|>"
UNREACHABLE_NAME = "\U0010fffe end of text \U0010ffff"
_USUAL_END_NAMES = (END_NAME, "<|end_of_text|>", "</s>", "<eos>", "[SEP]", "[EOS]")

# Newer versions of `tokenizers` write out settings that older ones left implicit.
_DEFAULTS = {
    "unk_token": None,
    "fuse_unk": False,
    "byte_fallback": False,
    "ignore_merges": False,
    "use_regex": True,
    "prepend_scheme": "always",
    "split": True,
}
_WITHOUT_EFFECT_ON_IDS = ("trim_offsets", "str_rep", "dropout")


@dataclass
class TokenizerFiles:
    """A folder, a tokenizer.json with the files beside it, or a repository on the Hub."""

    name: str
    is_local: bool
    revision: str | None
    """The first download pins it to a commit, so that all files come from the same one."""

    def text(self, file: str) -> str | None:
        path: Path | None = Path(self.name)
        if not self.is_local:
            path = self._download(file)
        elif Path(self.name).is_dir():
            path = Path(self.name, file)
        elif file != "tokenizer.json":
            path = Path(self.name).with_name(file)
        return path.read_text("utf-8-sig") if path and path.is_file() else None

    def json(self, file: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        return json.loads(self.text(file) or "{}")

    def _download(self, file: str) -> Path | None:
        try:
            path = download(self.name, file, revision=self.revision)
        except Unreachable:
            if file == "tokenizer.json":
                raise
            return None
        if path is not None:
            self.revision = path.parent.name  # The cache keeps it in snapshots/COMMIT.
        return path


def read(files: TokenizerFiles) -> tuple[Definition, str]:
    """The tokenizer's definition and the name of its end-of-text, which is added if missing."""
    definition = files.json("tokenizer.json") or _converted(files)
    definition.update(truncation=None, padding=None)
    if "dropout" in definition["model"]:
        definition["model"]["dropout"] = None
    names = names_by_id(definition)
    known = set(names.values())
    for candidate in _end_candidates(files, names):
        if candidate in known:
            return definition, candidate
    definition.setdefault("added_tokens", []).append(_special(END_NAME, max(names) + 1))
    return definition, END_NAME


def digest(definition: Definition, end_name: str) -> str:
    """Hash what decides the ids, in a form that saving the file again does not change."""
    model = dict(definition["model"])
    vocabulary = model.pop("vocab")
    merges = _merges(model)
    # The model's type is evident from its other keys, and old files leave it out.
    settings = {key: value for key, value in model.items() if key not in ("type", "merges")}
    for affix in ("continuing_subword_prefix", "end_of_word_suffix"):
        settings[affix] = settings.get(affix) or ""
    # Special tokens are never matched in text, so their matching rules have no effect.
    added = [
        {key: token[key] for key in ("id", "content")} if token["special"] else token
        for token in sorted(definition.get("added_tokens", []), key=lambda token: token["id"])
    ]
    steps = [definition.get("normalizer"), definition.get("pre_tokenizer"), settings]
    content = [end_name, _canonical(steps), added, vocabulary, merges]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def decoder_digest(definition: Definition) -> str:
    decoder = _canonical(definition.get("decoder"))
    # A byte-level decoder has no use for its settings, and saving a file can change them.
    if decoder and decoder["type"] == "ByteLevel":
        decoder = "ByteLevel"
    return hashlib.sha256(json.dumps(decoder, sort_keys=True).encode()).hexdigest()


def out_of_reach(definition: Definition, end_name: str) -> Definition:
    """A copy in which no text spells end-of-text.

    Not matching special tokens is not enough: T5's "</s>" is an ordinary piece as well.
    """

    def renamed(name: str) -> str:
        return UNREACHABLE_NAME if name == end_name else name

    model = dict(definition["model"])
    if isinstance(model["vocab"], dict):
        model["vocab"] = {renamed(name): index for name, index in model["vocab"].items()}
    else:
        model["vocab"] = [[renamed(name), score] for name, score in model["vocab"]]
    if model.get("unk_token"):
        model["unk_token"] = renamed(model["unk_token"])
    if "merges" in model:
        prefix = model.get("continuing_subword_prefix") or ""
        model["merges"] = [
            [left, right]
            for left, right in _merges(model)
            if end_name not in (left, right, left + right.removeprefix(prefix))
        ]
    added = [
        _special(UNREACHABLE_NAME, token["id"]) if token["content"] == end_name else token
        for token in definition.get("added_tokens", [])
    ]
    return {**definition, "model": model, "added_tokens": added, "post_processor": None}


def byte_definition() -> Definition:
    """A byte-level tokenizer without merges, whose ids are the bytes themselves."""
    # Byte-level files spell a printable byte as itself, and the others from U+0100 on.
    printable = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    spare = iter(range(0x100, 0x200))
    vocabulary = {chr(byte if byte in printable else next(spare)): byte for byte in range(256)}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    return {
        "version": "1.0",
        "added_tokens": [_special(END_NAME, 256)],
        "pre_tokenizer": {**level, "use_regex": False},
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


def _special(name: str, index: int) -> dict[str, Any]:
    rules = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": index, "content": name, "special": True, **rules}


def _merges(model: dict[str, Any]) -> list[list[str]]:
    merges = model.get("merges", [])
    return [merge.split(" ") if isinstance(merge, str) else merge for merge in merges]


def _canonical(step: Any) -> Any:
    if isinstance(step, list):
        return [_canonical(part) for part in step]
    if not isinstance(step, dict):
        return step
    step = dict(step)
    if step.get("type") == "Metaspace" and not step.pop("add_prefix_space", True):
        step["prepend_scheme"] = "never"
    return {
        key: _canonical(value)
        for key, value in step.items()
        if key not in _WITHOUT_EFFECT_ON_IDS and (key, value) not in _DEFAULTS.items()
    }


def names_by_id(definition: Definition) -> dict[int, str]:
    vocabulary = definition["model"]["vocab"]
    if isinstance(vocabulary, dict):
        names = {index: name for name, index in vocabulary.items()}
    else:
        names = {index: name for index, (name, _score) in enumerate(vocabulary)}
    return names | {token["id"]: token["content"] for token in definition.get("added_tokens", [])}


def _end_candidates(files: TokenizerFiles, names: dict[int, str]) -> Iterator[str | None]:
    """Best first, and lazily, as each file may be a download."""

    def declared(file: str) -> str | None:
        token = files.json(file).get("eos_token")
        return token["content"] if isinstance(token, dict) else token

    yield declared("tokenizer_config.json")
    index = files.json("config.json").get("eos_token_id", [])
    for each in index if isinstance(index, list) else [index]:
        yield names.get(each)
    yield declared("special_tokens_map.json")
    yield from _USUAL_END_NAMES


def _converted(files: TokenizerFiles) -> Definition:
    """Build the definition from older files, such as vocab.json with merges.txt."""
    name, older = files.name, ("vocab*", "*.model")
    if files.is_local and not any(file for pattern in older for file in Path(name).glob(pattern)):
        raise InputError(f"{name} holds no tokenizer.json. Give a folder that has one.")
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(
        name, revision=files.revision, trust_remote_code=False
    )
    definition = json.loads(tokenizer.backend_tokenizer.to_str())
    # Finding no vocabulary, transformers returns a tokenizer of special tokens alone.
    if len(names_by_id(definition)) <= len(definition["added_tokens"]):
        raise InputError(f"{name} holds no tokenizer. Name one with --tokenizer.")
    return definition
