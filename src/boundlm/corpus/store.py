"""The prepared corpus: a folder of flat arrays that is opened by memory mapping."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from boundlm.corpus.reading import MAX_DOCUMENT_TOKENS, Reading
from boundlm.support.errors import VerificationError
from boundlm.support.records import Record

Ints = NDArray[np.int64]

GIVEN, SCORED, RESTART = range(3)
"""A token's mark. One that restarts is given, and nothing is read before it, no opening either."""

BYTES, IDS, LABELS, MARKS, NAMES, OFFSETS, ORIGINS = (
    f"{name}.bin" for name in ("bytes", "ids", "labels", "marks", "names", "offsets", "origins")
)
MANIFEST = "store.json"
FILES = (MANIFEST, BYTES, IDS, LABELS, MARKS, NAMES, OFFSETS, ORIGINS)
OFFSET_TYPE = np.dtype("<i8")
LABEL_TYPE = np.dtype("<i4")
MARK_TYPE = np.dtype(np.uint8)
BYTES_TYPE = np.dtype([("length", "<u4"), ("decodes_back", bool)])
PLACE_TYPE = np.dtype([("file", "<i8"), ("row", "<i8"), ("id", "<i8")])
FOOTER = "A table's last row looks like totals or a remark, and is read as a document."
_STRETCH_TOKENS = 2**20


class CorpusInfo(Record):
    """What is known about a corpus without reading it."""

    sha256: str
    """Of all token ids, document boundaries, labels and marks."""
    documents: int = Field(ge=1)
    tokens: int = Field(ge=1)
    """One end-of-text per document included."""
    vocabulary: int = Field(ge=2, le=2**32)
    end_of_text: int = Field(ge=0)
    tokenizer: str
    tokenizer_sha256: str
    duplicates: int = Field(default=0, ge=0)
    """Documents that repeat an earlier one. They are kept."""
    copies_left_out: int = Field(default=0, ge=0)
    """Exact and near copies of documents that are kept."""
    seen: tuple[int, ...] = ()
    """The documents that `without` left out, by their places before it did."""
    empty_rows: int = Field(default=0, ge=0)
    """Rows without text. They are skipped."""
    labels: tuple[str, ...] = ()
    reading: Reading = Reading()
    """The options as the user gave them."""
    columns: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The names that were read, for each role: text, prompt, label, group and mask."""
    notes: tuple[str, ...] = ()
    """What was chosen while reading."""
    warnings: tuple[str, ...] = ()
    """Reasons to doubt that the documents are independent, or are the text that was meant."""
    warning_codes: tuple[str, ...] = ()
    name: str | None = None
    """What to call the source: file names, without their folders."""
    scored_tokens: int | None = Field(default=None, ge=1)
    """None if there are no marks, so that every token is scored."""
    unscored_documents: int = Field(default=0, ge=0)
    """Documents with no token to score. They are left out."""
    bad_rows: int = Field(default=0, ge=0)
    """Malformed rows, left out by `--skip-bad-rows`."""
    bytes_sha256: str | None = None
    """Of `measured_bytes` and the decoder. None without the raw text, or for tokens of bytes."""
    decoder_sha256: str = ""
    undecodable: int = Field(default=0, ge=0)
    """Documents whose scored tokens do not decode back to their text. They are kept."""
    unapplied: tuple[str, ...] = ()
    """The fields of `reading` that a recheck dropped, as these files could not honour them."""
    mended: tuple[str, ...] = ()
    """Where the reading of an earlier format, which was asked for, is wrong for these files."""

    def warned(self, code: str, warning: str) -> Self:
        if code in self.warning_codes:
            return self
        codes = (*self.warning_codes, code)
        return self.changed(warnings=(*self.warnings, warning), warning_codes=codes)

    def are_many(self, copies: int) -> bool:
        """Over 5% of the documents. A handful is no sign of anything in a tiny corpus."""
        return 20 * copies > max(self.documents, 100)

    def with_copies(self, copies: int) -> Self:
        """With a warning, if so many of its documents are too many to be copies of others."""
        warning = (
            f"{copies:,} of the {self.documents:,} documents are exact or near copies of others, "
            "and are kept. Unless they repeat by chance, the claim is void."
        )
        return self.warned("copies-kept", warning) if self.are_many(copies) else self


class Manifest(Record):
    format: Literal[1, 2, 3]
    corpus: CorpusInfo


class Origins(NamedTuple):
    """Where each document came from. No hash covers it, and ids are the user's own text."""

    places: np.ndarray
    """One `PLACE_TYPE` per document. A file or an id is a position in `names`."""
    names: np.ndarray
    """UTF-8 strings, each closed by a zero. The first is empty, and stands for none."""

    def table(self, documents: Iterable[int]) -> dict[str, list[Any]]:
        """The columns `file`, `row` and `id` of these documents."""
        names, places = self.names.tobytes(), self.places[list(documents)]

        def spelled(starts: Ints) -> list[str | None]:
            return [names[at : names.find(0, at)].decode(errors="replace") or None for at in starts]

        rows = places["row"].tolist()
        return {"file": spelled(places["file"]), "row": rows, "id": spelled(places["id"])}


@dataclass(frozen=True, eq=False)
class Corpus:
    """Tokenised documents. Document `i` is `tokens[offsets[i] : offsets[i + 1]]`."""

    tokens: np.ndarray
    """All documents, each closed by `end_marker`; uint16 or uint32."""
    offsets: np.ndarray
    labels: np.ndarray | None
    """Each document's index into `info.labels`."""
    info: CorpusInfo
    marks: np.ndarray | None = None
    """None if all tokens are scored."""
    measured_bytes: np.ndarray | None = None
    """One `BYTES_TYPE` per document, taken from the raw text."""
    is_prepared: bool = False
    """Whether a store was opened in place of raw files, so that how they were read is hearsay."""
    origins: Origins | None = None
    """None for a store of format 1 or 2."""
    format: int = 3

    def __len__(self) -> int:
        return self.info.documents

    def document(self, index: int) -> np.ndarray:
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]

    @property
    def end_marker(self) -> int:
        """The id that closes every scored span: end-of-text, or a chat template's end of turn."""
        return self.info.end_of_text if self.marks is None else int(self.tokens[-1])

    @cached_property
    def scored_lengths(self) -> Ints:
        """Scored tokens per document, end markers included."""
        if (marks := self.marks) is None:
            return np.diff(self.offsets)
        counts = [
            np.add.reduceat(marks[tokens] == SCORED, self.offsets[documents] - tokens.start)
            for documents, tokens in self.stretches()
        ]
        return np.concatenate(counts)

    @cached_property
    def byte_lengths(self) -> Ints | None:
        """Per document, the UTF-8 length of the scored text plus one per end marker."""
        if self.info.tokenizer_sha256 == "" and self.info.vocabulary == 257:
            return self.scored_lengths
        measured = self.measured_bytes
        return None if measured is None else measured["length"].astype(np.int64)

    @cached_property
    def decodes_back(self) -> NDArray[np.bool_] | None:
        """Per document, whether its scored tokens spell its scored text."""
        if self.measured_bytes is not None:
            return self.measured_bytes["decodes_back"].copy()
        return None if self.byte_lengths is None else np.ones(len(self), bool)

    @cached_property
    def document_hashes(self) -> NDArray[np.uint64]:
        """Two words per document: the start of the SHA-256 of its ids, as they are stored."""
        hashes = bytearray()
        for documents, tokens in self.stretches():
            ids = np.ascontiguousarray(self.tokens[tokens], id_type(self.info.vocabulary)).data
            spans = pairwise([0, *(self.offsets[1:][documents] - tokens.start).tolist()])
            hashes += b"".join([hashlib.sha256(ids[a:b]).digest()[:16] for a, b in spans])
        return np.frombuffer(hashes, "<u8").reshape(-1, 2)

    def stretches(self) -> Iterator[tuple[slice, slice]]:
        """Whole documents and their tokens, about a million tokens at a time."""
        first, starts = 0, self.offsets[:-1]
        while first < len(starts):
            last = int(np.searchsorted(starts, starts[first] + _STRETCH_TOKENS))
            yield slice(first, last), slice(int(starts[first]), int(self.offsets[last]))
            first = last


def warning_code(sentence: str) -> str:
    """The code of a warning in a file of format 1, which holds only the sentence."""
    return "cut-sequences" if sentence.startswith("The text was cut into") else "cut-text"


def id_type(vocabulary: int) -> np.dtype:
    return np.dtype("<u2" if vocabulary <= 2**16 else "<u4")


def is_store(folder: Path) -> bool:
    """Two of its three files are enough, so that a damaged store is not read as raw data."""
    return sum(os.path.isfile(folder / name) for name in (IDS, OFFSETS, MANIFEST)) >= 2


def open_store(folder: Path) -> Corpus:
    """Map a store and check its structure, without reading its tokens."""

    def damaged(reason: str) -> VerificationError:
        return VerificationError(f"The prepared corpus {folder} is damaged: {reason}.")

    def mapped(name: str, dtype: np.dtype, count: int) -> np.ndarray:
        size = (folder / name).stat().st_size
        if size != count * dtype.itemsize:
            raise damaged(f"{name} has {size:,} bytes instead of {count * dtype.itemsize:,}")
        return np.memmap(folder / name, dtype, mode="r")

    try:
        manifest = Manifest.checked((folder / MANIFEST).read_bytes(), str(folder / MANIFEST))
        info = manifest.corpus
        tokens = mapped(IDS, id_type(info.vocabulary), info.tokens)
        offsets = np.asarray(mapped(OFFSETS, OFFSET_TYPE, info.documents + 1))
        labels = np.asarray(mapped(LABELS, LABEL_TYPE, info.documents)) if info.labels else None
        marks = mapped(MARKS, MARK_TYPE, info.tokens) if info.scored_tokens else None
        measured = mapped(BYTES, BYTES_TYPE, info.documents) if info.bytes_sha256 else None
        origins = None
        if (folder / ORIGINS).is_file():
            names = mapped(NAMES, np.dtype(np.uint8), (folder / NAMES).stat().st_size or 1)
            origins = Origins(mapped(ORIGINS, PLACE_TYPE, info.documents), names)
    except OSError as error:
        raise damaged(f"{error.filename}: {error.strerror}") from None
    lengths = np.diff(offsets)
    spans_tokens = offsets[0] == 0 and offsets[-1] == info.tokens
    if not (spans_tokens and 1 <= lengths.min() <= lengths.max() <= MAX_DOCUMENT_TOKENS):
        raise damaged(f"{OFFSETS} does not divide the tokens into documents")
    if labels is not None and not 0 <= labels.min() <= labels.max() < len(info.labels):
        raise damaged(f"{LABELS} holds an unknown class")
    if info.end_of_text >= info.vocabulary:
        raise damaged("end-of-text is outside the vocabulary")
    if measured is not None and measured["length"].min() < 1:
        raise damaged(f"{BYTES} holds a length of 0")
    codes = info.warning_codes or tuple(map(warning_code, info.warnings))
    # Format 2 quoted the footer's cell.
    said = (FOOTER if c == "footer" else w for c, w in zip(codes, info.warnings, strict=False))
    name = info.name or folder.resolve().name
    info = info.changed(warnings=tuple(said), warning_codes=codes, name=name, seen=(), mended=())
    if manifest.format < 3:  # Its notes may quote cells, and it kept every copy.
        info = info.changed(notes=(), reading=info.reading.changed(duplicates="keep"))
    return Corpus(tokens, offsets, labels, info, marks, measured, True, origins, manifest.format)
