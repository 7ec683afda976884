"""Corpora derived from the user's: the same one with some of its structure taken away."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from boundlm.corpus.batches import Batch, Ints, chunks, lengths_of
from boundlm.corpus.reading import Reading
from boundlm.corpus.seeded import Stream
from boundlm.corpus.store import Corpus
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.ingest.intake import Intake
from boundlm.ingest.stream import TokenBatch as Written
from boundlm.ingest.writer import copy_store, write_store
from boundlm.support.errors import InputError
from boundlm.support.folders import folder_atomically

Variant = Literal["given", "text", "shuffled-words", "noise", "labelled", "shuffled-labels"]

_CHUNK_TOKENS = 1 << 20
_STAND_IN_LABELS = ("noise", "text")
# Apart from the streams that the same seed gives to a network's weights.
_LABELS, _SHUFFLE, _TOKENS = range(1 << 48, (1 << 48) + 3)


def has_labels(variant: Variant, corpus: Corpus) -> bool:
    if variant == "given":
        return bool(corpus.info.labels)
    return variant in ("labelled", "shuffled-labels")


def check_variant(variant: Variant, corpus: Corpus) -> None:
    if corpus.marks is not None and variant not in ("given", "text"):
        raise InputError(
            "This study rewrites or labels whole documents, so it needs every token scored. "
            "Leave out --prompt, --score and --special-tokens."
        )


def _noise(batch: Batch, vocabulary: int, stream: Stream) -> Ints:
    """Uniform tokens, in documents of the same lengths."""
    tokens = stream.below(vocabulary - 1, len(batch.tokens))
    tokens += tokens >= batch.end_of_text
    return np.where(batch.tokens == batch.end_of_text, batch.end_of_text, tokens)


def _shuffled_words(batch: Batch, tokenizer: Tokenizer, stream: Stream) -> np.ndarray:
    texts = []
    for ids in np.split(batch.tokens, batch.starts[1:]):
        words = tokenizer.decode(ids).split()
        texts.append(" ".join(words[index] for index in stream.permutation(len(words))))
    return tokenizer.encode_documents(texts)


def _batches(
    corpus: Corpus, tokenizer: Tokenizer, variant: Variant, documents: Ints, seed: int
) -> Iterator[Written]:
    stream, is_labelled = Stream(seed, _TOKENS), has_labels(variant, corpus)
    # Without labels of its own, a corpus gets a task: tell its text from noise.
    names = corpus.info.labels or _STAND_IN_LABELS
    truth = Stream(seed, _LABELS).below(2, len(documents))
    if corpus.labels is not None:
        truth = corpus.labels[documents]
    labels = truth
    if variant == "shuffled-labels":
        labels = truth[Stream(seed, _SHUFFLE).permutation(len(truth))]
    for part in chunks(lengths_of(corpus, documents), _CHUNK_TOKENS):
        batch = Batch.read(corpus, documents[part])
        tokens = batch.tokens
        if variant == "shuffled-words":
            tokens = _shuffled_words(batch, tokenizer, stream)
        elif variant == "noise":
            tokens = _noise(batch, tokenizer.size, stream)
        elif is_labelled and corpus.labels is None:
            is_text = np.repeat(truth[part], batch.lengths)
            tokens = np.where(is_text, tokens, _noise(batch, tokenizer.size, stream))
        written = Written(tokens, [names[label] for label in labels[part]] if is_labelled else ())
        if batch.scored is not None:
            written = written._replace(marks=batch.scored, ends=batch.lengths.cumsum())
        yield written


def derive(
    corpus: Corpus, tokenizer: Tokenizer, variant: Variant, count: int, seed: int, out: Path
) -> None:
    """Keep as a prepared store `count` evenly spaced documents, changed as `variant` says."""
    with folder_atomically(out) as draft:
        if variant == "given" and count == len(corpus):
            copy_store(draft, corpus)
            return
        intake = Intake(Reading(), tokenizer)
        intake.warnings.update(zip(corpus.info.warning_codes, corpus.info.warnings, strict=False))
        documents = np.arange(count, dtype=np.int64) * len(corpus) // count
        write_store(draft, _batches(corpus, tokenizer, variant, documents, seed), intake)
