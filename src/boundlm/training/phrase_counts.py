"""The phrases that are common enough to be worth a weight, and how often each is expected."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Batch, Ints
from boundlm.models.phrases import UNIT_NATS, normalisers, total_weights
from boundlm.models.trie import Trie

_LONGEST = 16
_MOST_PER_LENGTH = 60_000
_DENSE_KEYS = 1 << 24


def _masses(keys: Ints, weights: Floats, size: int) -> Floats:
    return np.bincount(keys, weights, size).astype(np.float64, copy=False)


def _tally(keys: Ints, weights: Floats, space: int, least: float) -> tuple[Ints, Floats, Ints]:
    """The common keys, their masses, and each key's index among them (-1 if it is rare)."""
    if space <= _DENSE_KEYS:
        distinct, inverse = np.arange(space), keys
    else:
        distinct, inverse = np.unique(keys, return_inverse=True)
    masses = _masses(inverse, weights, len(distinct))
    common = masses >= least
    if common.sum() > _MOST_PER_LENGTH:
        common = masses > np.partition(masses[common], -_MOST_PER_LENGTH)[-_MOST_PER_LENGTH]
    return distinct[common], masses[common], np.where(common, np.cumsum(common) - 1, -1)[inverse]


@dataclass(frozen=True)
class PhraseCounts:
    """Masses are sums of token weights."""

    trie: Trie
    observed: Floats
    """The mass of tokens that complete each phrase."""
    in_state: Floats
    """The mass of tokens for which each phrase is the longest that precedes them."""

    @classmethod
    def count(cls, batch: Batch, weights: Floats, vocabulary: int, least: float) -> Self:
        singles = Trie.of_tokens(vocabulary)
        parents, tokens = [singles.parents], [singles.tokens]
        observed = [_masses(1 + batch.tokens, weights, vocabulary + 1)]
        states = 1 + batch.inputs
        places, contexts, first, size = np.arange(len(states)), batch.inputs, 1, vocabulary
        for _ in range(1, _LONGEST):
            following = batch.tokens[places]
            keys, masses, found = _tally(
                contexts * vocabulary + following, weights[places], size * vocabulary, least
            )
            if not len(keys):
                break
            parents.append(first + keys // vocabulary)
            tokens.append(keys % vocabulary)
            observed.append(masses)
            first, size = first + size, len(keys)
            goes_on = (found >= 0) & (following != batch.end_of_text)
            places, contexts = places[goes_on] + 1, found[goes_on]
            states[places] = first + contexts
        trie = Trie(np.concatenate(parents), np.concatenate(tokens), vocabulary)
        return cls(trie, np.concatenate(observed), _masses(states, weights, len(trie)))

    def over_extensions(self, values: Floats) -> Floats:
        """For each phrase, the sum of `values` over the phrases that end in it."""
        sums = values.copy()
        for level in reversed(self.trie.levels):
            sums[: level.start] += np.bincount(self.trie.suffixes[level], sums[level], level.start)
        return sums

    def expected(self, weights: Ints) -> Floats:
        """What `observed` would be if a table with these weights wrote each next token."""
        trie = self.trie
        odds = np.exp(total_weights(trie, weights) * UNIT_NATS)
        reach = self.over_extensions(self.in_state / normalisers(trie, odds))[trie.parents]
        # Where a longer phrase matches too, its odds apply in place of this one's.
        own_reach = reach - np.bincount(trie.suffixes, reach, len(trie))
        return np.maximum(self.over_extensions(odds * np.maximum(own_reach, 0)), 1e-12)
