"""The prepared corpus: a folder of flat arrays that is opened by memory mapping."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from boundlm.corpus.fingerprint import Fingerprint
from boundlm.corpus.limits import MAX_DOCUMENT_TOKENS
from boundlm.corpus.reading import Reading
from boundlm.errors import InputError, VerificationError
from boundlm.progress import progress_bar
from boundlm.records import Record

# The manifest sorts last, so it is the last file to be moved into an existing folder.
IDS, LABELS, OFFSETS, MANIFEST = FILES = ("ids.bin", "labels.bin", "offsets.bin", "store.json")
OFFSET_TYPE = np.dtype("<i8")
LABEL_TYPE = np.dtype("<i4")
_REHASH_TOKENS = 2**20


class CorpusInfo(Record):
    """What is known about a corpus without reading it."""

    sha256: str
    """Of all token ids, document boundaries and labels."""
    documents: int = Field(ge=1)
    tokens: int = Field(ge=1)
    """One end-of-text per document included."""
    vocabulary: int = Field(ge=2, le=2**32)
    end_of_text: int = Field(ge=0)
    tokenizer: str
    tokenizer_sha256: str
    duplicates: int = Field(default=0, ge=0)
    """Documents that repeat an earlier one. They are kept."""
    empty_rows: int = Field(default=0, ge=0)
    """Rows without text. They are skipped."""
    labels: tuple[str, ...] = ()
    """The classes, sorted."""
    reading: Reading = Reading()
    """The options as the user gave them."""
    notes: tuple[str, ...] = ()
    """What was chosen while reading."""
    warnings: tuple[str, ...] = ()
    """Reasons to doubt that the documents are independent."""


class Manifest(Record):
    """The content of store.json."""

    format: Literal[1]
    corpus: CorpusInfo


@dataclass(frozen=True, eq=False)
class Corpus:
    """Tokenised documents. Document `i` is `tokens[offsets[i] : offsets[i + 1]]`."""

    tokens: np.ndarray
    """All documents, each ending in its end-of-text; uint16 or uint32."""
    offsets: np.ndarray
    labels: np.ndarray | None
    """Each document's index into `info.labels`."""
    info: CorpusInfo

    def __len__(self) -> int:
        return self.info.documents

    def document(self, index: int) -> np.ndarray:
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]


def id_type(vocabulary: int) -> np.dtype:
    return np.dtype("<u2" if vocabulary <= 2**16 else "<u4")


def is_store(folder: Path) -> bool:
    """Two of its three files are enough, so that a damaged store is not read as raw data."""
    return sum(os.path.isfile(folder / name) for name in (IDS, OFFSETS, MANIFEST)) >= 2


def open_store(folder: Path, on_damage: type[Exception] = InputError) -> Corpus:
    """Map a store and check its structure, without reading its tokens."""

    def damaged(reason: str) -> Exception:
        return on_damage(f"The prepared corpus {folder} is damaged: {reason}. Prepare it again.")

    def mapped(name: str, dtype: np.dtype, count: int) -> np.ndarray:
        size = (folder / name).stat().st_size
        if size != count * dtype.itemsize:
            raise damaged(f"{name} has {size:,} bytes instead of {count * dtype.itemsize:,}")
        return np.memmap(folder / name, dtype, mode="r")

    try:
        info = Manifest.checked((folder / MANIFEST).read_bytes(), str(folder / MANIFEST)).corpus
        tokens = mapped(IDS, id_type(info.vocabulary), info.tokens)
        offsets = np.asarray(mapped(OFFSETS, OFFSET_TYPE, info.documents + 1))
        labels = np.asarray(mapped(LABELS, LABEL_TYPE, info.documents)) if info.labels else None
    except OSError as error:
        raise damaged(f"{error.filename}: {error.strerror}") from None
    lengths = np.diff(offsets)
    spans_tokens = offsets[0] == 0 and offsets[-1] == info.tokens
    if not (spans_tokens and 1 <= lengths.min() <= lengths.max() <= MAX_DOCUMENT_TOKENS):
        raise damaged(f"{OFFSETS} does not divide the tokens into documents")
    if labels is not None and not 0 <= labels.min() <= labels.max() < len(info.labels):
        raise damaged(f"{LABELS} holds an unknown class")
    if not tokens[-1] == info.end_of_text < info.vocabulary:
        raise damaged("its last token is not end-of-text")
    return Corpus(tokens, offsets, labels, info)


def check_content(corpus: Corpus) -> None:
    """Recompute from the arrays what `corpus.info` claims about them."""

    def altered(reason: str) -> VerificationError:
        return VerificationError(f"The prepared corpus has been altered: {reason}.")

    info, offsets = corpus.info, corpus.offsets
    found = Fingerprint()
    with progress_bar("Hashing the corpus", info.tokens) as advance:
        while (first := found.documents) < len(offsets) - 1:
            last = int(np.searchsorted(offsets[:-1], offsets[first] + _REHASH_TOKENS))
            ids = np.asarray(corpus.tokens[offsets[first] : offsets[last]])
            ends = offsets[first + 1 : last + 1] - offsets[first]
            if ids.max() >= info.vocabulary:
                raise altered(f"the id {ids.max()} is outside the vocabulary")
            if not np.array_equal(np.flatnonzero(ids == info.end_of_text) + 1, ends):
                raise altered("end-of-text does not come exactly at the documents' ends")
            found.add(ids, ends)
            advance(found.tokens)
    for name, value in {
        "sha256": found.sha256(corpus.labels, info.labels),
        "documents": found.documents,
        "tokens": found.tokens,
        "duplicates": found.duplicates(),
    }.items():
        if value != getattr(info, name):
            raise altered(f"its content gives {name} = {value}, not {getattr(info, name)}")
