"""Random numbers that are the same on every machine and in every library version.

Only Philox's raw words are used: NumPy does not freeze the methods built on them.
"""

import math

import numpy as np
from numpy.typing import NDArray

from boundlm.corpus.batches import Floats, Ints

WEIGHTS, FACTORS, PROJECTION = (purpose << 32 for purpose in range(3))
"""Added to an index to name a stream."""

_CHUNK = 1 << 20


class Stream:
    def __init__(self, seed: int, stream: int) -> None:
        self._philox = np.random.Philox(key=np.array([seed, stream], dtype=np.uint64))

    def words(self, count: int) -> NDArray[np.uint64]:
        return self._philox.random_raw(count)

    def uniform(self, *shape: int) -> Floats:
        """In [0, 1)."""
        return ((self.words(math.prod(shape)) >> np.uint64(11)) * 2.0**-53).reshape(shape)

    def normal(self, *shape: int) -> NDArray[np.float32]:
        """Box and Muller's transform of the two halves of each word."""
        values = np.empty(math.prod(shape), np.float32)
        for start in range(0, len(values), _CHUNK):
            words = self.words(min(_CHUNK, len(values) - start))
            radius = np.sqrt(-2 * np.log(((words >> np.uint64(32)) + 0.5) * 2.0**-32))
            angle = (words & np.uint64(0xFFFFFFFF)) * (2 * math.pi * 2.0**-32)
            values[start : start + _CHUNK] = radius * np.cos(angle)
        return values.reshape(shape)

    def below(self, limit: int, count: int) -> Ints:
        """Exactly uniform integers: words past the last whole multiple of `limit` are skipped."""
        largest = np.uint64((1 << 64) // limit * limit - 1)
        kept = np.empty(0, np.uint64)
        while len(kept) < count:
            words = self.words(count - len(kept))
            kept = np.append(kept, words[words <= largest])
        return (kept % np.uint64(limit)).astype(np.int64)

    def permutation(self, count: int) -> Ints:
        return np.argsort(self.words(count), kind="stable")
