"""The options that say how files become documents."""

import os
from collections.abc import Callable, Iterable, Sized
from typing import Any, Literal, Self

from pydantic import field_validator, model_serializer, model_validator

from boundlm.support.records import Record

MAX_DOCUMENT_TOKENS, MAX_LABELS = 2**24, 4096
FORMAT_1_FIELDS = {"text", "label", "group", "split", "separator", "sequence_length", "encoding"}

Name = str | os.PathLike[str]
Source = Name | Iterable[Any] | Sized
"""Paths, documents, rows, a table or an open corpus."""


class Paths(tuple[Name, ...]):
    """Names that are paths whatever they look like, such as a command's arguments."""


class Reading(Record):
    """How to read a corpus. What is left unset is chosen only where it is evident."""

    text: tuple[str, ...] = ()
    """The column that holds the text: a name, or a number from 1. Repeat it to join columns."""
    label: str | None = None
    """The column that holds each document's class."""
    group: str | None = None
    """Join the rows that share this column's value into one document."""
    split: Literal["line", "paragraph", "file", "separator", "sequence"] | None = None
    """What counts as one document in plain text. `sequence` cuts any corpus into equal pieces."""
    separator: str | None = None
    """The text that stands between documents in plain text."""
    sequence_length: int | None = None
    """Tokens per piece for `--split sequence`, end-of-text included (default 1024)."""
    encoding: str | None = None
    """The encoding of text files (default UTF-8)."""
    prompt: tuple[str, ...] = ()
    """A column that is read before the text, with a line break, and not scored. Repeatable."""
    score: Literal["all", "assistant"] = "all"
    """In conversations, score every turn, or the assistant's under the model's chat template."""
    special_tokens: bool = False
    """Read the names of special tokens in the text, such as `<|im_start|>`, as those tokens."""
    skip_bad_rows: bool = False
    """Leave out malformed rows, and count them."""
    doubtful_labels: Literal["keep", "skip"] | None = None
    """Whether labels that look missing, such as NA or -1, are classes or rows to leave out."""
    duplicates: Literal["keep", "drop"] | None = None
    """Keep exact and near copies, or one of each (default: drop them if they exceed 5%)."""

    @property
    def has_marks(self) -> bool:
        """Whether some tokens may be given, and not scored."""
        return bool(self.prompt) or self.score == "assistant" or self.special_tokens

    @property
    def piece_length(self) -> int | None:
        """Tokens per piece, if documents are to be cut."""
        return (self.sequence_length or 1024) if self.split == "sequence" else None

    @field_validator("prompt", mode="before")
    @classmethod
    def _as_columns(cls, value: Any) -> Any:
        """Format 2 held one name."""
        return (value,) if isinstance(value, str) else value or ()

    @model_serializer(mode="wrap")
    def _without_unset(self, write: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        fields = type(self).model_fields
        kept = FORMAT_1_FIELDS | {name for name, value in self if value != fields[name].default}
        written = {name: value for name, value in write(self).items() if name in kept}
        return written | {"prompt": self.prompt[0]} if len(self.prompt) == 1 else written

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.separator is not None and self.split not in (None, "separator"):
            raise ValueError(f"--separator does not go with --split {self.split}")
        if self.separator == "" or (self.split == "separator" and self.separator is None):
            raise ValueError("give the text between documents as --separator TEXT")
        if self.sequence_length is not None:
            if self.split != "sequence":
                raise ValueError("--sequence-length needs --split sequence")
            if not 2 <= self.sequence_length <= MAX_DOCUMENT_TOKENS:
                raise ValueError(f"--sequence-length must be from 2 to {MAX_DOCUMENT_TOKENS:,}")
        if self.has_marks + (self.label is not None) + (self.split == "sequence") > 1:
            raise ValueError(
                "--label and --split sequence go neither with each other nor with --prompt, "
                "--score assistant or --special-tokens"
            )
        if self.special_tokens and self.score == "assistant":
            raise ValueError("under --score assistant, only the template writes special tokens")
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except LookupError:
            raise ValueError(f"--encoding {self.encoding} is unknown; try cp1252") from None
        return self
