"""Exact and near copies, which are not independent draws. The order of the files does not count.

Two documents are copies if they have the same prompt and label, and their texts are equal but for
numbers, or have most of their 16-byte stretches in common. A copy of a copy is a copy.
"""

from dataclasses import replace

import numpy as np

from boundlm.corpus.store import Corpus, Ints
from boundlm.corpus.subsets import subset
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.ingest import sketches
from boundlm.ingest.intake import Intake

_SIMILARITY = 0.75
_LEAST_SHARED_BINS = 8


def originals(found: np.ndarray) -> Ints:
    """For each sketch, the one that stands for all its copies: that with the least hash."""
    order = np.argsort(found["exact"], kind="stable")
    contexts, roots = found["context"][order], np.arange(len(found))
    for column in found["keys"].T:
        ranked = np.argsort(keys := column[order] + contexts * 3)
        roots = _joined(roots, *_neighbours(ranked, keys[ranked]))
    has_minhash = found["bins"].max(axis=1)[order] > 0
    distinct = np.flatnonzero((roots == np.arange(len(roots))) & has_minhash)
    pairs = _similar(found["bins"][order[distinct]], contexts[distinct])
    return order[_joined(roots, *distinct[pairs])][np.argsort(order)]


def _neighbours(ranked: Ints, keys: np.ndarray) -> tuple[Ints, Ints]:
    """Each with the next of its key, and not with all of them, so that time stays linear."""
    same = np.flatnonzero(keys[1:] == keys[:-1])
    return ranked[same], ranked[same + 1]


def _similar(bins: np.ndarray, contexts: np.ndarray) -> Ints:
    """The pairs that agree in a band of four bins, and then in most bins, as two rows."""
    # What over a quarter of the documents share is their template, and no sign of copying.
    for column in bins.T:
        column[(np.bincount(column, minlength=256) > len(bins) // 4 + 4)[column]] = 0
    pairs, places = [np.empty((2, 0), np.int64)], np.arange(len(bins), dtype=np.uint64)
    for band in bins.view("<u4").T:
        ranked = np.sort((band ^ contexts) << 32 | places)
        a, b = _neighbours(ranked.astype(np.uint32).astype(np.int64), ranked >> 32)
        shared = ((bins[a] == bins[b]) & (bins[a] > 0)).sum(axis=1)
        needed = np.maximum(_SIMILARITY * ((bins[a] | bins[b]) > 0).sum(axis=1), _LEAST_SHARED_BINS)
        pairs.append(np.stack([a, b])[:, (shared >= needed) & (contexts[a] == contexts[b])])
    return np.concatenate(pairs, axis=1)


def _joined(roots: Ints, a: Ints, b: Ints) -> Ints:
    """Each place's least relative, once these pairs are related too."""
    while (roots[a] != roots[b]).any():
        np.minimum.at(roots, np.maximum(roots[a], roots[b]), np.minimum(roots[a], roots[b]))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return roots


def settled(corpus: Corpus, intake: Intake) -> Corpus:
    """With one of each set of copies or, if they are kept, with a warning where they are many."""
    has_text = sum(map(len, intake.sketches)) == len(corpus)
    parts = intake.sketches if has_text else [sketches.of_tokens(corpus, intake.tokenizer)]
    is_kept = originals(np.concatenate(parts)) == np.arange(len(corpus))
    copies, asked = int(np.count_nonzero(~is_kept)), intake.reading.duplicates
    is_dropping = asked == "drop" or (asked is None and corpus.info.are_many(copies))
    if not (copies and is_dropping and intake.format >= 3):
        return replace(corpus, info=corpus.info.with_copies(max(copies, corpus.info.duplicates)))
    rest = subset(corpus, is_kept)
    return replace(rest, info=rest.info.changed(copies_left_out=copies))


def are_originals(corpus: Corpus, tokenizer: Tokenizer) -> np.ndarray:
    """True for one document of each set of copies. A replay's split depends on it."""
    return originals(sketches.of_tokens(corpus, tokenizer)) == np.arange(len(corpus))


def seen_in(corpus: Corpus, training: Corpus, tokenizer: Tokenizer) -> Ints:
    """The documents of `corpus` that have a copy in `training`. Both are in the same tokens."""
    roots = originals(
        np.concatenate([sketches.of_tokens(x, tokenizer) for x in (corpus, training)])
    )
    return np.flatnonzero(np.isin(roots[: len(corpus)], roots[len(corpus) :]))
