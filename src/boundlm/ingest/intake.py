"""What all readers share: the options, the record of what was chosen, and open files."""

import codecs
import io
import lzma
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self, TextIO

import numpy as np

from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.ingest.limits import MAX_DEPTH, MAX_DOCUMENT_CHARACTERS, MAX_LINE_CHARACTERS
from boundlm.ingest.origins import OriginLog
from boundlm.ingest.tokenizing.sandbox import Sandbox
from boundlm.ingest.unpacking import unpacked
from boundlm.support.errors import InputError

Piece = tuple[str | int, bool]
"""Text that is tokenised by itself, or one token's id; and whether it is scored."""

_MAX_NOTES = 50
_TOO_LONG = (
    f"a document is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters. "
    "Save it as plain text and choose smaller documents with --split."
)


class Document(NamedTuple):
    text: str
    label: str | None = None
    group: str | None = None
    pieces: list[Piece] | None = None
    """If only some of the text is scored. The last is the end marker."""
    sides: tuple[str, str] | None = None
    """With `pieces`: what is given and what answers it, spelled alike for every tokenizer."""


class MarkedIds(NamedTuple):
    """One document, of which only some ids are scored."""

    ids: np.ndarray
    marks: np.ndarray


Part = Document | MarkedIds | np.ndarray
"""What a reader yields: a document, or a stretch of ids in which end-of-text ends documents.
The reader also notes in `Intake.origins` where each document came from."""


class BadRow(ValueError):
    """Why one row cannot be read. Whoever knows the row's place passes it to `Intake.reject`."""

    @classmethod
    def too_long(cls) -> Self:
        return cls(_TOO_LONG)

    @classmethod
    def too_deep(cls) -> Self:
        return cls(f"is nested deeper than the limit of {MAX_DEPTH} levels.")


@dataclass
class Intake:
    """The state of one pass over a corpus."""

    reading: Reading
    tokenizer: Tokenizer
    is_tokenizer_named: bool = True
    is_recheck: bool = False
    """The options may be meant for another spelling of the corpus, and a hash will be compared.
    So options that do not fit these files are dropped, and no question is asked about a choice."""
    format: int = 3
    """Of the certificate that the reading is for. Each is read as its release read it."""
    name: str | None = None
    columns: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    """The names that were read, in order, by role."""
    fills_nulls: bool = False
    """Whether the rows at hand come from a typed table, which gives every object every key."""
    origins: OriginLog = field(default_factory=OriginLog)
    sketches: list[np.ndarray] = field(default_factory=list)
    empty_rows: int = 0
    malformed_rows: int = 0
    unlabelled_rows: int = 0
    unscored_documents: int = 0
    unread: Counter[str] = field(default_factory=Counter)
    """Characters of text, by column or field."""
    notes: list[str] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    """By their codes."""
    unapplied: set[str] = field(default_factory=set)
    mended: set[str] = field(default_factory=set)
    first_skipped: str | None = None
    _finished_bytes: dict[Path, int] = field(default_factory=dict)
    _current: BinaryIO | None = None

    @cached_property
    def sandbox(self) -> Sandbox:
        return Sandbox()

    def note(self, text: str) -> None:
        """Notes and warnings go into shared files, so they quote no cell and name no path."""
        if text not in self.notes and len(self.notes) < _MAX_NOTES:
            self.notes.append(text)

    def warn(self, code: str, text: str) -> None:
        self.warnings.setdefault(code, text)

    def warn_of_cuts(self, how: str) -> None:
        self.warn(
            "cut-text",
            f"{how}. If these are parts of a longer text, they are not independent, and the bound "
            "need not hold for a new text.",
        )

    def mends(self, since: int, wrong: str) -> bool:
        """Whether to read as formats do `since` that one. If not, `wrong` says what is misread."""
        if self.format < since:
            self.mended.add(f"Version 0.{self.format} {wrong}.")
        return self.format >= since

    def drops(self, option: str) -> bool:
        """Whether to go on without an option that these files cannot honour."""
        if self.is_recheck:
            self.unapplied.add(option)
        return self.is_recheck

    def reject(self, reason: str) -> None:
        """Stop at a malformed row, unless such rows are to be skipped."""
        if not self.reading.skip_bad_rows:
            raise InputError(f"{reason} To leave such rows out, add --skip-bad-rows.")
        self.malformed_rows += 1
        self.first_skipped = self.first_skipped or reason

    def bytes_read(self) -> int:
        return sum(self._finished_bytes.values()) + (self._current.tell() if self._current else 0)

    def without_columns(self, source: object) -> None:
        """Refuse the options that only a table can honour."""
        unset = Reading()
        for option in ("text", "label", "group", "prompt", "score"):
            if getattr(self.reading, option) != getattr(unset, option) and not self.drops(option):
                raise InputError(
                    f"{source} has no columns, so --{option} does not apply. "
                    "A table's name must end in .csv, .tsv, .jsonl, .json or .parquet."
                )

    def needs_tokenizer(self, source: object) -> None:
        if not self.is_tokenizer_named:
            raise InputError(
                f"{source} holds token ids. Name the tokenizer that made them, "
                "as in --tokenizer openai-community/gpt2."
            )

    def one_document_per(self, unit: str) -> None:
        """Record that the format itself says where documents end."""
        if self.reading.group is None and self.reading.split != "sequence":
            self.note(f"each {unit} is a document")
        if self.reading.separator or self.reading.split not in (None, "sequence"):
            self.note(f"--split applies to plain text, and cuts no {unit}")
            self.drops("separator" if self.reading.separator else "split")

    @contextmanager
    def open_bytes(self, path: Path) -> Iterator[BinaryIO]:
        """Open and decompress a file."""
        try:
            self._finished_bytes[path] = 0
            with path.open("rb") as self._current:
                yield unpacked(self._current, path)
            self._finished_bytes[path] = path.stat().st_size
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or f"{error}. Is it damaged or cut short?"
            raise InputError(f"Cannot read {path}: {reason}") from None
        finally:
            self._current = None

    @contextmanager
    def open_text(self, path: Path, *, has_rows: bool = True) -> Iterator[TextIO]:
        """Open a file as text without a byte-order mark, in which every line ends in "\\n".

        Where bad rows are skipped, a byte of another encoding is left for `check_text` to find.
        """
        encoding = codecs.lookup(self.reading.encoding or "utf-8").name
        errors = "surrogateescape" if self.reading.skip_bad_rows and has_rows else "strict"
        unmarked = "utf-8-sig" if encoding == "utf-8" else encoding
        try:
            with self.open_bytes(path) as file, io.TextIOWrapper(file, unmarked, errors) as text:
                yield text
        except UnicodeError as error:
            raise InputError(
                f"{path} is not {encoding} text ({error}). Name its encoding with --encoding: "
                "files from Windows are often cp1252 or utf-16."
            ) from None


def check_text(text: str) -> None:
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise BadRow.too_long()
    try:
        codecs.readbuffer_encode(text)  # Unlike `encode`, it caches the UTF-8 for later calls.
    except UnicodeEncodeError as error:
        raise BadRow(
            f"{text[error.start]!a} is half of a surrogate pair, or a byte in another --encoding. "
            "Repair or remove it."
        ) from None


def lines_of(file: TextIO, path: Path) -> Iterator[str]:
    """Like iterating over the file, but one endless line cannot fill the memory."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
        if len(line) == MAX_LINE_CHARACTERS:
            raise too_long(f"{path}, line {number}")
        yield line


def too_long(place: str) -> InputError:
    return InputError(f"{place}: {_TOO_LONG}")
