"""Format 1's phrase tables, to and from dictionaries of phrases."""

import numpy as np

from boundlm.legacy.format1.phrase_table import PhraseTable
from boundlm.legacy.format1.trie import Trie


def phrase_table_of(weights, vocabulary, repeats=None):
    """Missing tokens and prefixes get a weight of 0."""
    phrases = {phrase[:end] for phrase in weights for end in range(len(phrase))}
    phrases |= {(), *weights, *((token,) for token in range(vocabulary))}
    ordered = sorted(phrases, key=lambda phrase: (len(phrase), phrase))
    numbers = {phrase: number for number, phrase in enumerate(ordered)}
    parents = np.array([numbers[phrase[:-1]] for phrase in ordered])
    trie = Trie(parents, np.array([0, *(phrase[-1] for phrase in ordered[1:])]), vocabulary)
    return PhraseTable(trie, np.array([weights.get(phrase, 0) for phrase in ordered]), repeats)


def weights_of(table):
    phrases = [()]
    for parent, token in zip(table.trie.parents[1:], table.trie.tokens[1:].tolist(), strict=True):
        phrases.append((*phrases[parent], token))
    return dict(zip(phrases[1:], table.weights[1:].tolist(), strict=True))
