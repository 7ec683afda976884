"""What all readers share: the options, the record of what was chosen, and open files."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TextIO

import numpy as np

from boundlm.corpus.limits import MAX_DOCUMENT_CHARACTERS, MAX_LINE_CHARACTERS
from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.errors import InputError


class Document(NamedTuple):
    text: str
    label: str | None = None
    group: str | None = None


Part = Document | np.ndarray
"""What a reader yields: a document, or a stretch of ids in which end-of-text ends documents."""


def _open_zstd(file: BinaryIO) -> BinaryIO:
    import pyarrow

    # Arrow reports a stream that was cut short, where `zstandard` just stops reading.
    return io.BufferedReader(pyarrow.CompressedInputStream(file, "zstd"))


DECOMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip.open,
    ".xz": lzma.open,
    ".bz2": bz2.open,
    ".zst": _open_zstd,
    ".zstd": _open_zstd,
}


@dataclass
class Intake:
    """The state of one pass over a corpus."""

    reading: Reading
    tokenizer: Tokenizer
    is_tokenizer_named: bool = True
    is_recheck: bool = False
    """The options may be meant for another spelling of the corpus, and a hash will be compared.
    So options that do not fit these files are dropped instead of refused."""
    empty_rows: int = 0
    notes: list[str] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    """By their codes."""
    name: str | None = None
    unscored_documents: int = 0
    bad_rows: int = 0
    unapplied: set[str] = field(default_factory=set)
    mended: list[str] = field(default_factory=list)
    _finished_bytes: int = 0
    _current: BinaryIO | None = None

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def warn(self, code: str, text: str) -> None:
        self.warnings.setdefault(code, text)

    def drops(self, option: str) -> bool:
        """Whether to go on without an option that these files cannot honour."""
        if self.is_recheck:
            self.unapplied.add(option)
        return self.is_recheck

    def bytes_read(self) -> int:
        return self._finished_bytes + (self._current.tell() if self._current else 0)

    def without_columns(self, source: object) -> None:
        """Refuse the options that only a table can honour."""
        for option in ("text", "label", "group"):
            if getattr(self.reading, option) and not self.drops(option):
                raise InputError(
                    f"{source} has no columns, so --{option} does not apply. "
                    "A table's name must end in .csv, .tsv, .jsonl, .json or .parquet."
                )

    def one_document_per(self, unit: str) -> None:
        """Record that the format itself says where documents end."""
        if self.reading.group is None and self.reading.split != "sequence":
            self.note(f"each {unit} is a document")
        if self.reading.separator or self.reading.split not in (None, "sequence"):
            self.note(f"--split applies to plain text, and cuts no {unit}")
            self.drops("separator" if self.reading.separator else "split")

    def check_text(self, text: str, source: object, place: object) -> None:
        if len(text) > MAX_DOCUMENT_CHARACTERS:
            raise too_long(f"{source}, {place}")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"{source}, {place}: {text[error.start]!a} is half of a surrogate pair, "
                "which is not valid Unicode. Repair or remove it."
            ) from None

    @contextmanager
    def open_bytes(self, path: Path, *, is_preview: bool = False) -> Iterator[BinaryIO]:
        """Open and decompress a file. A preview does not count as progress."""
        decompress = DECOMPRESSORS.get(path.suffix.lower())
        try:
            with path.open("rb") as file:
                if is_preview:
                    yield decompress(file) if decompress else file
                    return
                self._current = file
                try:
                    yield decompress(file) if decompress else file
                finally:
                    self._current = None
                self._finished_bytes += path.stat().st_size
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or f"{error}. Is it damaged or cut short?"
            raise InputError(f"Cannot read {path}: {reason}") from None

    @contextmanager
    def open_text(self, path: Path, *, is_preview: bool = False) -> Iterator[TextIO]:
        """Open a file as text without a byte-order mark, in which every line ends in "\\n"."""
        encoding = codecs.lookup(self.reading.encoding or "utf-8").name
        with self.open_bytes(path, is_preview=is_preview) as file:
            try:
                with io.TextIOWrapper(
                    file, "utf-8-sig" if encoding == "utf-8" else encoding
                ) as text:
                    yield text
            except UnicodeError as error:
                near = ""
                if isinstance(error, UnicodeDecodeError):
                    near = f" near {error.object[max(error.start - 20, 0) : error.end + 10]!r}"
                raise InputError(
                    f"{path} is not {encoding} text{near}. Name its encoding with --encoding: "
                    "files from Windows are often cp1252 or utf-16."
                ) from None


def lines_of(file: TextIO, path: Path) -> Iterator[str]:
    """Like iterating over the file, but one endless line cannot fill the memory."""
    number = 0
    while line := file.readline(MAX_LINE_CHARACTERS):
        number += 1
        if len(line) == MAX_LINE_CHARACTERS:
            raise too_long(f"{path}, line {number}")
        yield line


def too_long(place: str) -> InputError:
    return InputError(
        f"{place}: a document is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters. "
        "Save it as plain text and choose smaller documents with --split."
    )
