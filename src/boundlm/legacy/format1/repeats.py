"""A guess at the next token: whatever followed when the document last said the same thing."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from boundlm.corpus.batches import Batch, Ints

LONGEST_MATCH = 8


@dataclass(frozen=True)
class Repeats:
    """For each token, the longest run just before it that also occurs earlier in its document."""

    lengths: Ints
    """From 0, for no such run, to `LONGEST_MATCH`."""
    guesses: Ints
    """The token that followed the run's latest earlier occurrence."""

    @classmethod
    def find(cls, batch: Batch) -> Self:
        size = len(batch.tokens)
        lengths, guesses = np.zeros(size, np.int64), np.zeros(size, np.int64)
        alphabet = int(batch.inputs.max()) + 1
        places = np.arange(size)
        groups = batch.owners
        reach = places - batch.starts[groups] + 1
        for length in range(1, LONGEST_MATCH + 1):
            # End-of-text may recur inside a document, so only its start stops a run.
            inside = reach[places] >= length
            places, groups = places[inside], groups[inside]
            keys = groups * alphabet + batch.inputs[places - (length - 1)]
            order = np.argsort(keys, kind="stable")
            places, keys = places[order], keys[order]
            again = np.append(False, keys[1:] == keys[:-1])[: len(keys)]
            later = np.flatnonzero(again)
            lengths[places[later]] = length
            guesses[places[later]] = batch.tokens[places[later - 1]]
            shared = again | np.roll(again, -1)
            places, groups = places[shared], np.cumsum(~again)[shared]
        return cls(lengths, guesses)

    def at(self, places: Ints | slice) -> "Repeats":
        return Repeats(self.lengths[places], self.guesses[places])
