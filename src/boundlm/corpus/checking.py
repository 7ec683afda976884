"""Computing from a store's arrays what its manifest says about them."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from boundlm.corpus.marks import RESTART, SCORED
from boundlm.corpus.reading import Reading, Source
from boundlm.corpus.store import Corpus, Ints, is_store, open_store
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.support.errors import InputError, VerificationError
from boundlm.support.progress import progress_bar


def store_named(source: Source) -> Path | None:
    if isinstance(source, list | tuple) and len(source) == 1:
        source = source[0]
    if not isinstance(source, str | os.PathLike) or source == "demo":
        return None
    return folder if is_store(folder := Path(os.path.expanduser(source))) else None


def open_prepared(
    source: Source, tokenizer: Tokenizer | None, reading: Reading, *, rehash: bool = True
) -> Corpus | None:
    """Open and check a prepared corpus. None if `source` is anything else.

    With `rehash`, nothing that a store says of itself is trusted.
    """
    if folder := store_named(source):
        source = open_store(folder, VerificationError if rehash else InputError)
    if not isinstance(source, Corpus):
        return None
    info = source.info
    own = (info.tokenizer_sha256, info.vocabulary, info.end_of_text)
    if tokenizer and own != (tokenizer.sha256, tokenizer.size, tokenizer.end_of_text):
        raise InputError(
            f"This corpus was prepared with the tokenizer {info.tokenizer}, which differs from "
            f"{tokenizer.name}. Prepare it again with --tokenizer {tokenizer.name}."
        )
    if rehash or folder:
        try:
            check_content(source, tokenizer if rehash else None, is_thorough=rehash)
        except VerificationError as error:
            raise (error if rehash else InputError(f"{error} Prepare it again.")) from None
    used, unset = dict(info.reading), dict(Reading())
    others = [option for option, value in reading if value not in (unset[option], used[option])]
    if reading.duplicates == "keep" and not info.copies_left_out:
        others = [option for option in others if option != "duplicates"]
    if others and not rehash:
        raise InputError(
            f"This corpus is already prepared, so --{others[0].replace('_', '-')} cannot change "
            "it. Leave the option out, or prepare the original files with it."
        )
    return replace(source, info=info.with_copies(info.duplicates).changed(unapplied=tuple(others)))


def counted(corpus: Corpus, *, counts_duplicates: bool = True) -> dict[str, Any]:
    """The fields of `corpus.info` that follow from the arrays."""
    ids, marks, scored = hashlib.sha256(), hashlib.sha256(), 0
    for _, tokens in corpus.stretches():
        ids.update(np.ascontiguousarray(corpus.tokens[tokens], "<u4").data)
        if corpus.marks is not None:
            marks.update(corpus.marks[tokens].tobytes())
            scored += int(np.count_nonzero(corpus.marks[tokens] == SCORED))
    whole = hashlib.sha256(ids.digest() + _digest(corpus.offsets[1:], "<i8"))
    if corpus.labels is not None:
        whole.update(_digest(corpus.labels, "<i4") + json.dumps(corpus.info.labels).encode())
    if corpus.marks is not None:
        whole.update(b"marks" + marks.digest())
    found = {
        "sha256": whole.hexdigest(),
        "documents": len(corpus.offsets) - 1,
        "tokens": len(corpus.tokens),
        "scored_tokens": scored or None,
        "undecodable": 0,
    }
    if counts_duplicates:
        # With 64 bits, a false duplicate among 10 million documents has a chance of 3e-6.
        hashes = np.sort(corpus.document_hashes[:, 0])
        found["duplicates"] = int(np.count_nonzero(hashes[1:] == hashes[:-1]))
    if (measured := corpus.measured_bytes) is not None:
        # Whether a text decodes back depends on the decoder, which the tokenizer's hash leaves out.
        content = corpus.info.decoder_sha256.encode() + measured.tobytes()
        found["bytes_sha256"] = hashlib.sha256(content).hexdigest()
        found["undecodable"] = int(np.count_nonzero(~measured["decodes_back"]))
    return found


def _digest(values: np.ndarray, dtype: str) -> bytes:
    return hashlib.sha256(values.astype(dtype).data).digest()


def subset(corpus: Corpus, is_kept: np.ndarray) -> Corpus:
    """Some of the documents, with their own hash and counts. Their tokens lie on disk."""
    lengths = np.diff(corpus.offsets)

    def of_tokens(values: np.ndarray) -> np.ndarray:
        with tempfile.TemporaryFile() as file:
            for documents, tokens in corpus.stretches():
                file.write(values[tokens][np.repeat(is_kept[documents], lengths[documents])].data)
            file.flush()
            return np.memmap(file, values.dtype, "r")

    part = replace(
        corpus,
        tokens=of_tokens(corpus.tokens),
        offsets=np.append(0, lengths[is_kept].cumsum()),
        labels=None if corpus.labels is None else corpus.labels[is_kept],
        marks=None if corpus.marks is None else of_tokens(corpus.marks),
        measured_bytes=None if corpus.measured_bytes is None else corpus.measured_bytes[is_kept],
        origins=corpus.origins and corpus.origins._replace(places=corpus.origins.places[is_kept]),
    )
    return replace(part, info=corpus.info.changed(**counted(part)))


def without(corpus: Corpus, seen: Sequence[int] | Ints) -> Corpus:
    """The corpus less the documents that a model has seen, which `info.seen` then lists."""
    if not (indices := sorted({*map(int, seen)})):
        return corpus
    if indices[0] < 0 or indices[-1] >= len(corpus) or len(indices) == len(corpus):
        raise InputError("The documents to leave out must be some of the corpus's, and not all.")
    rest = subset(corpus, ~np.isin(np.arange(len(corpus)), indices))
    return replace(rest, info=rest.info.changed(seen=tuple(indices)))


def check_content(
    corpus: Corpus, tokenizer: Tokenizer | None = None, *, is_thorough: bool = True
) -> None:
    """Raise `VerificationError` unless the arrays are well formed and give `corpus.info`.

    The hashes alone find damage. An author can edit a store and hash it again, so a thorough
    check also counts the duplicates and, given the tokenizer, measures the text by decoding it.
    """
    info, measured = corpus.info, corpus.measured_bytes
    with progress_bar("Checking the corpus", info.tokens) as advance:
        for documents, tokens in corpus.stretches():
            ids = np.asarray(corpus.tokens[tokens])
            marks = None if corpus.marks is None else np.asarray(corpus.marks[tokens])
            ends = corpus.offsets[1:][documents] - tokens.start
            if ids.max() >= info.vocabulary:
                raise _altered(f"the id {ids.max()} is outside the vocabulary")
            spans = span_ends(ids, marks, ends, corpus.end_marker, info.end_of_text)
            if is_thorough and tokenizer and measured is not None:
                stated, wrong = measured["length"][documents], measured["decodes_back"][documents]
                for spelled in _span_bytes(ids, marks, spans, tokenizer):
                    sizes = np.diff(spelled.cumsum()[np.searchsorted(spans, ends)], prepend=0)
                    if not (wrong := wrong & (stated != sizes)).any():
                        break
                else:
                    raise _altered("a document's length in bytes is not that of its text")
            advance(tokens.stop)
        found = counted(corpus, counts_duplicates=is_thorough)
    if tokenizer and measured is not None:
        found["decoder_sha256"] = tokenizer.decoder_sha256
    for name, value in found.items():
        if value != getattr(info, name):
            raise _altered(f"its content gives {name} = {value}, not {getattr(info, name)}")


def span_ends(
    ids: np.ndarray, marks: np.ndarray | None, ends: np.ndarray, marker: int, end_of_text: int
) -> np.ndarray:
    """The position after each scored span. Were its end not scored, its length would be free."""
    is_marker = ids == marker
    if marks is None:
        if not np.array_equal(np.flatnonzero(is_marker) + 1, ends):
            raise _altered("end-of-text does not come exactly at the documents' ends")
        return ends
    if marks.max() > RESTART:
        raise _altered("a mark is unknown")
    marks = marks == SCORED
    is_last = marks & ~np.append(marks[1:], False)
    is_last[ends - 1] = True
    if not np.array_equal(marks & is_marker, is_last):
        raise _altered("a scored end marker does not come exactly at the scored spans' ends")
    if (marks & ~is_marker & (ids == end_of_text)).any():
        raise _altered("end-of-text comes within a scored span")
    return np.flatnonzero(is_last) + 1


def _span_bytes(
    ids: np.ndarray, marks: np.ndarray | None, ends: np.ndarray, tokenizer: Tokenizer
) -> Iterator[Ints]:
    """Decoded as texts of their own; then, if there may be prompts, as continuations."""
    if marks is not None:
        ids, ends = ids[marks == SCORED], (marks == SCORED).cumsum()[ends - 1]
    for continued in (False,) if marks is None else (False, True):
        yield np.array([len(x.encode()) + 1 for x in tokenizer.decode_spans(ids, ends, continued)])


def _altered(reason: str) -> VerificationError:
    return VerificationError(f"The prepared corpus has been altered: {reason}.")
