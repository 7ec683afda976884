"""Opening a prepared corpus, and computing from its arrays what its manifest says about them."""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from boundlm.corpus.reading import Reading, Source
from boundlm.corpus.store import RESTART, SCORED, Corpus, is_store, open_store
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
    """None if `source` is not prepared. With `rehash`, nothing it says of itself is trusted."""
    try:
        corpus = open_store(folder) if (folder := store_named(source)) else source
        if not isinstance(corpus, Corpus):
            return None
        info = corpus.info
        own = (info.tokenizer_sha256, info.vocabulary, info.end_of_text)
        if tokenizer and own != (tokenizer.sha256, tokenizer.size, tokenizer.end_of_text):
            raise InputError(
                f"This corpus was prepared with the tokenizer {info.tokenizer}, which differs from "
                f"{tokenizer.name}. Prepare it again with --tokenizer {tokenizer.name}."
            )
        if rehash or folder:
            check_content(corpus, tokenizer if rehash else None, is_thorough=rehash)
    except VerificationError as error:
        raise (VerificationError if rehash else InputError)(f"{error} Prepare it again.") from None
    if reading.duplicates == "keep" and not info.copies_left_out:
        info = info.changed(reading=info.reading.changed(duplicates="keep"))
    used, unset = dict(info.reading), dict(Reading())
    others = [option for option, value in reading if value not in (unset[option], used[option])]
    if others and not rehash:
        raise InputError(
            f"This corpus is already prepared, so --{others[0].replace('_', '-')} cannot change "
            "it. Leave the option out, or prepare the original files with it."
        )
    return replace(corpus, info=info.with_copies(info.duplicates).changed(unapplied=tuple(others)))


def counted(corpus: Corpus, is_thorough: bool = True) -> dict[str, Any]:
    """The fields of `corpus.info` that follow from the arrays."""
    ids = hashlib.sha256()
    for _, tokens in corpus.stretches():
        ids.update(np.ascontiguousarray(corpus.tokens[tokens], "<u4").data)
    whole = hashlib.sha256(ids.digest() + _digest(corpus.offsets[1:], "<i8"))
    if corpus.labels is not None:
        whole.update(_digest(corpus.labels, "<i4") + json.dumps(corpus.info.labels).encode())
    if corpus.marks is not None:
        whole.update(b"marks" + _digest(corpus.marks, "u1"))
    found = {
        "sha256": whole.hexdigest(),
        "documents": len(corpus.offsets) - 1,
        "tokens": len(corpus.tokens),
        "scored_tokens": None if corpus.marks is None else int(corpus.scored_lengths.sum()),
        "undecodable": 0,
    }
    if is_thorough:  # With 64 bits, a false duplicate in 10 million documents has a chance of 3e-6.
        hashes = np.sort(corpus.document_hashes[:, 0])
        found["duplicates"] = int(np.count_nonzero(hashes[1:] == hashes[:-1]))
    if (measured := corpus.measured_bytes) is not None:
        # Whether a text decodes back depends on the decoder, which the tokenizer's hash leaves out.
        content = corpus.info.decoder_sha256.encode() + measured.tobytes()
        found["bytes_sha256"] = hashlib.sha256(content).hexdigest()
        found["undecodable"] = int(np.count_nonzero(~measured["decodes_back"]))
    return found


def _digest(values: np.ndarray, dtype: str) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(values, dtype).data).digest()


def check_content(corpus: Corpus, tokenizer: Tokenizer | None, is_thorough: bool = True) -> None:
    """Raise `VerificationError` unless the arrays are well formed and give `corpus.info`.

    An author can edit a store and hash it again, so `tokenizer` measures its text by decoding it.
    """
    info, measured = corpus.info, corpus.measured_bytes
    with progress_bar("Checking the corpus", info.tokens) as advance:
        for documents, tokens in corpus.stretches():
            ids = np.asarray(corpus.tokens[tokens])
            marks = None if corpus.marks is None else np.asarray(corpus.marks[tokens])
            ends = corpus.offsets[1:][documents] - tokens.start
            if ids.max() >= info.vocabulary:
                raise _altered(f"the id {ids.max()} is outside the vocabulary")
            if fault := span_fault(ids, marks, ends, corpus.end_marker, info.end_of_text):
                raise _altered(fault)
            if tokenizer and measured is not None:
                scored = ids if marks is None else ids[marks == SCORED]
                _check_bytes(corpus, documents, scored, tokenizer)
            advance(tokens.stop)
        found = counted(corpus, is_thorough)
    if tokenizer and measured is not None:
        found["decoder_sha256"] = tokenizer.decoder_sha256
    for name, value in found.items():
        if value != getattr(info, name):
            raise _altered(f"its content gives {name} = {value}, not {getattr(info, name)}")


def span_fault(
    ids: np.ndarray, marks: np.ndarray | None, ends: np.ndarray, marker: int, end_of_text: int
) -> str | None:
    """Each scored span ends in the marker. Were its end not scored, its length would be free."""
    is_marker = ids == marker
    if marks is None:
        is_sound = np.array_equal(np.flatnonzero(is_marker) + 1, ends)
        return None if is_sound else "end-of-text does not come exactly at the documents' ends"
    if marks.max() > RESTART:
        return "a mark is unknown"
    is_scored = marks == SCORED
    is_last = is_scored & ~np.append(is_scored[1:], False)
    is_last[ends - 1] = True
    if not np.array_equal(is_scored & is_marker, is_last):
        return "a scored end marker does not come exactly at the scored spans' ends"
    has_inner_end = (is_scored & ~is_marker & (ids == end_of_text)).any()
    return "end-of-text comes within a scored span" if has_inner_end else None


def _check_bytes(corpus: Corpus, documents: slice, ids: np.ndarray, tokenizer: Tokenizer) -> None:
    """`ids` are the scored ones. After a prompt, they may spell their text as a continuation."""
    assert corpus.measured_bytes is not None
    stated, ends = corpus.measured_bytes[documents], np.flatnonzero(ids == corpus.end_marker) + 1
    last_spans = np.searchsorted(ends, corpus.scored_lengths[documents].cumsum())
    is_wrong = stated["decodes_back"]
    for continued in (False,) if corpus.marks is None else (False, True):
        sizes = [len(text.encode()) + 1 for text in tokenizer.decode_spans(ids, ends, continued)]
        is_wrong = is_wrong & (stated["length"] != np.diff(np.cumsum(sizes)[last_spans], prepend=0))
        if not is_wrong.any():
            return
    raise _altered("a document's length in bytes is not that of its text")


def _altered(reason: str) -> VerificationError:
    return VerificationError(f"The prepared corpus has been altered: {reason}.")
