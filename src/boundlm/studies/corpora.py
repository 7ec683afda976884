"""Corpora derived from the user's: a part of it, or the same with some structure taken away."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from boundlm.corpus.checking import counted
from boundlm.corpus.reading import Reading
from boundlm.corpus.splits import shuffled
from boundlm.corpus.store import Corpus
from boundlm.corpus.subsets import subset
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.ingest.intake import Intake
from boundlm.ingest.tokenizing.encoding import TokenBatch
from boundlm.ingest.writer import collected

Variant = Literal["given", "text", "shuffled-words", "noise", "labelled", "shuffled-labels"]


def has_labels(variant: Variant, corpus: Corpus) -> bool:
    return "label" in variant or (variant == "given" and corpus.labels is not None)


def _rewritten(
    corpus: Corpus, tokenizer: Tokenizer, is_noise: np.ndarray | None, random: np.random.Generator
) -> Corpus:
    """Those documents become uniform tokens of the same lengths; with None, words are shuffled."""

    def batches() -> Iterator[TokenBatch]:
        for documents, tokens in corpus.stretches():
            ids, lengths = corpus.tokens[tokens], np.diff(corpus.offsets)[documents]
            if is_noise is None:
                words = (tokenizer.decode(x).split() for x in np.split(ids, lengths.cumsum()[:-1]))
                texts = [" ".join(random.permutation(np.array(x, object))) for x in words]
                yield TokenBatch(tokenizer.encode_documents(texts))
            else:
                noise = random.integers(tokenizer.size - 1, size=len(ids))
                noise += noise >= tokenizer.end_of_text
                changes = np.repeat(is_noise[documents], lengths) & (ids != tokenizer.end_of_text)
                yield TokenBatch(np.where(changes, noise, ids))

    intake = Intake(Reading(), tokenizer)
    intake.warnings.update(zip(corpus.info.warning_codes, corpus.info.warnings, strict=False))
    return collected(batches(), intake)


def derive(corpus: Corpus, tokenizer: Tokenizer, variant: Variant, count: int, seed: int) -> Corpus:
    """`count` documents, drawn by their content and changed as `variant` says."""
    if count < len(corpus):
        corpus = subset(corpus, np.isin(np.arange(len(corpus)), shuffled(corpus)[:count]))
    if variant == "given":
        return corpus
    random = np.random.default_rng(seed)
    names, labels = (corpus.info.labels, corpus.labels) if "label" in variant else ((), None)
    if "label" in variant and labels is None:  # The task is then to tell text from noise.
        names, labels = ("noise", "text"), random.integers(2, size=count)
        corpus = _rewritten(corpus, tokenizer, labels == 0, random)
    elif variant in ("noise", "shuffled-words"):
        is_noise = np.ones(count, bool) if variant == "noise" else None
        corpus = _rewritten(corpus, tokenizer, is_noise, random)
    if variant == "shuffled-labels" and labels is not None:
        labels = random.permutation(labels)
    corpus = replace(corpus, labels=labels, info=corpus.info.changed(labels=names))
    return replace(corpus, info=corpus.info.changed(**counted(corpus)))
