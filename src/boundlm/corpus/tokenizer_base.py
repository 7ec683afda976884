"""What every tokenizer offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from boundlm.support.errors import InputError

END_NAME = "<|endoftext|>"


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
    end_of_text: int
    special_tokens: dict[str, dict[str, Any]]
    """By name, each with its `id`, as tokenizer.json lists them. Text never turns into one."""
    conventions: Conventions
    revision: str | None = None
    decoder_sha256: str = ""
    """Of the rules that turn ids back into text, which `sha256` leaves out."""
    end_name: str = END_NAME

    @abstractmethod
    def encode_documents(self, texts: Sequence[str], after_special: bool = False) -> np.ndarray:
        """The ids of all texts in one array, each followed by end-of-text.

        Some tokenizers put a space before a text, but not before one that comes `after_special`.
        """

    @abstractmethod
    def token_names(self) -> dict[int, str]: ...

    @abstractmethod
    def _decode(self, spans: list[list[int]]) -> list[str]: ...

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
