"""Which held-out documents are really apart from the certified ones."""

import numpy as np

from boundlm.core.certificate.record import Holdout
from boundlm.core.certificate.subject import Setting
from boundlm.corpus.batches import Ints, lengths_of
from boundlm.corpus.store import Corpus


def also_in(corpus: Corpus, documents: Ints, other: Corpus, others: Ints) -> np.ndarray:
    """For each of `documents`, whether one of `others` has the same tokens."""

    def spelt(source: Corpus, index: int) -> bytes:
        return source.document(index).tobytes()

    wanted = [spelt(corpus, index) for index in documents]
    candidates = others[np.isin(lengths_of(other, others), lengths_of(corpus, documents))]
    found = set(wanted).intersection(spelt(other, index) for index in candidates)
    return np.array([tokens in found for tokens in wanted], bool)


def held_out_documents(
    holdout: Holdout, setting: Setting, set_aside: Ints, other: Corpus | None
) -> tuple[Holdout, Corpus, Ints]:
    """The record with its overlap counted, and the documents to score, with their corpus."""
    corpus = setting.corpus
    if other is None:
        # Repeats within one corpus may be chance, and leaving them out would bias the figure.
        repeated = corpus.info.duplicates and len(set_aside)
        count = int(also_in(corpus, set_aside, corpus, setting.documents).sum()) if repeated else 0
        scored = set_aside if holdout.unseen else set_aside[:0]
        return holdout.changed(also_in_corpus=count or None), corpus, scored
    every = np.arange(len(other))
    if setting.format == 1:
        return holdout, other, every if holdout.unseen else every[:0]
    seen = also_in(other, every, corpus, setting.documents)
    counted = holdout.changed(unseen=not seen.any(), also_in_corpus=int(seen.sum()) or None)
    return counted, other, every[~seen]
