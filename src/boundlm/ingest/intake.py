"""What all readers share: the options, the source at hand, and the record of what was read."""

import codecs
import io
import lzma
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO

import numpy as np

from boundlm.corpus.reading import Reading
from boundlm.corpus.store import PLACE_TYPE, Origins
from boundlm.corpus.tokenizer import Conventions, Tokenizer
from boundlm.ingest.limits import MAX_DEPTH, MAX_DOCUMENT_CHARACTERS, MAX_LINE_CHARACTERS
from boundlm.ingest.tokenizing.sandbox import Sandbox
from boundlm.ingest.unpacking import unpacked
from boundlm.legacy.format2 import tokenizing as format2
from boundlm.support.errors import InputError

Piece = tuple[str | int, bool]
"""Text that is tokenised by itself, or one token's id; and whether it is scored."""

_ID_CHARACTERS = 200
TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels."
TOO_LONG = (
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


class TokenBatch(NamedTuple):
    ids: np.ndarray
    labels: Sequence[str] = ()
    measured_bytes: np.ndarray | None = None
    marks: np.ndarray | None = None
    ends: np.ndarray | None = None
    """The position after each document, if end-of-text does not tell."""


Part = Document | TokenBatch | np.ndarray
"""What a reader yields: a document, one as ids with marks, or a stretch of ids in which end-of-text
ends documents. The reader also notes in `Intake.origins` where each document came from."""


class BadRow(ValueError):
    """Why a row cannot be read. Unless `Intake.reject` may skip it, it stops its whole file."""


class OriginLog:
    """Each document's file, row and id, in the order in which readers yield them."""

    def __init__(self) -> None:
        self._places, self._names = array("q"), bytearray(1)
        self._files, self._namesakes = dict[object, int](), Counter[str]()
        self.cuts = [np.empty(0, np.int64)]
        """For each cut of `--split sequence`, the text that it fell in."""

    def _stored(self, name: str) -> int:
        place = len(self._names)
        self._names += name.replace("\0", " ").encode(errors="replace") + b"\0"
        return place

    def add(self, source: object, row: int, id: object = None) -> None:
        """A file goes by its name alone. Those that share one are numbered as they come."""
        if not (file := self._files.get(source, 0)) and isinstance(source, Path):
            self._namesakes[source.name] += 1
            count = self._namesakes[source.name]
            file = self._files[source] = self._stored(source.name + f" ({count})" * (count > 1))
        name = 0 if id is None else self._stored(str(id)[:_ID_CHARACTERS])
        self._places.extend((file, row, name))

    def forget_last(self) -> None:
        del self._places[-3:]

    def finished(self) -> Origins | None:
        places = np.frombuffer(self._places, PLACE_TYPE)
        places = places.repeat(1 + np.bincount(np.concatenate(self.cuts), minlength=len(places)))
        return Origins(places, np.frombuffer(self._names, np.uint8)) if len(places) else None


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
    source: object = None
    """The file, dataset or iterable at hand."""
    unit: str = "row"
    """What is numbered in it."""
    fills_nulls: bool = False
    """Whether it is a typed table, which gives every object every key."""
    columns: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    """The names that were read, in order, by role."""
    origins: OriginLog = field(default_factory=OriginLog)
    sketches: list[np.ndarray] = field(default_factory=list)
    empty_rows: int = 0
    malformed_rows: int = 0
    unlabelled_rows: int = 0
    unscored_documents: int = 0
    unread: Counter[str] = field(default_factory=Counter)
    """Characters of text, by column or field."""
    notes: dict[str, None] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)
    """By their codes."""
    unapplied: set[str] = field(default_factory=set)
    mended: set[str] = field(default_factory=set)
    first_skipped: str | None = None
    _bytes_read: dict[object, int] = field(default_factory=dict)
    _file: BinaryIO | None = None

    @cached_property
    def sandbox(self) -> Sandbox:
        return Sandbox()

    @property
    def conventions(self) -> Conventions:
        tokenizer = self.tokenizer
        return tokenizer.conventions if self.format >= 3 else format2.conventions(tokenizer)

    @property
    def opening_token(self) -> int:
        return (*self.conventions.opening, self.tokenizer.end_of_text)[0]

    def note(self, text: str) -> None:
        """Notes and warnings go into shared files, so they quote no cell and name no path."""
        self.notes[text] = None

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

    def reject(self, number: int, cause: object) -> None:
        """Stop at a malformed row, unless such rows are to be skipped."""
        reason = f"{self.source}, {self.unit} {number}: {cause}"
        if not self.reading.skip_bad_rows:
            raise InputError(f"{reason} To leave such rows out, add --skip-bad-rows.")
        self.malformed_rows += 1
        self.first_skipped = self.first_skipped or reason

    def bytes_read(self) -> int:
        within = self._file.tell() if self._file and not self._file.closed else 0
        return sum(self._bytes_read.values()) + within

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
    def open_bytes(self, path: Path, unit: str = "row") -> Iterator[BinaryIO]:
        """Open and decompress a file, which becomes the source at hand."""
        self.source, self.unit, self._bytes_read[path] = path, unit, 0
        try:
            with path.open("rb") as self._file:
                yield unpacked(self._file, path)
            self._bytes_read[path] = path.stat().st_size
        except BadRow as error:
            raise InputError(f"{path}: {error}") from None
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or f"{error}. Is it damaged or cut short?"
            raise InputError(f"Cannot read {path}: {reason}") from None

    @contextmanager
    def open_text(self, path: Path, unit: str = "line", has_rows: bool = True) -> Iterator[TextIO]:
        """Open a file as text without a byte-order mark, in which every line ends in "\\n".

        Where bad rows are skipped, a byte of another encoding is left for `check_text` to find.
        """
        encoding = codecs.lookup(self.reading.encoding or "utf-8").name
        errors = "surrogateescape" if self.reading.skip_bad_rows and has_rows else "strict"
        unmarked = "utf-8-sig" if encoding == "utf-8" else encoding
        try:
            with self.open_bytes(path, unit) as raw, io.TextIOWrapper(raw, unmarked, errors) as out:
                yield out
        except UnicodeError as error:
            raise InputError(
                f"{path} is not {encoding} text ({error}). Name its encoding with --encoding: "
                "files from Windows are often cp1252 or utf-16."
            ) from None


def check_text(text: str) -> None:
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise BadRow(TOO_LONG)
    try:
        codecs.readbuffer_encode(text)  # Unlike `encode`, it caches the UTF-8 for later calls.
    except UnicodeEncodeError as error:
        raise BadRow(
            f"{text[error.start]!a} is half of a surrogate pair, or a byte in another --encoding. "
            "Repair or remove it."
        ) from None


def lines_of(file: TextIO) -> Iterator[str]:
    """Like iterating over the file, but one endless line cannot fill the memory."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
        if len(line) == MAX_LINE_CHARACTERS:
            raise BadRow(f"line {number}: {TOO_LONG}")
        yield line
