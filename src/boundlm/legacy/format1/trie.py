"""A set of phrases that holds every token and every prefix of its members, as arrays."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from boundlm.codec.jit import compiled
from boundlm.corpus.batches import Batch, Ints, ranges
from boundlm.predictors.ngram.context_tree import find

ROOT = 0
"""The empty phrase. Node `1 + x` is the single token x."""

Phrase = tuple[int, ...]


@compiled
def _advance(links: tuple, nodes: Ints, tokens: Ints, found: Ints) -> Ints:
    """In order, so `nodes` may be `found` one place back."""
    first_child, last_tokens, suffixes = links
    for index, token in enumerate(tokens):
        node, child = nodes[index], -1
        while child < 0 and node != ROOT:
            child = find(last_tokens, first_child[node], first_child[node + 1], token)
            node = suffixes[node]
        found[index] = 1 + token if child < 0 else child
    return found


class Trie:
    def __init__(self, phrases: Sequence[Phrase]) -> None:
        """The phrases come by length, then in order, and are numbered from 1."""
        numbers = {phrase: number for number, phrase in enumerate([(), *phrases])}
        self.parents = np.array([ROOT, *(numbers[phrase[:-1]] for phrase in phrases)])
        self.tokens = np.array([0, *(phrase[-1] for phrase in phrases)])
        self.first_child = 1 + np.searchsorted(self.parents[1:], np.arange(len(numbers) + 1))
        edges = [1]
        while edges[-1] < len(numbers):
            edges.append(int(self.first_child[edges[-1]]))
        self.levels = [slice(*pair) for pair in pairwise(edges)]
        """The nodes of length 1, 2 and so on."""
        self.suffixes = np.zeros(len(numbers), np.int64)
        """Each phrase's longest proper suffix in the set, as in Aho and Corasick's automaton."""
        self.links = self.first_child, self.tokens, self.suffixes
        for level in self.levels[1:]:
            shorter = self.suffixes[self.parents[level]]
            self.suffixes[level] = self.advance(shorter, self.tokens[level])

    def advance(self, nodes: Ints, tokens: Ints) -> Ints:
        """The longest phrase that is a suffix of each node's phrase followed by its token."""
        return _advance(self.links, nodes, tokens, np.empty_like(nodes))

    def states(self, batch: Batch) -> Ints:
        """For each token, the longest phrase that ends just before it, within its document."""
        found = []
        for inputs in np.split(batch.inputs, batch.starts[1:]):
            path = np.full(len(inputs) + 1, ROOT)
            found.append(_advance(self.links, path, inputs, path[1:]))
        return np.concatenate(found)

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
