"""A sampled softmax: a few thousand tokens stand in for a large vocabulary in one step."""

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Ints
from boundlm.training.sampling import TrainingData

_COUNTED_TOKENS = 1 << 20
_UNSEEN = 0.5


class Shortlist:
    """Priority sampling (Duffield, Lund and Thorup), by the root of each token's count."""

    def __init__(self, data: TrainingData, size: int) -> None:
        counts = np.bincount(data.sample(_COUNTED_TOKENS, 4).tokens, minlength=data.vocabulary)
        self._weights, self._size = np.sqrt(counts + _UNSEEN), size

    def draw(self, present: Ints, random: np.random.Generator) -> tuple[Ints, Floats]:
        """Ascending tokens, and what to add to their logits for an unbiased normaliser.

        Those that are `present` are all kept: a model gives weight to what it has just read.
        """
        weights, present = self._weights.copy(), np.unique(present)
        weights[present] = np.inf
        size = max(self._size, 2 * len(present))
        if size >= len(weights):
            return np.arange(len(weights)), np.zeros(len(weights))
        priorities = weights / (1 - random.random(len(weights)))
        order = np.argpartition(-priorities, size)
        tokens, threshold = np.sort(order[:size]), priorities[order[size]]
        return tokens, np.log(np.maximum(1, threshold / weights[tokens]))
