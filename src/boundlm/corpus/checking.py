"""Recomputing from a store's arrays what its manifest says about them."""

from collections.abc import Iterator

import numpy as np

from boundlm.corpus.fingerprint import Fingerprint, bytes_sha256
from boundlm.corpus.store import Corpus
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.support.errors import VerificationError
from boundlm.support.progress import progress_bar


def check_content(
    corpus: Corpus, tokenizer: Tokenizer | None = None, *, is_thorough: bool = True
) -> None:
    """Raise `VerificationError` unless the arrays are well formed and give `corpus.info`.

    The hashes alone find damage. An author can edit a store and hash it again, so a thorough
    check also counts the duplicates and, given the tokenizer, measures the text by decoding it.
    """
    info, found = corpus.info, Fingerprint(counts_duplicates=is_thorough)
    measured = corpus.measured_bytes
    with progress_bar("Checking the corpus", info.tokens) as advance:
        for documents, tokens in corpus.stretches():
            ids = np.asarray(corpus.tokens[tokens])
            marks = None if corpus.marks is None else np.asarray(corpus.marks[tokens])
            ends = corpus.offsets[1:][documents] - tokens.start
            if ids.max() >= info.vocabulary:
                raise _altered(f"the id {ids.max()} is outside the vocabulary")
            spans = span_ends(ids, marks, ends, corpus.end_marker, info.end_of_text)
            if is_thorough and tokenizer and measured is not None:
                stated = measured[documents]
                spelled = np.fromiter(_span_bytes(ids, marks, spans, tokenizer), np.int64)
                sizes = np.diff(spelled.cumsum()[np.searchsorted(spans, ends)], prepend=0)
                if (stated["decodes_back"] & (stated["length"] != sizes)).any():
                    raise _altered("a document's length in bytes is not that of its text")
            found.add(ids, ends, marks)
            advance(found.tokens)
    recomputed = {
        "sha256": found.sha256(corpus.labels, info.labels),
        "documents": found.documents,
        "tokens": found.tokens,
        "scored_tokens": found.scored_tokens,
        "duplicates": found.duplicates() if is_thorough else info.duplicates,
        "undecodable": 0 if measured is None else int(np.count_nonzero(~measured["decodes_back"])),
    }
    if measured is not None:
        decoder = tokenizer.decoder_sha256 if tokenizer else info.decoder_sha256
        recomputed["decoder_sha256"] = decoder
        recomputed["bytes_sha256"] = bytes_sha256(measured, decoder)
    for name, value in recomputed.items():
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
    if marks.view(np.uint8).max() > 1:
        raise _altered("a mark is neither 0 nor 1")
    is_last = marks & ~np.append(marks[1:], False)
    is_last[ends - 1] = True
    if not np.array_equal(marks & is_marker, is_last):
        raise _altered("a scored end marker does not come exactly at the scored spans' ends")
    if (marks & ~is_marker & (ids == end_of_text)).any():
        raise _altered("end-of-text comes within a scored span")
    return np.flatnonzero(is_last) + 1


def _span_bytes(
    ids: np.ndarray, marks: np.ndarray | None, ends: np.ndarray, tokenizer: Tokenizer
) -> Iterator[int]:
    if marks is not None:
        ids, ends = ids[marks], marks.cumsum()[ends - 1]
    return (len(text.encode()) + 1 for text in tokenizer.decode_spans(ids, ends))


def _altered(reason: str) -> VerificationError:
    return VerificationError(f"The prepared corpus has been altered: {reason}.")
