"""Samples and batches of the certified documents, as functions of the seed and the step."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from boundlm.corpus.batches import Batch, Floats, Ints, Windows, lengths_of, ranges
from boundlm.corpus.store import RESTART, SCORED, Corpus

_POOL_BATCHES = 8
_SHORTEST_CUT = 2048


@dataclass(frozen=True, eq=False)
class Pieces(Batch):
    """One window from each of some documents."""

    openers: Ints = field(kw_only=True)
    """The token before each piece."""
    offsets: Ints = field(kw_only=True)
    """Where each piece starts in its document."""
    weights: Floats = field(kw_only=True)
    """Per token. They make the sum of losses an unbiased estimate of the bound's mean."""

    @cached_property
    def inputs(self) -> Ints:
        inputs = np.roll(self.tokens, 1)
        inputs[self.starts] = self.openers
        return inputs


@dataclass(frozen=True, eq=False)
class TrainingData:
    corpus: Corpus
    documents: Ints
    per_token: bool
    seed: int

    @cached_property
    def lengths(self) -> Ints:
        return lengths_of(self.corpus, self.documents)

    @cached_property
    def scored_lengths(self) -> Ints:
        if self.corpus.marks is None:
            return self.lengths
        return self.corpus.scored_lengths[self.documents]

    @cached_property
    def _scored_ends(self) -> Ints:
        return np.cumsum(self.scored_lengths)

    @cached_property
    def tokens(self) -> int:
        return int(self.lengths.sum())

    @property
    def units(self) -> int:
        return int(self._scored_ends[-1]) if self.per_token else len(self.documents)

    @property
    def vocabulary(self) -> int:
        return self.corpus.info.vocabulary

    def price(self, multiple: float) -> float:
        """In nats of mean loss for a bit, from a multiple of ln 2 / m bits."""
        return multiple * math.log(2) ** 2 / self.units

    def random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose])

    def drawn(self, tokens: int, purpose: int, documents: int | None = None) -> tuple[Ints, Ints]:
        """Distinct documents, up to about `tokens` tokens, and how much of each to read."""
        count = min(len(self.documents), documents or tokens)
        chosen = self.random(0, purpose).choice(len(self.documents), count, replace=False)
        lengths = self.lengths[chosen]
        if lengths.sum() > tokens:
            lengths = np.minimum(lengths, max(_SHORTEST_CUT, tokens // count))
            lengths = lengths[: 1 + np.searchsorted(np.cumsum(lengths), tokens)]
        return chosen[: len(lengths)], lengths

    def batch(self, chosen: Ints, lengths: Ints) -> Batch:
        """A document that is cut short ends in a scored end marker, like the others."""
        corpus, documents, ends = self.corpus, self.documents[chosen], np.cumsum(lengths) - 1
        positions = ranges(corpus.offsets[documents], lengths)
        ids = np.array(corpus.tokens[positions], np.int64)
        ids[ends] = corpus.end_marker
        labels = None if corpus.labels is None else corpus.labels[documents].astype(np.int64)
        if corpus.marks is None:
            return Batch(ids, lengths, corpus.info.end_of_text, labels)
        marks = np.array(corpus.marks[positions])
        marks[ends] = SCORED
        restarts = np.flatnonzero(marks == RESTART)
        return Batch(ids, lengths, corpus.info.end_of_text, labels, marks == SCORED, restarts)

    def sample(self, tokens: int, purpose: int, documents: int | None = None) -> Batch:
        return self.batch(*self.drawn(tokens, purpose, documents))

    def weights(self, batch: Batch) -> Floats:
        """Per token. Each unit of the bound gets 1 in all."""
        shares = batch.scored_lengths ** (0.0 if self.per_token else -1.0)
        weights = np.repeat(shares, batch.lengths)
        return weights if batch.scored is None else weights * batch.scored

    def batch_documents(self, batch_tokens: int, context: int) -> int:
        wanted = max(1, round(batch_tokens / np.minimum(self.lengths, context).mean()))
        # A small corpus still needs several steps per pass.
        return min(wanted, max(8, self.tokens // context // 4, len(self.documents) // 4))

    def chosen(self, step: int, count: int) -> Ints:
        """Documents of like length, so little is padded: a few steps share one sorted draw."""
        random = self.random(1, step // _POOL_BATCHES)
        if self.per_token:
            places = random.integers(self.units, size=count * _POOL_BATCHES)
            pool = np.searchsorted(self._scored_ends, places, side="right")
        else:
            pool = random.integers(len(self.documents), size=count * _POOL_BATCHES)
        pool = pool[np.argsort(self.lengths[pool], kind="stable")].reshape(_POOL_BATCHES, count)
        return pool[random.permutation(_POOL_BATCHES)[step % _POOL_BATCHES]]

    def _windows(self, step: int, chosen: Ints, context: int) -> tuple[Ints, Ints, Ints]:
        """How many windows each document has, and the offset and length of one that is drawn."""
        whole, random = self.lengths[chosen], self.random(2, step)
        if self.corpus.marks is None:
            offsets = random.integers(counts := -(-whole // context)) * context
            return counts, offsets, np.minimum(context, whole - offsets)
        batch = self.batch(chosen, whole)
        starts, lengths, _ = Windows.over(batch, context, context)
        opens = self.corpus.marks[self.corpus.offsets[self.documents[chosen]]] == RESTART
        # A document that opens with a restart has nothing to predict before it.
        kept = np.flatnonzero(~np.isin(starts, batch.starts[opens]))
        firsts = np.searchsorted(starts[kept], batch.starts)
        drawn = kept[firsts + random.integers(counts := np.diff(firsts, append=len(kept)))]
        return counts, starts[drawn] - batch.starts, lengths[drawn]

    def pieces(self, step: int, chosen: Ints, context: int) -> Pieces:
        windows, offsets, lengths = self._windows(step, chosen, context)
        corpus, documents = self.corpus, self.documents[chosen]
        starts, end = corpus.offsets[documents] + offsets, corpus.info.end_of_text
        positions = ranges(starts, lengths)
        scored = None if corpus.marks is None else np.array(corpus.marks[positions]) == SCORED
        weights = np.repeat(windows / self.scored_lengths[chosen], lengths)
        return Pieces(
            np.array(corpus.tokens[positions], np.int64),
            lengths,
            end,
            None if corpus.labels is None else corpus.labels[documents].astype(np.int64),
            scored,
            openers=np.where(offsets > 0, corpus.tokens[starts - 1].astype(np.int64), end),
            offsets=offsets,
            weights=weights if scored is None else weights * scored,
        )
