"""Samples and batches of the certified documents, as functions of the seed and the step."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Batch, Ints, lengths_of, ranges
from boundlm.corpus.store import Corpus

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
    def _ends(self) -> Ints:
        return np.cumsum(self.lengths)

    @property
    def tokens(self) -> int:
        return int(self._ends[-1])

    @property
    def units(self) -> int:
        return self.tokens if self.per_token else len(self.documents)

    @property
    def vocabulary(self) -> int:
        return self.corpus.info.vocabulary

    def random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose])

    def _read(self, chosen: Ints, offsets: Ints | int, lengths: Ints) -> tuple[Ints, Ints | None]:
        documents = self.documents[chosen]
        tokens = self.corpus.tokens[ranges(self.corpus.offsets[documents] + offsets, lengths)]
        labels = None if self.corpus.labels is None else self.corpus.labels[documents]
        return np.array(tokens, np.int64), None if labels is None else labels.astype(np.int64)

    def sample(self, tokens: int, purpose: int, documents: int | None = None) -> Batch:
        """Distinct documents, up to about `tokens` tokens. Very long ones are cut to fit."""
        count = min(len(self.documents), documents or tokens)
        chosen = self.random(0, purpose).choice(len(self.documents), count, replace=False)
        lengths = self.lengths[chosen]
        if lengths.sum() > tokens:
            lengths = np.minimum(lengths, max(_SHORTEST_CUT, tokens // count))
            lengths = lengths[: 1 + np.searchsorted(np.cumsum(lengths), tokens)]
        ids, labels = self._read(chosen[: len(lengths)], 0, lengths)
        ids[np.cumsum(lengths) - 1] = self.corpus.info.end_of_text
        return Batch(ids, lengths, self.corpus.info.end_of_text, labels)

    def batch_documents(self, batch_tokens: int, context: int) -> int:
        wanted = max(1, round(batch_tokens / np.minimum(self.lengths, context).mean()))
        # A small corpus still needs several steps per pass.
        return min(wanted, max(8, self.tokens // context // 4, len(self.documents) // 4))

    def chosen(self, step: int, count: int) -> Ints:
        """Documents of like length, so little is padded: a few steps share one sorted draw."""
        random = self.random(1, step // _POOL_BATCHES)
        if self.per_token:
            places = random.integers(self.tokens, size=count * _POOL_BATCHES)
            pool = np.searchsorted(self._ends, places, side="right")
        else:
            pool = random.integers(len(self.documents), size=count * _POOL_BATCHES)
        pool = pool[np.argsort(self.lengths[pool], kind="stable")].reshape(_POOL_BATCHES, count)
        return pool[random.permutation(_POOL_BATCHES)[step % _POOL_BATCHES]]

    def pieces(self, step: int, chosen: Ints, context: int) -> Pieces:
        whole = self.lengths[chosen]
        windows = -(-whole // context)
        offsets = self.random(2, step).integers(windows) * context
        lengths = np.minimum(context, whole - offsets)
        tokens, labels = self._read(chosen, offsets, lengths)
        end = self.corpus.info.end_of_text
        before = self.corpus.tokens[self.corpus.offsets[self.documents[chosen]] + offsets - 1]
        weights = np.repeat(windows / whole, lengths)
        openers = np.where(offsets > 0, before.astype(np.int64), end)
        return Pieces(
            tokens, lengths, end, labels, openers=openers, offsets=offsets, weights=weights
        )
