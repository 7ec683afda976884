"""Documents in memory, and the windows through which a network reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from boundlm.bounds.checks import Floats
from boundlm.corpus.store import RESTART, SCORED, Corpus, Ints
from boundlm.support.errors import InputError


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
    restarts: Ints | None = None
    """The ascending places of tokens that are marked `RESTART`."""

    @classmethod
    def read(cls, corpus: Corpus, documents: Ints) -> Self:
        starts, lengths = corpus.offsets[documents], lengths_of(corpus, documents)
        positions = ranges(starts, lengths)
        tokens = np.asarray(corpus.tokens[positions], dtype=np.int64)
        if tokens.max() >= corpus.info.vocabulary:
            raise InputError("The corpus holds an id outside its vocabulary. Prepare it again.")
        labels = None if corpus.labels is None else np.asarray(corpus.labels[documents], np.int64)
        if corpus.marks is None:
            return cls(tokens, lengths, corpus.info.end_of_text, labels)
        marks = np.asarray(corpus.marks[positions])
        restarts = np.flatnonzero(marks == RESTART)
        return cls(tokens, lengths, corpus.info.end_of_text, labels, marks == SCORED, restarts)

    @classmethod
    def of(cls, documents: Sequence[np.ndarray], end_of_text: int) -> Self:
        """From documents that do not end in end-of-text yet."""
        tokens = np.concatenate([np.append(ids, end_of_text) for ids in documents])
        lengths = np.array([len(ids) + 1 for ids in documents])
        return cls(tokens.astype(np.int64), lengths, end_of_text)

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def is_scored(self) -> NDArray[np.bool_]:
        return np.ones(len(self.tokens), bool) if self.scored is None else self.scored

    @cached_property
    def scored_lengths(self) -> Ints:
        if self.scored is None:
            return self.lengths
        return np.add.reduceat(self.scored, self.starts, dtype=np.int64)

    @property
    def end_markers(self) -> NDArray[np.bool_]:
        """True for the token that closes each scored span."""
        is_marker = self.tokens == self.tokens[-1]
        return is_marker if self.scored is None else is_marker & self.scored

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

    def per_document(self, values: NDArray[np.generic]) -> Floats:
        """Sum per-token values over each document's scored tokens."""
        if self.scored is not None:
            values = np.where(self.scored.reshape(-1, *[1] * (values.ndim - 1)), values, 0)
        return np.add.reduceat(values, self.starts, axis=0, dtype=np.float64)


class Windows(NamedTuple):
    """Stretches of a batch. A window's first `skips` tokens are context and are not scored."""

    starts: Ints
    lengths: Ints
    skips: Ints

    @classmethod
    def over(cls, batch: Batch, context: int, stride: int) -> Self:
        """Windows that score every token once. None reaches back past a restart."""
        starts = batch.starts
        if batch.restarts is not None:
            starts = np.union1d(starts, batch.restarts + 1)
        return cls.within(starts, np.diff(starts, append=len(batch.tokens)), context, stride)

    @classmethod
    def within(cls, starts: Ints, lengths: Ints, context: int, stride: int) -> Self:
        """At multiples of the stride, so what a token sees never depends on where its run ends."""
        if not 1 <= stride <= context:
            raise InputError(f"The stride must be from 1 to the context, {context}, not {stride}.")
        counts = 1 + np.maximum(0, -((context - lengths) // stride))
        offsets = ranges(np.zeros_like(counts), counts) * stride
        return cls(
            starts=np.repeat(starts, counts) + offsets,
            lengths=np.minimum(context, np.repeat(lengths, counts) - offsets),
            skips=np.where(offsets > 0, context - stride, 0),
        )
