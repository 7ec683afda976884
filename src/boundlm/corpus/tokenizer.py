"""Text to token ids: raw bytes, or any Hugging Face tokenizer."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from boundlm.support import local_copies
from boundlm.support.errors import InputError

if TYPE_CHECKING:
    from boundlm.corpus.tokenizer_encoding import TextEncoder
    from boundlm.corpus.tokenizer_files import TokenizerFiles

_END_NAME = "<|endoftext|>"
_SAVED_BYTES_SHA256 = "32589bca3efdfe10b79314b142c787ae12d67b5eecfc446185f208fa1b595c95"


class Conventions(NamedTuple):
    templates: dict[str, str]
    """Chat templates by name, such as `default` and `tool_use`."""
    roles: dict[str, str]
    """Token names by transformers' keys, such as `bos_token`."""
    opening: tuple[int, ...]
    """What the tokenizer itself puts before a text, which may be nothing."""


class Tokenizer(ABC):
    """Maps text to ids below `size`, none of which is `end_of_text`."""

    name: str
    """`bytes`, a name on the Hub, or `local:FOLDER`."""
    sha256: str
    """Of everything that decides a text's ids; empty for bytes."""
    size: int
    """V, end-of-text included."""
    end_of_text: int
    special_tokens: dict[str, dict[str, Any]]
    """By name, each with its `id`, as tokenizer.json lists them. Text never turns into one."""
    conventions: Conventions
    is_local: bool = False
    revision: str | None = None
    """The Hub commit that it was loaded from."""
    decoder_sha256: str = ""
    """Of the rules that turn ids back into text, which `sha256` leaves out."""
    end_name: str = _END_NAME

    @property
    def opening(self) -> tuple[int, ...]:
        """What a pretrained model reads before a document that does not start at a restart."""
        return self.conventions.opening or (self.end_of_text,)

    def name_of(self, special_id: int) -> str:
        return next(name for name, each in self.special_tokens.items() if each["id"] == special_id)

    def numbering(self, *, with_special: bool = True) -> object:
        """Equal for tokenizers that give every text the same ids."""
        return self.sha256

    def shares_ids(self, other: "Tokenizer", *, with_templates: bool = True) -> bool:
        """Whether `other`'s model can read what this tokenizer gives, the end marker aside."""
        templates, roles, _ = self.conventions
        written = " ".join(templates.values()) if with_templates else ""
        written += " ".join(name for role, name in roles.items() if role in written)
        return self.numbering(with_special=False) == other.numbering(with_special=False) and all(
            name not in written or other.special_tokens.get(name, {}).get("id") == token["id"]
            for name, token in self.special_tokens.items()
        )

    def encode(self, text: str) -> np.ndarray:
        """The ids of `text` alone: no end-of-text, and special tokens' names stay text."""
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError("The text is not valid Unicode: it holds a lone surrogate.") from None
        return self.encode_documents([text])[:-1].astype(np.int64)

    def encode_after_special(self, texts: Sequence[str]) -> np.ndarray:
        """As `encode_documents`, for texts that follow a special token."""
        return self.encode_documents(texts)

    def decode(self, ids: ArrayLike) -> str:
        """The text of `ids`, in which end-of-text spells nothing."""
        ids = np.asarray(ids, dtype=np.int64)
        return self._decode([ids[ids != self.end_of_text].tolist()])[0]

    def decode_spans(self, ids: np.ndarray, ends: np.ndarray, continued: bool = False) -> list[str]:
        """The text of consecutive spans, each without the end marker that closes it.

        SentencePiece drops a text's first space, but not that of a span that is `continued`.
        """
        flat, before = ids.tolist(), [self.end_of_text] if continued and self.sha256 else []
        spans = [before + flat[start : end - 1] for start, end in pairwise([0, *ends.tolist()])]
        lead, *texts = self._decode([before, *spans])
        return [text.removeprefix(lead) for text in texts]

    def token_names(self) -> dict[int, str]:
        return {token["id"]: name for name, token in self.special_tokens.items()}

    @abstractmethod
    def encode_documents(self, texts: Sequence[str]) -> np.ndarray:
        """The ids of all texts in one array, each followed by end-of-text."""

    @abstractmethod
    def _decode(self, spans: list[list[int]]) -> list[str]: ...


class ByteTokenizer(Tokenizer):
    """UTF-8 bytes."""

    name, sha256, size, end_of_text = "bytes", "", 257, 256
    special_tokens = {_END_NAME: {"id": 256}}  # noqa: RUF012 (never changed)
    conventions = Conventions({}, {}, (256,))

    def encode_documents(self, texts: Sequence[str]) -> np.ndarray:
        # UTF-8 never uses the byte 0xff, so it can stand in for end-of-text.
        joined = b"\xff".join([*map(str.encode, texts), b""])
        ids = np.frombuffer(joined, np.uint8).astype(np.uint16)
        ids[ids == 0xFF] = self.end_of_text
        return ids

    def _decode(self, spans: list[list[int]]) -> list[str]:
        return [bytes(ids).decode(errors="replace") for ids in spans]

    def token_names(self) -> dict[int, str]:
        # Byte-level files spell a printable byte as itself, and the others from U+0100 on.
        spare = {byte: 256 + i for i, byte in enumerate([*range(0x21), *range(0x7F, 0xA1), 0xAD])}
        return {byte: chr(spare.get(byte, byte)) for byte in range(256)} | {256: _END_NAME}


class HuggingFaceTokenizer(Tokenizer):
    """A tokenizer.json, run by the `tokenizers` library."""

    def __init__(self, files: "TokenizerFiles | None", built: Any) -> None:
        """`built` is a tokenizer of transformers. Without it, tokenizer.json is read as written."""
        import tokenizers

        from boundlm.corpus import tokenizer_files, tokenizer_json

        self.files, self._built = files, built
        self.definition, self.end_name = tokenizer_files.definition_of(files, built)
        self._backend = tokenizers.Tokenizer.from_str(json.dumps(self.definition))
        vocabulary, added = self._backend.get_vocab(), self.definition["added_tokens"]
        self.size, self.end_of_text = max(vocabulary.values()) + 1, vocabulary[self.end_name]
        self.special_tokens = {self.end_name: {"id": self.end_of_text}}
        self.special_tokens |= {token["content"]: token for token in added if token["special"]}
        self.sha256 = tokenizer_json.digest(self.definition, self.end_name)
        self.decoder_sha256 = tokenizer_json.decoder_digest(self.definition)

    @cached_property
    def conventions(self) -> Conventions:  # type: ignore[override]
        from tokenizers import Tokenizer, models

        built = self.files.built if self.files else self._built
        trial = Tokenizer(models.WordLevel({"a": 0}, "a"))
        trial.post_processor = (built.backend_tokenizer if built else self._backend).post_processor
        opening = tuple((found := trial.encode("a")).ids[: found.sequence_ids.index(0)])
        templates, roles = (built.chat_template, built.special_tokens_map) if built else ({}, {})
        templates = {"default": templates} if isinstance(templates, str) else templates or {}
        # A template could keep notes in anything that is not a string.
        return Conventions(templates, {k: v for k, v in roles.items() if type(v) is str}, opening)

    def numbering(self, *, with_special: bool = True) -> object:
        from boundlm.corpus.tokenizer_json import digest

        # The hash takes added tokens' ids as stated, but the library numbers them in list order.
        vocabulary, content = self._backend.get_vocab(), self.definition
        if with_special:
            return self.sha256, type(self._backend.model), vocabulary
        added = [token for token in content["added_tokens"] if not token["special"]]
        ids = {token["content"]: vocabulary.get(token["content"]) for token in added}
        return digest({**content, "added_tokens": added}, ""), type(self._backend.model), ids

    @cached_property
    def _encoder(self) -> "TextEncoder":
        from boundlm.corpus.tokenizer_encoding import TextEncoder

        return TextEncoder(self.name, self.definition, self.end_name, self.end_of_text)

    def encode_documents(self, texts: Sequence[str]) -> np.ndarray:
        return self._encoder.encode(texts, after_special=False)

    def encode_after_special(self, texts: Sequence[str]) -> np.ndarray:
        return self._encoder.encode(texts, after_special=True)

    def _decode(self, spans: list[list[int]]) -> list[str]:
        return self._backend.decode_batch(spans, skip_special_tokens=False)

    def token_names(self) -> dict[int, str]:
        from boundlm.corpus.tokenizer_json import names_by_id

        return names_by_id(self.definition)


def load_tokenizer(
    name: str,
    revision: str | None = None,
    *,
    subfolder: str | None = None,
    sha256: str | None = None,
) -> Tokenizer:
    """Load "bytes", a local folder or tokenizer.json, or a name on the Hub, as transformers does.

    `sha256` is a pin that the caller will check. It finds `local:NAME` again, and chooses
    tokenizer.json as it is written where that has this hash, as in formats 1 and 2.
    """
    if name == "bytes":
        return ByteTokenizer()
    from boundlm.corpus.tokenizer_files import TokenizerFiles, unusable

    path = os.path.expanduser(name)
    if name.startswith("local:") and not (path := str(local_copies.found(sha256 or "") or "")):
        raise InputError(f"The tokenizer {name} is a local one. Give its folder with --tokenizer.")
    is_local = os.path.exists(path)
    files = TokenizerFiles(path, is_local, None if is_local else revision, subfolder or "")
    try:
        if subfolder and not (files.path("tokenizer.json") or files.path("tokenizer_config.json")):
            files.subfolder = ""
        is_written = sha256 and files.path("tokenizer.json")
        tokenizer = HuggingFaceTokenizer(files, None if is_written else files.built)
        if is_written and tokenizer.sha256 != sha256:
            tokenizer = HuggingFaceTokenizer(files, files.built)
    except InputError:
        raise
    except Exception as error:  # `tokenizers` raises a bare Exception for a malformed file.
        raise unusable(name, error) from None
    tokenizer.name = local_copies.named(path, tokenizer.sha256) if is_local else name
    tokenizer.is_local, tokenizer.revision = is_local, files.revision
    return ByteTokenizer() if tokenizer.sha256 == _SAVED_BYTES_SHA256 else tokenizer


def live_tokenizer(built: Any) -> Tokenizer:
    """From a tokenizer of transformers, which is left as it is."""
    if not hasattr(built, "backend_tokenizer"):
        raise InputError("The tokenizer must be one of transformers that has a tokenizer.json.")
    tokenizer = HuggingFaceTokenizer(None, built)
    tokenizer.name, tokenizer.is_local = f"local:{type(built).__name__}", True
    return ByteTokenizer() if tokenizer.sha256 == _SAVED_BYTES_SHA256 else tokenizer
