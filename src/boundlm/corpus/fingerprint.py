"""A corpus's hash and counts, computed from a stream of whole documents."""

import hashlib
import json
from collections.abc import Sequence
from itertools import pairwise

import numpy as np


class Fingerprint:
    """Takes documents in order. How they are batched, and their dtype, make no difference."""

    def __init__(self, *, counts_duplicates: bool = True) -> None:
        self.documents = 0
        self.tokens = 0
        self.scored_tokens: int | None = None
        self._counts_duplicates = counts_duplicates
        self._marks = hashlib.sha256()
        self._ids = hashlib.sha256()
        self._ends = hashlib.sha256()
        self._document_hashes = bytearray()

    def add(self, ids: np.ndarray, ends: np.ndarray, marks: np.ndarray | None = None) -> None:
        """`ends` holds the position in `ids` after each document."""
        words = np.ascontiguousarray(ids, "<u4").data
        self._ids.update(words)
        self._ends.update((ends + self.tokens).astype("<i8").data)
        if marks is not None:
            self._marks.update(marks.tobytes())
            self.scored_tokens = (self.scored_tokens or 0) + int(np.count_nonzero(marks))
        if self._counts_duplicates:
            # With 64 bits, a false duplicate among 10 million documents has a chance of 3e-6.
            spans = pairwise([0, *ends.tolist()])
            hashes = [hashlib.sha256(words[start:end]).digest()[:8] for start, end in spans]
            self._document_hashes += b"".join(hashes)
        self.documents += len(ends)
        self.tokens += len(ids)

    def duplicates(self) -> int:
        """Documents whose tokens repeat those of an earlier one."""
        hashes = np.sort(np.frombuffer(self._document_hashes, np.uint64))
        return int(np.count_nonzero(hashes[1:] == hashes[:-1]))

    def sha256(self, labels: np.ndarray | None, label_names: Sequence[str]) -> str:
        whole = hashlib.sha256(self._ids.digest() + self._ends.digest())
        if labels is not None:
            whole.update(hashlib.sha256(labels.astype("<i4").data).digest())
            whole.update(json.dumps(list(label_names)).encode())
        if self.scored_tokens is not None:
            whole.update(b"marks" + self._marks.digest())
        return whole.hexdigest()


def bytes_sha256(measured: np.ndarray, decoder_sha256: str) -> str:
    """Whether a text decodes back depends on the decoder, which the tokenizer's hash leaves out."""
    return hashlib.sha256(decoder_sha256.encode() + measured.tobytes()).hexdigest()
