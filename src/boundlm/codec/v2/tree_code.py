"""A context tree in the message, as what it adds to the tree under it.

The walk is depth first. At each node come its new entries, their weights, and its new children.
A token is named by its odds in the table so far, and a context by the unigrams and by the
contexts named before, so that the likely ones are cheap.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from boundlm.codec.v2.compiled import LENGTHS, Bytes, add_mass, flag, members, natural
from boundlm.corpus.batches import Ints
from boundlm.errors import InputError
from boundlm.models.alphabet import Alphabet
from boundlm.models.context_tree import MASSES, UNITS_PER_BIT, Tree, find

MAX_LEVELS = 24
CERTAIN = 24 * UNITS_PER_BIT
"""The place in `MASSES` of a logit of 0."""
_MOST_STEPS = 256
_KINDS, _SIZES = 2, 4
_SHAPES, _TOKENS, _CHILDREN, _WEIGHTS = range(4)
TALLIES = (4, _KINDS, _SIZES, LENGTHS, 2)


class Style(NamedTuple):
    """How a section is coded."""

    step: int
    """Weights are multiples of this many units; of half as many at the root."""
    sharpness: int
    """In eighths: a token is named in proportion to this power of its odds."""
    shaped: int
    contexts: bool
    """Without them it is a table of token frequencies."""


class Naming(NamedTuple):
    """The state of the code. Its arrays are changed by the walk."""

    logits: Ints
    """Per symbol, along the path so far."""
    entry_sums: Ints
    context_sums: Ints
    context_masses: Ints
    tallies: Ints


@njit(cache=True, nogil=True)
def _mass(logit: int, sharpness: int) -> int:
    return MASSES[min(max(CERTAIN + (logit * sharpness >> 3), 0), len(MASSES) - 1)]


@njit(cache=True, nogil=True)
def _add_entries(naming: Naming, entries: Ints, sign: int, sharpness: int) -> None:
    logits, sums = naming.logits, naming.entry_sums
    for row in range(len(entries)):
        symbol, before = entries[row, 1], logits[entries[row, 1]]
        logits[symbol] += sign * entries[row, 2]
        add_mass(sums, symbol, _mass(logits[symbol], sharpness) - _mass(before, sharpness))


@njit(cache=True, nogil=True)
def _size(count: int) -> int:
    return min(math.frexp(float(count))[1], _SIZES - 1)


@njit(cache=True, nogil=True)
def _weight(state: Ints, data: Bytes, steps: int, surprise: int, step: int, tallies: Ints) -> int:
    """In unary. A token tends to be raised until it is likely, so its `surprise` is the context."""
    if flag(state, data, steps < 0, tallies[0, min(max(surprise, 0) // 12, 2)]):
        size = 1
        while size < _MOST_STEPS and flag(state, data, -steps > size, tallies[1, 0]):
            size += 1
        return -size
    size = 1
    while size < _MOST_STEPS:
        context = min(max((surprise - size * step + 8) // 8, 0), 5)
        if not flag(state, data, steps > size, tallies[2, context]):
            break
        size += 1
    return size


@njit(cache=True, nogil=True)
def _span(
    alphabet: Alphabet, path: Ints, level: int, shaped: int, pairs: tuple[int, int]
) -> tuple[int, int]:
    """The symbols that a child can have. `pairs` are the first and last that the router sends."""
    size, by_shape = len(alphabet.token_of), level < 2 * shaped
    back = level // 2 if by_shape else level - shaped
    low, last, first = 0, size - 1, path[1 + (shaped > 0)]
    if back == 0:
        low, last = pairs[0] // size, pairs[1] // size
    elif back == 1:
        low = pairs[0] % size if first == pairs[0] // size else low
        last = pairs[1] % size if first == pairs[1] // size else last
    if by_shape and level % 2 == 0:
        return size + alphabet.shape_of[low], size + alphabet.shape_of[last] + 1
    if by_shape:
        shape = path[level] - size
        return max(low, alphabet.starts[shape]), min(last + 1, alphabet.starts[shape + 1])
    return low, last + 1


@njit(cache=True, nogil=True)
def walk(
    state: Ints,
    data: Bytes,
    trees: tuple[Tree, Tree],
    alphabet: Alphabet,
    naming: Naming,
    style: Style,
    limits: tuple[tuple[int, int], int, int],
) -> tuple[Ints, Ints]:
    """`trees` are the old one, and the changes if they are being written. `limits` are the pairs
    that the router sends here, the deepest level, and the room for nodes and for entries.

    Returns rows (parent, symbol, level) of nodes, and rows (node, target, weight) of entries.
    """
    (old, new), (pairs, deepest, room), (step, sharpness, _, _) = trees, limits, style
    logits, entry_sums, context_sums, context_masses, tallies = naming
    size, shapes = len(alphabet.token_of), len(alphabet.starts) - 2
    nodes, entries = np.empty((room, 3), np.int64), np.empty((room, 3), np.int64)
    path, own_entries = np.zeros(MAX_LEVELS + 3, np.int64), np.zeros((MAX_LEVELS + 1, 2), np.int64)
    chosen, factors, ones = np.zeros(size, np.int64), np.ones(shapes + 1), np.ones(shapes + 1)
    # Rows of parent, symbol, level, the node in each tree, and how many new siblings it has.
    waiting = [(-1, -1, 0, 0, 0, 1 << _SIZES)]
    node_count = entry_count = open_levels = 0
    while waiting:
        parent, symbol, level, was, wanted, siblings = waiting.pop()
        while open_levels > level:
            open_levels -= 1
            first, stop = own_entries[open_levels]
            _add_entries(naming, entries[first:stop], -1, sharpness)
        node, first, kind = node_count, entry_count, int(was >= 0)
        inherited = old.first_entry[was + 1] - old.first_entry[was] if kind else 0
        if node + len(waiting) >= room or first + inherited > room:
            raise InputError("a table is too large for its size")
        nodes[node, 0], nodes[node, 1], nodes[node, 2], path[level] = parent, symbol, level, symbol
        node_count += 1
        for entry in range(old.first_entry[was], old.first_entry[was] + inherited):
            entries[entry_count, 1], entries[entry_count, 2] = (
                old.targets[entry],
                old.weights[entry],
            )
            entry_count += 1
        _add_entries(naming, entries[first:entry_count], 1, sharpness)

        start, stop = (
            (new.first_entry[wanted], new.first_entry[wanted + 1]) if wanted >= 0 else (0, 0)
        )
        unit, added = (step + 1) // 2 if level == 0 else step, 0
        for part in (_TOKENS, _SHAPES):
            span = (0, size) if part == _TOKENS else (size, size + shapes)
            count = 0
            while start + count < stop and new.targets[start + count] < span[1]:
                chosen[count] = new.targets[start + count]
                count += 1
            context = (
                _size(added) if part == _SHAPES else _size(inherited if kind else siblings // 3)
            )
            count = natural(state, data, count, tallies[part, kind, context])
            if count > span[1] - span[0] or entry_count + count > room:
                raise InputError("a table is too large for its size")
            if not count:
                continue
            for shape in range(shapes):
                factors[shape] = _mass(logits[size + shape], sharpness) / MASSES[CERTAIN]
            groups = alphabet.shape_of, alphabet.starts, factors
            sums = entry_sums if part == _TOKENS else context_sums
            whole = members(state, data, chosen[:count], span, sums, groups)
            for index in range(count):
                target, surprise = chosen[index], 0
                if part == _TOKENS:
                    mass = _mass(logits[target], sharpness) * factors[alphabet.shape_of[target]]
                    ratio = whole / mass / count
                    surprise = math.frexp(ratio * ratio * ratio * ratio)[1] * 8 // sharpness
                steps = new.weights[start + index] // unit if state[0] else 0
                steps = _weight(
                    state, data, steps, surprise, unit, tallies[_WEIGHTS, int(part == _TOKENS)]
                )
                entries[entry_count + index, 1], entries[entry_count + index, 2] = (
                    target,
                    steps * unit,
                )
            _add_entries(naming, entries[entry_count : entry_count + count], 1, sharpness)
            entry_count, start, added = entry_count + count, start + count, added + count
        entries[first:entry_count, 0] = node
        own_entries[level, 0], own_entries[level, 1], open_levels = first, entry_count, level + 1
        if level >= deepest or symbol == alphabet.end:
            continue

        low, high = _span(alphabet, path, level, old.shaped, pairs)
        olds = (old.first_child[was], old.first_child[was + 1]) if kind else (0, 0)
        news = (new.first_child[wanted], new.first_child[wanted + 1]) if wanted >= 0 else (0, 0)
        count = 0
        for child in range(news[0], news[1]):
            if find(old.symbols, olds[0], olds[1], new.symbols[child]) < 0:
                chosen[count] = new.symbols[child]
                count += 1
        context = _size(added + olds[1] - olds[0])
        count = natural(state, data, count, tallies[_CHILDREN, kind, context])
        if count > high - low or node_count + len(waiting) + count > room:
            raise InputError("a table is too large for its size")
        if count:
            for child in range(olds[0], olds[1]):
                add_mass(context_sums, old.symbols[child], -context_masses[old.symbols[child]])
            groups = alphabet.shape_of, alphabet.starts, ones
            members(state, data, chosen[:count], (low, high), context_sums, groups)
            for child in range(olds[0], olds[1]):
                add_mass(context_sums, old.symbols[child], context_masses[old.symbols[child]])
        # The old children and the new, from the last symbol to the first.
        child, index = olds[1] - 1, count - 1
        while child >= olds[0] or index >= 0:
            older = old.symbols[child] if child >= olds[0] else -1
            newer = chosen[index] if index >= 0 else -1
            symbol = max(older, newer)
            if low <= symbol < high:
                changed = find(new.symbols, news[0], news[1], symbol)
                waiting.append(
                    (node, symbol, level + 1, child if older == symbol else -1, changed, count)
                )
            child, index = child - (older == symbol), index - (newer == symbol)
    return nodes[:node_count], entries[:entry_count]
