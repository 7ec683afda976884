"""A Hugging Face tokenizer: as its files are written, or as transformers builds it from them."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from boundlm.corpus import tokenizer_json
from boundlm.corpus.tokenizer_base import END_NAME, Conventions, Tokenizer
from boundlm.support import local_copies
from boundlm.support.errors import InputError
from boundlm.support.progress import unlogged

_USUAL_END_NAMES = (END_NAME, "<|end_of_text|>", "</s>", "<eos>", "[SEP]", "[EOS]")
_SETTINGS = ("config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja")
_UNUSABLE = (
    "{0} is not a usable tokenizer ({1.__class__.__name__}: {1}). "
    "--tokenizer takes bytes, a Hub name, or a folder with a tokenizer.json."
)


@dataclass
class TokenizerFiles:
    """A folder, a tokenizer.json with the files beside it, or a repository on the Hub."""

    name: str
    is_local: bool
    revision: str | None
    """The first download pins it to a commit, so that all files come from the same one."""
    subfolder: str

    def path(self, file: str) -> Path | None:
        within, given = Path(self.subfolder, file), Path(self.name)
        if not self.is_local:
            from boundlm.corpus.downloads import download

            if found := download(self.name, within.as_posix(), revision=self.revision):
                self.revision = found.parts[-1 - len(within.parts)]  # It lies in snapshots/COMMIT.
            return found
        if given.is_file() and file == "tokenizer.json":
            return given
        path = given.with_name(file) if given.is_file() else given / within
        return path if path.is_file() else None

    def json(self, file: str) -> dict[str, Any]:
        return json.loads(path.read_text("utf-8-sig")) if (path := self.path(file)) else {}

    def end_names(self, names: dict[int, str]) -> Iterator[str | None]:
        """What the files declare as end-of-text. Best first, and lazily: each may be a download."""

        def declared(file: str) -> str | None:
            token = self.json(file).get("eos_token")
            return token["content"] if isinstance(token, dict) else token

        yield declared("tokenizer_config.json")
        index = self.json("config.json").get("eos_token_id", [])
        yield from map(names.get, index if isinstance(index, list) else [index])
        yield declared("special_tokens_map.json")

    @cached_property
    def built(self) -> Any:
        """By transformers, whose class may override tokenizer.json. None if that stands alone."""
        file, has_settings = self.path("tokenizer.json"), self.path("tokenizer_config.json")
        is_accompanied = has_settings or self.path("chat_template.jinja")
        if file and not (is_accompanied and file.name == "tokenizer.json"):
            return None
        older = (any(Path(self.name, self.subfolder).glob(each)) for each in ("vocab*", "*.model"))
        if self.is_local and not file and not any(older):
            raise InputError(f"{self.name} holds no tokenizer.json. Give a folder that has one.")
        for each in _SETTINGS:  # transformers would take a failed download for a missing file.
            self.path(each)
        name, inside = (file.parent, "") if self.is_local and file else (self.name, self.subfolder)
        place = {"revision": self.revision, "subfolder": inside, "trust_remote_code": False}
        try:
            with unlogged():
                from transformers import AutoTokenizer, PreTrainedTokenizerFast

                with suppress(ValueError):  # Its class is remote code, which is never run.
                    own = AutoTokenizer.from_pretrained(name, **place)
                    if hasattr(own, "backend_tokenizer") and (has_settings or not file):
                        return own
                return PreTrainedTokenizerFast.from_pretrained(name, **place)
        except Exception as error:  # transformers raises nothing more specific.
            raise InputError(_UNUSABLE.format(self.name, error)) from None


class HuggingFaceTokenizer(Tokenizer):
    def __init__(self, files: TokenizerFiles | None, built: Any) -> None:
        """`built` is a tokenizer of transformers. Without it, tokenizer.json is run as written."""
        written = files.json("tokenizer.json") if files and built is None else None
        self.files, self._built = files, built
        self.definition = definition = written or json.loads(built.backend_tokenizer.to_str())
        definition.update(truncation=None, padding=None)
        if "dropout" in definition["model"]:
            definition["model"]["dropout"] = None
        added, names = definition.setdefault("added_tokens", []), self.token_names()
        # Finding no vocabulary, transformers returns a tokenizer of special tokens alone.
        if not written and len(names) <= len(added):
            raise InputError("The model comes with no tokenizer. Name one with --tokenizer.")
        known, declared = set(names.values()), files.end_names(names) if files else ()
        choices = chain([getattr(built, "eos_token", None)], declared, _USUAL_END_NAMES)
        self.end_name = next((name for name in choices if name in known), END_NAME)
        if self.end_name not in known:
            added.append(tokenizer_json.special_token(END_NAME, max(names) + 1))

        self._backend = tokenizers.Tokenizer.from_str(json.dumps(definition))
        vocabulary = self._backend.get_vocab()
        self.size, self.end_of_text = max(vocabulary.values()) + 1, vocabulary[self.end_name]
        self.special_tokens = {self.end_name: {"id": self.end_of_text}}
        self.special_tokens |= {token["content"]: token for token in added if token["special"]}
        self.sha256 = tokenizer_json.digest(definition, self.end_name)
        self.decoder_sha256 = tokenizer_json.decoder_digest(definition)

    @cached_property
    def conventions(self) -> Conventions:  # type: ignore[override]
        built = self.files.built if self.files else self._built
        trial = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
        trial.post_processor = (built.backend_tokenizer if built else self._backend).post_processor
        opening = tuple((found := trial.encode("a")).ids[: found.sequence_ids.index(0)])
        templates, roles = (built.chat_template, built.special_tokens_map) if built else ({}, {})
        templates = {"default": templates} if isinstance(templates, str) else templates or {}
        # A template could keep notes in anything that is not a string.
        return Conventions(templates, {k: v for k, v in roles.items() if type(v) is str}, opening)

    def numbering(self, *, with_special: bool = True) -> object:
        # The hash takes added tokens' ids as stated, but the library numbers them in list order.
        vocabulary, kind = self._backend.get_vocab(), type(self._backend.model)
        if with_special:
            return self.sha256, kind, vocabulary
        added = [token for token in self.definition["added_tokens"] if not token["special"]]
        ids = {token["content"]: vocabulary.get(token["content"]) for token in added}
        return tokenizer_json.digest({**self.definition, "added_tokens": added}, ""), kind, ids

    @cached_property
    def _encoder(self) -> Any:
        from boundlm.corpus.tokenizer_encoding import TextEncoder

        return TextEncoder(self.name, self.definition, self.end_name, self.end_of_text)

    def encode_documents(self, texts: Sequence[str], after_special: bool = False) -> np.ndarray:
        return self._encoder.encode(texts, after_special)

    def _decode(self, spans: list[list[int]]) -> list[str]:
        return self._backend.decode_batch(spans, skip_special_tokens=False)

    def token_names(self) -> dict[int, str]:
        vocabulary, added = self.definition["model"]["vocab"], self.definition["added_tokens"]
        if isinstance(vocabulary, dict):
            names = {index: name for name, index in vocabulary.items()}
        else:
            names = {index: name for index, (name, _score) in enumerate(vocabulary)}
        return names | {token["id"]: token["content"] for token in added}


def saved_tokenizer(name: str, revision: str | None, subfolder: str, pin: str | None) -> Tokenizer:
    path = os.path.expanduser(name)
    if name.startswith("local:"):
        path = local_copies.locate(name, pin or "", "--tokenizer")
    is_local = os.path.exists(path)
    files = TokenizerFiles(path, is_local, None if is_local else revision, subfolder)
    try:
        if subfolder and not (files.path("tokenizer.json") or files.path("tokenizer_config.json")):
            files.subfolder = ""
        is_written = pin and files.path("tokenizer.json")
        tokenizer = HuggingFaceTokenizer(files, None if is_written else files.built)
        if is_written and tokenizer.sha256 != pin:
            tokenizer = HuggingFaceTokenizer(files, files.built)
    except InputError:
        raise
    except Exception as error:  # `tokenizers` raises a bare Exception for a malformed file.
        raise InputError(_UNUSABLE.format(name, error)) from None
    tokenizer.name = local_copies.named(path, tokenizer.sha256) if is_local else name
    tokenizer.revision = files.revision
    return tokenizer
