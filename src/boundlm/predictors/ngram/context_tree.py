"""A tree of contexts, read backwards from the previous token, and the loops that score with it.

Each node has a few entries. An entry adds an integer weight to the logit of one token, or of all
tokens of one shape. A position's logits are the unigram logits plus the entries of every node on
the way to the longest context that matches.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boundlm.codec.jit import compiled
from boundlm.corpus.batches import Floats, Ints
from boundlm.predictors.ngram.alphabet import Alphabet

Symbols = NDArray[np.int32]

UNITS_PER_BIT = 4
UNIT_NATS = math.log(2) / UNITS_PER_BIT
_ROUNDING_ALLOWANCE = 2.0**-30
MASSES = np.array([math.isqrt(math.isqrt(1 << units)) for units in range(40 * UNITS_PER_BIT + 1)])
"""Odds as integers, for codes and routers, which must come out the same on every machine."""


class Tree(NamedTuple):
    """Nodes are numbered by level, then by parent, then by symbol. Node 0 is the empty context."""

    parents: Ints
    symbols: Ints
    first_child: Ints
    first_entry: Ints
    targets: Ints
    """Each entry's symbol, rising within a node."""
    weights: Ints
    shaped: int
    """For this many of the latest tokens, a level for the shape comes before that for the token."""


class Unigrams(NamedTuple):
    logits: Ints
    """Per symbol of a token, in units."""
    sums: Floats
    """Of exp(logit), per shape."""
    order: Ints
    """The symbols of each shape, likeliest first."""


class Logits(NamedTuple):
    """A tree, with its weights summed along each path."""

    tree: Tree
    alphabet: Alphabet
    unigrams: Unigrams
    totals: Ints
    """Per entry of a token: that token's logit there, apart from the weights of its shape."""
    shifts: Symbols
    """Per node and shape."""
    log_normalisers: Floats


def tree_of(parents: Ints, symbols: Ints, entries: Ints, shaped: int) -> Tree:
    """From nodes in their order, and rows (node, target, weight) in any order, which add up."""
    keys, places = np.unique(entries[:, 0] << 32 | entries[:, 1], return_inverse=True)
    weights = np.bincount(places, entries[:, 2], len(keys)).astype(np.int64)
    keys, edges = keys[weights != 0], np.arange(len(parents) + 1)
    firsts = 1 + np.searchsorted(parents[1:], edges), np.searchsorted(keys >> 32, edges)
    return Tree(parents, symbols, *firsts, keys & 0xFFFFFFFF, weights[weights != 0], shaped)


def masses_of(logits: Ints) -> Ints:
    return MASSES[logits.clip(0, len(MASSES) - 1)]


def bare_tree(shaped: int = 0) -> Tree:
    return tree_of(np.array([-1]), np.array([-1]), np.zeros((0, 3), np.int64), shaped)


@compiled
def find(values: Ints, start: int, stop: int, value: int) -> int:
    """Its place in a rising stretch of `values`, or -1."""
    size = stop - start
    while size > 1:
        half = size >> 1
        start += half * (values[start + half] <= value)
        size -= half
    return start if size > 0 and values[start] == value else -1


@compiled
def nearest_entry(parents: Ints, first_entry: Ints, targets: Ints, node: int, symbol: int) -> int:
    """The symbol's entry at this node or else at its nearest ancestor, or -1."""
    entry = -1
    while node >= 0 and entry < 0:
        entry = find(targets, first_entry[node], first_entry[node + 1], symbol)
        node = parents[node]
    return entry


@compiled
def sum_paths(logits: Logits) -> None:
    """Fill in the last three arrays. No normaliser is below the exact sum.

    A node differs from its parent only in its entries. Taking out the odds that they replace can
    cancel, so an allowance far above any rounding error is added.
    """
    tree, alphabet, unigrams, totals, shifts, log_normalisers = logits
    parents, _, _, first_entry, targets, weights, _ = tree
    vocabulary, sums = len(unigrams.logits), np.empty(shifts.shape)
    for node, parent in enumerate(parents):
        for shape in range(shifts.shape[1]):
            sums[node, shape] = sums[parent, shape] if node else unigrams.sums[shape]
            shifts[node, shape] = shifts[parent, shape] if node else 0
        for entry in range(first_entry[node], first_entry[node + 1]):
            symbol, weight = targets[entry], weights[entry]
            if symbol >= vocabulary:
                shifts[node, symbol - vocabulary] += weight
                sums[node, symbol - vocabulary] *= math.exp(weight * UNIT_NATS)
                continue
            above = nearest_entry(parents, first_entry, targets, parent, symbol)
            before = totals[above] if above >= 0 else unigrams.logits[symbol]
            totals[entry], shape = before + weight, alphabet.shape_of[symbol]
            replaced = math.exp((before + shifts[node, shape]) * UNIT_NATS)
            added = math.exp((totals[entry] + shifts[node, shape]) * UNIT_NATS)
            allowance = _ROUNDING_ALLOWANCE * (sums[node, shape] + added)
            sums[node, shape] += added - replaced + allowance
        log_normalisers[node] = math.log(sums[node].sum() * (1 + _ROUNDING_ALLOWANCE))


@compiled
def longest_contexts(tree: Tree, alphabet: Alphabet, inputs: Symbols, places: Ints) -> Ints:
    """Reading back ends with an end-of-text, so it never leaves the document."""
    symbols, first_child, shape_of = tree.symbols, tree.first_child, alphabet.shape_of
    nodes, vocabulary = np.empty(len(places), np.int64), len(alphabet.token_of)
    for index, place in enumerate(places):
        node = 0
        for back in range(place + 1):
            symbol = inputs[place - back]
            if back < tree.shaped:
                shape = vocabulary + shape_of[symbol]
                child = find(symbols, first_child[node], first_child[node + 1], shape)
                if child < 0:
                    break
                node = child
            child = find(symbols, first_child[node], first_child[node + 1], symbol)
            if child < 0:
                break
            node = child
            if symbol == alphabet.end:
                break
        nodes[index] = node
    return nodes


@compiled
def log_probs_at(logits: Logits, nodes: Ints, symbols: Ints) -> Floats:
    tree, alphabet, unigrams, totals, shifts, log_normalisers = logits
    parents, _, _, first_entry, targets, _, _ = tree
    log_probs, shape_of, plain = np.empty(len(nodes)), alphabet.shape_of, unigrams.logits
    for index, node in enumerate(nodes):
        symbol = symbols[index]
        entry = nearest_entry(parents, first_entry, targets, node, symbol)
        logit = (totals[entry] if entry >= 0 else plain[symbol]) + shifts[node, shape_of[symbol]]
        log_probs[index] = logit * UNIT_NATS - log_normalisers[node]
    return log_probs


@compiled
def rows_at(logits: Logits, nodes: Ints) -> NDArray[np.float32]:
    """Every token's logit, in nats."""
    tree, alphabet, unigrams, _, shifts, _ = logits
    token_of, shape_of, plain = alphabet.token_of, alphabet.shape_of, unigrams.logits
    rows = np.empty((len(nodes), len(plain)), np.float32)
    for index, node in enumerate(nodes):
        for symbol, token in enumerate(token_of):
            rows[index, token] = (plain[symbol] + shifts[node, shape_of[symbol]]) * UNIT_NATS
        while node >= 0:
            for entry in range(tree.first_entry[node], tree.first_entry[node + 1]):
                if tree.targets[entry] < len(plain):
                    rows[index, token_of[tree.targets[entry]]] += tree.weights[entry] * UNIT_NATS
            node = tree.parents[node]
    return rows
