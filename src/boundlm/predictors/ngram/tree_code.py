"""A context tree in the message, as what it adds to the tree under it.

The walk is depth first. At each node come its new entries, their weights, and its new children.
A token is named by its odds in the table so far, and a context by the unigrams and by the
contexts named before, so that the likely ones are cheap.
"""

import math
from typing import NamedTuple

import numpy as np

from boundlm.codec.arithmetic import Bytes
from boundlm.codec.jit import compiled
from boundlm.codec.sets import LENGTHS, add_mass, flag, mass_before, members, natural
from boundlm.corpus.batches import Ints
from boundlm.predictors.ngram.context_tree import MASSES, UNITS_PER_BIT, Tree, find, tree_of
from boundlm.support.errors import InputError

MAX_LEVELS = 24
CERTAIN = 24 * UNITS_PER_BIT
"""The place in `MASSES` of a logit of 0."""
_MOST_STEPS, _SIZES, _RECENT = 256, 4, 32
_SHAPES, _TOKENS, _CHILDREN, _WEIGHTS = range(4)
TALLIES = (4, 2, _SIZES, LENGTHS, 2)
PARENT, SYMBOL, LEVEL, _OLD, _NEW, _SIZE, _EARLIER = range(7)
"""The columns of a node. The last is the node named before it in front of the same token."""


class Style(NamedTuple):
    """How a table is coded."""

    step: int
    """Weights are multiples of this many units; at the root, of half as many."""
    sharpness: int
    """In eighths: a token is named in proportion to this power of its odds."""
    shaped: int
    contexts: bool
    """Without them it is a table of token frequencies."""


class Naming(NamedTuple):
    """The state of the code. The walk changes its arrays, but for the last two."""

    state: Ints
    data: Bytes
    tallies: Ints
    logits: Ints
    """Per symbol, along the path so far."""
    entry_sums: Ints
    context_sums: Ints
    shape_of: Ints
    starts: Ints


@compiled
def _mass(logit: int, sharpness: int) -> int:
    return MASSES[min(max(CERTAIN + (logit * sharpness >> 3), 0), len(MASSES) - 1)]


@compiled
def _raise(logits: Ints, sums: Ints, symbol: int, weight: int, sharpness: int) -> None:
    before = _mass(logits[symbol], sharpness)
    logits[symbol] += weight
    add_mass(sums, symbol, _mass(logits[symbol], sharpness) - before)


@compiled
def _size(count: float) -> int:
    return (count >= 1) + (count >= 2) + (count >= 4)


@compiled
def _steps(state: Ints, data: Bytes, steps: int, surprise: int, step: int, tallies: Ints) -> int:
    """In unary. A token tends to be raised until it is likely, so its `surprise` is the context."""
    is_lowered, size = flag(state, data, steps < 0, tallies[0, min(max(surprise, 0) // 12, 2)]), 1
    while size < _MOST_STEPS:
        context = 6 if is_lowered else min(max((surprise - size * step + 8) // 8, 0), 5)
        if not flag(state, data, abs(steps) > size, tallies[1, context]):
            break
        size += 1
    return -size if is_lowered else size


@compiled
def _code_entries(
    naming: Naming, rows: Ints, span: tuple[int, int], step: int, sharpness: int
) -> None:
    """Code rows of (target, weight) in place: all of shapes, or all of tokens."""
    state, data, tallies, logits, entry_sums, context_sums, shape_of, starts = naming
    size, factors, count = starts[-2], np.empty(len(starts) - 1), len(rows)
    for shape in range(len(factors)):
        logit = logits[size + shape] if size + shape < len(logits) else 0
        factors[shape] = _mass(logit, sharpness) / MASSES[CERTAIN]
    is_token = span[0] == 0
    sums = entry_sums if is_token else context_sums
    whole = members(state, data, rows[:, 0], span, sums, (shape_of, starts, factors))
    for row in range(count):
        target = rows[row, 0]
        ratio = whole / (_mass(logits[target], sharpness) * factors[shape_of[target]]) / count
        surprise = is_token * math.frexp(ratio * ratio * ratio * ratio)[1] * 8 // sharpness
        own = tallies[_WEIGHTS, int(is_token)]
        rows[row, 1] = step * _steps(state, data, rows[row, 1] // step, surprise, step, own)
        _raise(logits, entry_sums, target, rows[row, 1], sharpness)


@compiled
def _code_children(
    naming: Naming, rows: Ints, span: tuple[int, int], old: Ints, nodes: Ints, recent: int
) -> None:
    """Code the symbols in rows of (symbol, size) in place, and rate how common each may be.

    None is among the `old` children. Nodes from `recent` back make their symbols likelier.
    """
    state, data, _, _, _, sums, shape_of, starts = naming
    added, count = np.empty((_RECENT + len(old), 2), np.int64), 0
    bonus = (mass_before(sums, span[1]) - mass_before(sums, span[0])) // 8
    while recent and count < _RECENT:
        added[count, 0], added[count, 1] = nodes[recent, SYMBOL], bonus
        add_mass(sums, nodes[recent, SYMBOL], bonus)
        recent, count = nodes[recent, _EARLIER], count + 1
    for symbol in old:
        added[count, 0] = symbol
        added[count, 1] = mass_before(sums, symbol) - mass_before(sums, symbol + 1)
        add_mass(sums, symbol, added[count, 1])
        count += 1
    whole = members(state, data, rows[:, 0], span, sums, (shape_of, starts, np.ones(len(starts))))
    for row in range(len(rows)):
        mass = mass_before(sums, rows[row, 0] + 1) - mass_before(sums, rows[row, 0])
        rows[row, 1] = _size(2 * len(rows) * mass / whole)
    for row in range(count):
        add_mass(sums, added[row, 0], -added[row, 1])


@compiled
def _span(
    naming: Naming, path: Ints, level: int, shaped: int, pairs: tuple[int, int]
) -> tuple[int, int]:
    """The symbols that a child can have. `pairs` are the first and last that the router sends."""
    shape_of, starts = naming.shape_of, naming.starts
    size, by_shape = starts[-2], level < 2 * shaped
    back = level // 2 if by_shape else level - shaped
    low, last, first = 0, size - 1, path[1 + (shaped > 0)]
    if back == 0:
        low, last = pairs[0] // size, pairs[1] // size
    elif back == 1:
        low = pairs[0] % size if first == pairs[0] // size else low
        last = pairs[1] % size if first == pairs[1] // size else last
    if by_shape and level % 2 == 0:
        return size + shape_of[low], size + shape_of[last] + 1
    if by_shape:
        return max(low, starts[path[level] - size]), min(last + 1, starts[path[level] - size + 1])
    return low, last + 1


@compiled
def _last_token(path: Ints, level: int, size: int) -> int:
    """The last token on the path down to this level, or -1."""
    return path[level - (path[level] >= size)]


@compiled
def walk(
    naming: Naming, old: Tree, new: Tree, style: Style, pairs: tuple[int, int], end: int, room: int
) -> tuple[Ints, Ints]:
    """`new` holds the changes if they are being written. `end` is the symbol of end-of-text.

    Returns the nodes, and rows (target, weight, node) of entries: at most `room` of each.
    """
    state, data, tallies, logits, entry_sums, _, _, starts = naming
    size, (step, sharpness, shaped, contexts) = starts[-2], style
    nodes, entries = np.zeros((room, 7), np.int64), np.zeros((room, 3), np.int64)
    path, first_entries = np.zeros(MAX_LEVELS + 3, np.int64), np.zeros(MAX_LEVELS + 1, np.int64)
    live, latest = np.zeros(room, np.int64), np.zeros(size + 1, np.int64)
    chosen = np.zeros((size, 2), np.int64)
    # Nodes wait at the far end of `nodes`. `live` holds the entries that are on the path.
    waiting, node_count, entry_count, live_count = room - 1, 0, 0, 0
    nodes[waiting, PARENT], nodes[waiting, SYMBOL], nodes[waiting, _SIZE] = -1, -1, _SIZES - 1
    while waiting < room:
        node, first = node_count, entry_count
        for column in range(7):
            nodes[node, column] = nodes[waiting, column]
        waiting, node_count = waiting + 1, node_count + 1
        level, was, wanted = nodes[node, LEVEL], nodes[node, _OLD], nodes[node, _NEW]
        while live_count > first_entries[level]:
            live_count -= 1
            target, weight = entries[live[live_count], 0], entries[live[live_count], 1]
            _raise(logits, entry_sums, target, -weight, sharpness)
        path[level], is_old, context = nodes[node, SYMBOL], int(was >= 0), nodes[node, _SIZE]
        if level and path[level] < size and _last_token(path, level - 1, size) >= 0:
            after = _last_token(path, level - 1, size)
            nodes[node, _EARLIER], latest[after] = latest[after], node
        if is_old:
            context = _size(old.first_entry[was + 1] - old.first_entry[was])
            for entry in range(old.first_entry[was], old.first_entry[was + 1]):
                if entry_count == room:
                    raise InputError("a table is too large for its size")
                target, weight = old.targets[entry], old.weights[entry]
                entries[entry_count, 0], entries[entry_count, 1] = target, weight
                _raise(logits, entry_sums, target, weight, sharpness)
                entry_count += 1
        inherited = entry_count
        for part, span in ((_SHAPES, (size, len(logits))), (_TOKENS, (size * 0, size))):
            count = 0
            for entry in range(new.first_entry[max(wanted, 0)], new.first_entry[wanted + 1]):
                if span[0] <= new.targets[entry] < span[1]:
                    entries[entry_count + count, 0] = new.targets[entry]
                    entries[entry_count + count, 1] = new.weights[entry]
                    count += 1
            count = natural(state, data, count, tallies[part, is_old, context])
            if entry_count + count > room:
                raise InputError("a table is too large for its size")
            if count:
                rows = entries[entry_count : entry_count + count]
                _code_entries(naming, rows, span, step if level else (step + 1) // 2, sharpness)
            entry_count += count
        for entry in range(first, entry_count):
            entries[entry, 2], live[live_count] = node, entry
            live_count += 1
        if level == MAX_LEVELS * contexts or path[level] == end:
            continue

        first_entries[level + 1], span = live_count, _span(naming, path, level, shaped, pairs)
        olds = old.first_child[max(was, 0)], old.first_child[was + 1]
        news, count = (new.first_child[max(wanted, 0)], new.first_child[wanted + 1]), 0
        for child in range(news[0], news[1]):
            if find(old.symbols, olds[0], olds[1], new.symbols[child]) < 0:
                chosen[count, 0] = new.symbols[child]
                count += 1
        context = _size(entry_count - inherited + olds[1] - olds[0])
        count = natural(state, data, count, tallies[_CHILDREN, is_old, context])
        if count > size or node_count + count + olds[1] - olds[0] > waiting:
            raise InputError("a table is too large for its size")
        if count:
            after = _last_token(path, level, size) if span[0] < size else -1
            older_ones, recent = old.symbols[olds[0] : olds[1]], latest[after]
            _code_children(naming, chosen[:count], span, older_ones, nodes, recent)
        # The old children and the new, from the last symbol to the first.
        child, index = olds[1] - 1, count - 1
        while child >= olds[0] or index >= 0:
            older = old.symbols[child] if child >= olds[0] else -1
            newer = chosen[index, 0] if index >= 0 else -1
            symbol = max(older, newer)
            if span[0] <= symbol < span[1]:
                waiting -= 1
                row = nodes[waiting]
                row[PARENT], row[SYMBOL], row[LEVEL] = node, symbol, level + 1
                row[_OLD], row[_SIZE] = child if older == symbol else -1, chosen[index, 1]
                row[_NEW], row[_EARLIER] = find(new.symbols, news[0], news[1], symbol), 0
            child, index = child - (older == symbol), index - (newer == symbol)
    return nodes[:node_count], entries[:entry_count]


def in_order(nodes: Ints, entries: Ints, shaped: int) -> Tree:
    """From the order of the walk to that of a `Tree`."""
    order = np.argsort(nodes[:, LEVEL], kind="stable")
    numbers = np.append(np.argsort(order), -1)
    rows = np.column_stack([numbers[entries[:, 2]], entries[:, :2]])
    return tree_of(numbers[nodes[order, PARENT]], nodes[order, SYMBOL], rows, shaped)
