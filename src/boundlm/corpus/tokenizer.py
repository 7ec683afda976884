"""Text to token ids: raw bytes, or any Hugging Face tokenizer."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from boundlm.corpus import tokenizer_files
from boundlm.corpus.conventions import Conventions
from boundlm.corpus.tokenizer_files import Definition, TokenizerFiles
from boundlm.support.errors import InputError
from boundlm.support.files import write_atomically


class Tokenizer(ABC):
    """Maps text to ids below `size`, none of which is `end_of_text`."""

    name: str
    """As given; absolute for a local path."""
    sha256: str
    """Of everything that decides the ids; empty for bytes."""
    size: int
    """V, end-of-text included."""
    end_of_text: int
    is_local: bool
    revision: str | None = None
    """The Hub commit that it was loaded from."""
    decoder_sha256: str = ""
    """Of the rules that turn ids back into text, which `sha256` leaves out."""
    end_name: str = tokenizer_files.END_NAME

    @cached_property
    def special_tokens(self) -> dict[str, dict[str, Any]]:
        """By name, as tokenizer.json lists them. Text never turns into one."""
        added = self._definition().get("added_tokens", [])
        listed = {token["content"]: token for token in added if token["special"]}
        return {self.end_name: {"id": self.end_of_text}} | listed

    @cached_property
    def conventions(self) -> Conventions:
        return Conventions(None, {}, None)

    @property
    def opening_token(self) -> int:
        """What a pretrained model with this tokenizer reads before a document."""
        declared = self.conventions.opening_token
        return self.end_of_text if declared is None else declared

    @property
    def opening(self) -> tuple[int, ...]:
        """What a pretrained model reads before a document that does not start at a restart."""
        return (self.opening_token,)

    def encode(self, text: str) -> np.ndarray:
        """The ids of `text` alone: no end-of-text, and special tokens' names stay text."""
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError("The text is not valid Unicode: it holds a lone surrogate.") from None
        return self.encode_documents([text])[:-1].astype(np.int64)

    def numbering(self) -> object:
        """Equal for tokenizers that give every text the same ids."""
        return self.sha256

    def decode(self, ids: ArrayLike) -> str:
        """The text of `ids`, in which end-of-text spells nothing."""
        ids = np.asarray(ids, dtype=np.int64)
        return self._decode([ids[ids != self.end_of_text].tolist()])[0]

    def decode_spans(self, ids: np.ndarray, ends: np.ndarray) -> list[str]:
        """The text of consecutive spans, each without the end marker that closes it."""
        flat = ids.tolist()
        return self._decode([flat[start : end - 1] for start, end in pairwise([0, *ends.tolist()])])

    def token_names(self) -> dict[int, str]:
        return tokenizer_files.names_by_id(self._definition())

    def save(self, folder: Path | str) -> None:
        """Write the files that `load_tokenizer` and transformers' `AutoTokenizer` read."""
        template, roles, _ = self.conventions
        settings = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            **(roles if template else {"bos_token": self.end_name, **roles}),
            "eos_token": self.end_name,
            # transformers tokenises what a chat template writes as it does any other text.
            "split_special_tokens": not template,
            "clean_up_tokenization_spaces": False,
            "model_input_names": ["input_ids", "attention_mask"],
            **({"chat_template": template} if template else {}),
        }
        definition = json.dumps(self._definition(), ensure_ascii=False)
        write_atomically(Path(folder, "tokenizer.json"), definition)
        write_atomically(Path(folder, "tokenizer_config.json"), json.dumps(settings, indent=2))

    @abstractmethod
    def encode_documents(self, texts: Sequence[str]) -> np.ndarray:
        """The ids of all texts in one array, each followed by end-of-text."""

    @abstractmethod
    def _decode(self, spans: list[list[int]]) -> list[str]: ...

    @abstractmethod
    def _definition(self) -> Definition: ...


class ByteTokenizer(Tokenizer):
    """UTF-8 bytes."""

    name = "bytes"
    sha256 = ""
    size = 257
    end_of_text = 256
    is_local = False

    def encode_documents(self, texts: Sequence[str]) -> np.ndarray:
        # UTF-8 never uses the byte 0xff, so it can stand in for end-of-text.
        joined = b"\xff".join([*map(str.encode, texts), b""])
        ids = np.frombuffer(joined, np.uint8).astype(np.uint16)
        ids[ids == 0xFF] = self.end_of_text
        return ids

    def _decode(self, spans: list[list[int]]) -> list[str]:
        return [bytes(ids).decode(errors="replace") for ids in spans]

    def _definition(self) -> Definition:
        return tokenizer_files.byte_definition()


class HuggingFaceTokenizer(Tokenizer):
    """A tokenizer.json, run by the `tokenizers` library."""

    def __init__(self, files: TokenizerFiles) -> None:
        import tokenizers

        definition, end_name = tokenizer_files.read(files)
        self.name, self.is_local, self.revision = files.name, files.is_local, files.revision
        self._files, self._content, self.end_name = files, definition, end_name
        self._backend = tokenizers.Tokenizer.from_str(
            json.dumps(tokenizer_files.out_of_reach(definition, end_name))
        )
        self._backend.encode_special_tokens = True
        vocabulary = self._backend.get_vocab()
        self.size = max(vocabulary.values()) + 1
        self.end_of_text = vocabulary[tokenizer_files.UNREACHABLE_NAME]
        self.sha256 = tokenizer_files.digest(definition, end_name)
        self.decoder_sha256 = tokenizer_files.decoder_digest(definition)

    def numbering(self) -> object:
        # The hash takes added tokens' ids as stated, but the library numbers them in list order.
        return self.sha256, type(self._backend.model), self._backend.get_vocab()

    def encode_documents(self, texts: Sequence[str]) -> np.ndarray:
        try:
            encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        except Exception as error:  # The library raises nothing more specific.
            raise InputError(
                f"The tokenizer {self.name} cannot encode this text: {error}. "
                "Choose another --tokenizer."
            ) from None
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
        each = chain.from_iterable(encoding.ids for encoding in encodings)
        ids = np.fromiter(each, np.uint32, lengths.sum())
        if (ids == self.end_of_text).any():
            raise InputError(
                f"The tokenizer {self.name} gives its end-of-text id to text that it does not "
                "know, which would end a document early. Choose another --tokenizer."
            )
        return np.insert(ids, lengths.cumsum(), self.end_of_text)

    def _decode(self, spans: list[list[int]]) -> list[str]:
        return self._backend.decode_batch(spans, skip_special_tokens=False)

    def _definition(self) -> Definition:
        return self._content

    @cached_property
    def conventions(self) -> Conventions:
        ids = {name: token["id"] for name, token in self.special_tokens.items()}
        try:
            return Conventions.read(self._files, ids)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"The settings of {self.name} cannot be read: {error!r}.") from None


def load_tokenizer(name: str, revision: str | None = None) -> Tokenizer:
    """Load "bytes", a local folder or tokenizer.json, or a name on the Hugging Face Hub.

    `revision` chooses among the Hub's commits, and does not apply to a local copy.
    """
    if name == "bytes":
        return ByteTokenizer()
    path = os.path.expanduser(name)
    is_local = os.path.exists(path)
    if is_local:
        name = os.path.abspath(path)
    try:
        tokenizer = HuggingFaceTokenizer(
            TokenizerFiles(name, is_local, None if is_local else revision)
        )
    except InputError:
        raise
    except Exception as error:  # `tokenizers` raises a bare Exception for a malformed file.
        raise InputError(
            f"{name} is not a usable tokenizer ({type(error).__name__}: {error}). "
            "--tokenizer takes bytes, a Hub name, or a folder with a tokenizer.json."
        ) from None
    saved_bytes = tokenizer_files.digest(tokenizer_files.byte_definition(), ByteTokenizer.end_name)
    return ByteTokenizer() if tokenizer.sha256 == saved_bytes else tokenizer
