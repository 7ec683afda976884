"""Which documents are held out, and which are drawn first."""

import hashlib

import numpy as np

from boundlm.corpus.store import Corpus, Ints
from boundlm.support.errors import InputError


def default_holdout(documents: int) -> int:
    return min(2000, documents // 20)


def _by_hash(corpus: Corpus) -> tuple[Ints, bytes]:
    """The documents in the order of their hashes, and those hashes."""
    keys = corpus.document_hashes.copy()
    if corpus.labels is not None:
        keys[:, 1] ^= corpus.labels.astype(np.uint64)
    if corpus.marks is not None:
        keys[:, 1] ^= corpus.scored_lengths.astype(np.uint64)
    ordered = np.lexsort((keys[:, 1], keys[:, 0]))
    return ordered, keys[ordered].tobytes()


def content_sha256(corpus: Corpus) -> str:
    """The same for any order of the documents."""
    return hashlib.sha256(_by_hash(corpus)[1]).hexdigest()


def shuffled(corpus: Corpus) -> Ints:
    """All documents in an order that their content decides, and their places in the files do not.

    They are sorted by their hashes, and shuffled by a seed that is the hash of that sorted list.
    So identical documents part ways, and any stretch of the order is a sample from the source.
    """
    ordered, hashes = _by_hash(corpus)
    words = hashlib.shake_256(hashes).digest(8 * len(ordered))
    return ordered[np.argsort(np.frombuffer(words, "<u8"), kind="stable")]


def first_documents(corpus: Corpus, count: int, entropy: bytes | None = None) -> Ints:
    """Without replacement: the start of a shuffle that follows from the corpus alone."""
    if entropy is None:
        return np.sort(shuffled(corpus)[:count])
    return np.sort(np.random.default_rng(list(entropy)).permutation(len(corpus))[:count])


def split_by_content(corpus: Corpus, holdout: int) -> tuple[Ints, Ints]:
    """The certified documents and the held-out ones, which end `shuffled`. Both are ascending."""
    if not 0 <= holdout < len(corpus):
        raise InputError(f"--holdout must be from 0 to {len(corpus) - 1} for this corpus.")
    order = shuffled(corpus) if holdout else np.arange(len(corpus), dtype=np.int64)
    return np.sort(order[: len(order) - holdout]), np.sort(order[len(order) - holdout :])
