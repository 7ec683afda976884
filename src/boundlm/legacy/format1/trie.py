"""A set of phrases that holds every token and every prefix of its members, as arrays."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from boundlm.corpus.batches import Batch, Ints, ranges

ROOT = 0
"""The empty phrase. Node `1 + x` is the single token x."""

MAX_DEPTH = 24
_DENSE_ENTRIES = 1 << 24


class Trie:
    """Nodes are numbered by length, then by parent, then by last token."""

    def __init__(self, parents: Ints, tokens: Ints, vocabulary: int) -> None:
        self.parents, self.tokens, self.vocabulary = parents, tokens, vocabulary
        self._keys = parents[1:] * vocabulary + tokens[1:]
        self.first_child = 1 + np.searchsorted(parents[1:], np.arange(len(parents) + 1))
        edges = [1]
        while edges[-1] < len(parents):
            edges.append(int(self.first_child[edges[-1]]))
        self.levels = [slice(*pair) for pair in pairwise(edges)]
        """The nodes of length 1, 2 and so on."""
        self.suffixes = np.zeros(len(parents), np.int64)
        """Each phrase's longest proper suffix in the set, as in Aho and Corasick's automaton."""
        self._moves: NDArray[np.int32] | None = None
        for level in self.levels[1:]:
            self.suffixes[level] = self.advance(self.suffixes[parents[level]], tokens[level])
        if len(parents) * vocabulary <= _DENSE_ENTRIES:
            self._moves = np.empty((len(parents), vocabulary), np.int32)
            self._moves[ROOT] = 1 + np.arange(vocabulary)
            for level in self.levels:
                self._moves[level] = self._moves[self.suffixes[level]]
                young = np.arange(self.first_child[level.start], self.first_child[level.stop])
                self._moves[parents[young], tokens[young]] = young

    def __len__(self) -> int:
        return len(self.parents)

    def advance(self, nodes: Ints, tokens: Ints) -> Ints:
        """The longest phrase that is a suffix of each node's phrase followed by its token."""
        if self._moves is not None:
            return self._moves[nodes, tokens].astype(np.int64)
        result = 1 + tokens
        waiting = np.flatnonzero(nodes != ROOT)
        nodes = nodes[waiting]
        while len(waiting):
            keys = nodes * self.vocabulary + tokens[waiting]
            places = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
            found = self._keys[places] == keys
            result[waiting[found]] = 1 + places[found]
            nodes = self.suffixes[nodes]
            unsettled = ~found & (nodes != ROOT)
            waiting, nodes = waiting[unsettled], nodes[unsettled]
        return result

    def states(self, batch: Batch) -> Ints:
        """For each token, the longest phrase that ends just before it, within its document."""
        states = 1 + batch.inputs
        inner = np.ones(len(states) + 1, bool)
        inner[batch.starts] = inner[-1] = False
        # A state can only grow once the one before it has; each round settles one more token.
        stale = np.flatnonzero(inner)
        while len(stale):
            grown = self.advance(states[stale - 1], batch.inputs[stale])
            changed = grown != states[stale]
            stale = stale[changed]
            states[stale] = grown[changed]
            stale = stale[inner[stale + 1]] + 1
        return states

    def continuations(self, nodes: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Pairs (index into `nodes`, child) for the children of the nodes and of their suffixes.

        The root's children are left out. Within one yield an index meets a token at most once.
        """
        rows = np.arange(len(nodes))
        while (live := nodes != ROOT).any():
            rows, nodes = rows[live], nodes[live]
            counts = self.first_child[nodes + 1] - self.first_child[nodes]
            yield np.repeat(rows, counts), ranges(self.first_child[nodes], counts)
            nodes = self.suffixes[nodes]
