"""Documents in memory, and the windows through which a network reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from boundlm.corpus.store import Corpus
from boundlm.support.errors import InputError

Ints = NDArray[np.int64]


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """The runs `start, start + 1, ...` of the given lengths, end to end."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def lengths_of(corpus: Corpus, documents: Ints) -> Ints:
    return corpus.offsets[documents + 1] - corpus.offsets[documents]


def chunks(lengths: Ints, tokens: int) -> Iterator[slice]:
    """Consecutive slices of about `tokens` tokens, and of at least one item."""
    edges = np.flatnonzero(np.diff((np.cumsum(lengths) - lengths) // tokens)) + 1
    bounds = [0, *edges.tolist(), len(lengths)]
    return map(slice, bounds[:-1], bounds[1:])


@dataclass(frozen=True, eq=False)
class Batch:
    """Whole documents end to end, each closed by an end marker."""

    tokens: Ints
    lengths: Ints
    end_of_text: int
    labels: Ints | None = None
    scored: NDArray[np.bool_] | None = None
    """True for each token that is scored. None if all are."""

    @classmethod
    def read(cls, corpus: Corpus, documents: Ints) -> Self:
        starts, lengths = corpus.offsets[documents], lengths_of(corpus, documents)
        positions = ranges(starts, lengths)
        tokens = np.asarray(corpus.tokens[positions], dtype=np.int64)
        if tokens.max() >= corpus.info.vocabulary:
            raise InputError("The corpus holds an id outside its vocabulary. Prepare it again.")
        labels = None if corpus.labels is None else np.asarray(corpus.labels[documents], np.int64)
        scored = None if corpus.marks is None else np.asarray(corpus.marks[positions])
        return cls(tokens, lengths, corpus.info.end_of_text, labels, scored)

    @classmethod
    def of(cls, documents: Sequence[np.ndarray], end_of_text: int) -> Self:
        """From documents that do not end in end-of-text yet."""
        tokens = np.concatenate([np.append(ids, end_of_text) for ids in documents])
        lengths = np.array([len(ids) + 1 for ids in documents])
        return cls(tokens.astype(np.int64), lengths, end_of_text)

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def scored_lengths(self) -> Ints:
        if self.scored is None:
            return self.lengths
        return np.add.reduceat(self.scored, self.starts, dtype=np.int64)

    @property
    def owners(self) -> Ints:
        """The document of each token, counted within the batch."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def inputs(self) -> Ints:
        """The token before each token. End-of-text also opens a document."""
        inputs = np.roll(self.tokens, 1)
        inputs[self.starts] = self.end_of_text
        return inputs

    def per_document(self, values: NDArray[np.generic]) -> NDArray[np.float64]:
        """Sum per-token values over each document's scored tokens."""
        if self.scored is not None:
            values = np.where(self.scored.reshape(-1, *[1] * (values.ndim - 1)), values, 0)
        return np.add.reduceat(values, self.starts, axis=0, dtype=np.float64)


@dataclass(frozen=True)
class Windows:
    """Stretches of a batch. A window's first `skips` tokens are context and are not scored."""

    starts: Ints
    lengths: Ints
    skips: Ints

    @classmethod
    def over(cls, batch: Batch, context: int, stride: int) -> Self:
        """Windows that score every token once.

        They start at multiples of the stride, so what a token sees never depends on where its
        document ends.
        """
        if not 1 <= stride <= context:
            raise InputError(f"The stride must be from 1 to the context, {context}, not {stride}.")
        counts = 1 + np.maximum(0, -((context - batch.lengths) // stride))
        offsets = ranges(np.zeros_like(counts), counts) * stride
        return cls(
            starts=np.repeat(batch.starts, counts) + offsets,
            lengths=np.minimum(context, np.repeat(batch.lengths, counts) - offsets),
            skips=np.where(offsets > 0, context - stride, 0),
        )
