"""The content of a tokenizer.json, and its hash."""

import hashlib
import json
from typing import Any

Definition = dict[str, Any]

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


def digest(definition: Definition, end_name: str) -> str:
    """Hash what decides the ids, in a form that saving the file again does not change."""
    model = dict(definition["model"])
    vocabulary = model.pop("vocab")
    merges = merges_of(model)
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


def special_token(name: str, index: int) -> dict[str, Any]:
    rules = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": index, "content": name, "special": True, **rules}


def merges_of(model: dict[str, Any]) -> list[list[str]]:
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
