"""Some of a corpus's documents as a corpus of their own."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boundlm.corpus.checking import counted
from boundlm.corpus.store import Corpus, Ints
from boundlm.support.errors import InputError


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
