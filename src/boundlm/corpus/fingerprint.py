"""A corpus's hash and counts, computed from a stream of whole documents."""

import hashlib
import json
from collections.abc import Sequence
from itertools import pairwise

import numpy as np


class Fingerprint:
    """Takes documents in order. How they are batched, and their dtype, make no difference."""

    def __init__(self) -> None:
        self.documents = 0
        self.tokens = 0
        self._ids = hashlib.sha256()
        self._ends = hashlib.sha256()
        self._document_hashes = bytearray()

    def add(self, ids: np.ndarray, ends: np.ndarray) -> None:
        """`ends` holds the position in `ids` after each document's end-of-text."""
        words = np.ascontiguousarray(ids, "<u4").data
        self._ids.update(words)
        self._ends.update((ends + self.tokens).astype("<i8").data)
        # With 64 bits, a false duplicate among 10 million documents has a chance of 3e-6.
        self._document_hashes += b"".join(
            [
                hashlib.sha256(words[start:end]).digest()[:8]
                for start, end in pairwise([0, *ends.tolist()])
            ]
        )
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
        return whole.hexdigest()
