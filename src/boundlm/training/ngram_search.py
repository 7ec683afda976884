"""Rate-aware fitting of an n-gram table: coordinate descent on loss + price x bits, in integers."""

import math
import os
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numba import njit

from boundlm.bounds.betting import Floats
from boundlm.codec.v2.tree_code import Style
from boundlm.corpus.batches import Ints
from boundlm.models.context_tree import UNIT_NATS, Symbols, Tree, tree_of
from boundlm.models.ngrams import NgramTable
from boundlm.training.counted import CountedText
from boundlm.training.ngram_counts import NgramCounts

_LARGEST_WEIGHT = 96
_FACTORS = np.exp(np.arange(-1024, 1025) * UNIT_NATS)
_TINY = 1e-30
_BITS_PER_ENTRY, _DEEPEST = 14, 16

KNOBS = np.array(eval(os.environ.get("KNOBS", "[2.0,3.0,0.25,1.3,0.8,5.0,0.5]")))


class _Search(NamedTuple):
    tree: Tree
    """The candidates. Their weights are those that the message holds so far."""
    level_starts: Ints
    masses: Floats
    observed: Floats
    links: Ints
    shape_of: Ints
    plain_odds: Floats
    naming_bits: Floats
    """Per node."""
    written: Ints
    changes: Ints
    holders: Ints
    """Per node: its children in the table, and 1 each if it has changes or is written."""
    odds: Floats
    """Per entry of a token, apart from the factor of its shape."""
    excess: Floats
    """Per entry of a token: what longer contexts add to its expected mass."""
    sheets: Floats
    """Per node and shape: the sum of odds, the factor, the reach and the expected mass."""


_SUMS, _FACTOR, _REACH, _EXPECTED = range(4)


@njit(cache=True, nogil=True)
def _descend(search: _Search, first: int, stop: int, only_held: bool) -> None:
    """Work out nodes' odds from their parents', and what they expect if they have no children."""
    (parents, _, _, first_entry, targets, before, _), _, masses, _, links = search[:5]
    shape_of, plain, _, _, changes, holders, odds, excess, sheets = search[5:]
    size, shapes = len(plain), sheets.shape[2]
    for node in range(first, stop):
        if only_held and not holders[node]:
            continue
        for shape in range(shapes):
            sheets[node, _SUMS, shape] = sheets[parents[node], _SUMS, shape]
            sheets[node, _FACTOR, shape] = sheets[parents[node], _FACTOR, shape]
        for entry in range(first_entry[node], first_entry[node + 1]):
            symbol, weight = targets[entry], before[entry] + changes[entry]
            if symbol < size:
                above = odds[links[entry]] if links[entry] >= 0 else plain[symbol]
                odds[entry], excess[entry] = above * _FACTORS[weight + 1024], 0
                if weight:
                    shape = shape_of[symbol]
                    change = (odds[entry] - above) * sheets[node, _FACTOR, shape]
                    sheets[node, _SUMS, shape] = max(sheets[node, _SUMS, shape] + change, _TINY)
            elif weight:
                sheets[node, _SUMS, symbol - size] *= _FACTORS[weight + 1024]
                sheets[node, _FACTOR, symbol - size] *= _FACTORS[weight + 1024]
        total = 0.0
        for shape in range(shapes):
            total += sheets[node, _SUMS, shape]
        for shape in range(shapes):
            sheets[node, _REACH, shape] = sheets[node, _FACTOR, shape] * (masses[node] / total)
            sheets[node, _EXPECTED, shape] = sheets[node, _SUMS, shape] * (masses[node] / total)


@njit(cache=True, nogil=True)
def _ascend(search: _Search, first: int) -> None:
    """Let each node in the table, from `first` on, answer for its part of its parent's mass."""
    (parents, _, _, first_entry, targets, _, _), _, masses, _, links = search[:5]
    shape_of, plain, _, _, _, holders, odds, excess, sheets = search[5:]
    for node in range(len(parents) - 1, first - 1, -1):
        if not holders[node]:
            continue
        parent, total = parents[node], 0.0
        for shape in range(sheets.shape[2]):
            total += sheets[parent, _SUMS, shape]
        share = masses[node] / total
        for shape in range(sheets.shape[2]):
            reach = sheets[node, _REACH, shape] - share * sheets[parent, _FACTOR, shape]
            expected = sheets[node, _EXPECTED, shape] - share * sheets[parent, _SUMS, shape]
            sheets[parent, _REACH, shape] += reach
            sheets[parent, _EXPECTED, shape] += expected
        for entry in range(first_entry[node], first_entry[node + 1]):
            link = links[entry]
            if targets[entry] < len(plain) and link >= 0:
                reach = sheets[node, _REACH, shape_of[targets[entry]]]
                excess[link] += excess[entry] + (odds[entry] - odds[link]) * reach


@njit(cache=True, nogil=True)
def _reweigh(search: _Search, node: int, price: float, step: int, code: Floats) -> float:
    """Improve one node's entries in turn, and return the gain less the price of their bits.

    Longer contexts are pooled into one distribution, which can only understate a gain.
    """
    (_, _, _, first_entry, targets, before, _), _, masses, observed = search[:4]
    shape_of, plain, _, _, changes, _, odds, excess, sheets = search[5:]
    size, mass, nats, gained = len(plain), masses[node], step * UNIT_NATS, 0.0
    first, stop, count, plain_total = first_entry[node], first_entry[node + 1], 0, 0.0
    for entry in range(first, stop):
        count += changes[entry] != 0
    total = 0.0
    for shape in range(sheets.shape[2]):
        total += sheets[node, _EXPECTED, shape]
        plain_total += sheets[node, _SUMS, shape]
    # Raising comes first: lowering a rival would explain the same counts less well.
    for may_lower in (False, True):
        for place in range(first, stop):
            # At the root, shapes come before their tokens. Deeper, one token often explains all.
            entry = place if node else first + stop - 1 - place
            symbol, seen, now = targets[entry], observed[entry], changes[entry] // step
            shape = shape_of[symbol] if symbol < size else symbol - size
            expected = sheets[node, _EXPECTED, shape]
            if symbol < size:
                expected = odds[entry] * sheets[node, _REACH, shape] + excess[entry]
            share = min(max(expected / total, 1e-12), 1 - 1e-9)
            gap = seen - mass * share
            if not now and (
                gap * gap < 3 * price * mass * share * (1 - share) or (gap < 0 and not may_lower)
            ):
                continue
            fee = code[7]
            if symbol < size:
                chance = (
                    odds[entry] * sheets[node, _FACTOR, shape] / _FACTORS[changes[entry] + 1024]
                )
                fee = code[8] - code[9] * math.log2(chance / plain_total)
            others = count - (now != 0)
            fee = max(fee - math.log2(others + 1), 0.5) + code[0] + code[6] / (others + 1)
            ratio = max(seen, price) / max(mass - seen, price) * (1 - share) / share
            ideal = now + math.floor(math.log(ratio) / nats)
            best, best_value, now_value = now, 0.0, 0.0
            for index, steps in enumerate((now, 0, ideal, ideal + 1, ideal - 1)):
                if abs(steps) > 60 or abs(before[entry] + steps * step) > _LARGEST_WEIGHT:
                    continue
                growth = _FACTORS[(steps - now) * step + 1024]
                value = seen * (steps - now) * nats - mass * math.log1p(share * (growth - 1))
                if steps:
                    value -= price * (fee + code[1] * (steps < 0) + code[2] * abs(steps))
                if index == 0:
                    best_value = now_value = value
                elif value > best_value:
                    best, best_value = steps, value
            if best == now:
                continue
            growth = _FACTORS[(best - now) * step + 1024]
            changes[entry], gained = best * step, gained + best_value - now_value
            count, change = others + (best != 0), share * total * (growth - 1)
            total += change
            sheets[node, _EXPECTED, shape] = max(sheets[node, _EXPECTED, shape] + change, _TINY)
            if symbol < size:
                odds[entry] *= growth
                excess[entry] *= growth
            else:
                sheets[node, _REACH, shape] *= growth
                for other in range(first, stop):
                    if targets[other] < size and shape_of[targets[other]] == shape:
                        excess[other] *= growth
    return gained


@njit(cache=True, nogil=True)
def _sweep(search: _Search, price: float, step: int, code: Floats) -> None:
    (parents, _, _, first_entry, _, _, _), level_starts = search[:2]
    naming_bits, written, changes, holders = search[7:11]
    for level in range(len(level_starts) - 1):
        first, stop = level_starts[level], level_starts[level + 1]
        _descend(search, first, len(parents), True)
        _ascend(search, stop)
        for node in range(first, stop):
            own = changes[first_entry[node] : first_entry[node + 1]]
            had = own.any()
            is_leaf = holders[node] == had + written[node]
            if is_leaf:
                own[:] = 0
                _descend(search, node, node + 1, False)
            gained = _reweigh(search, node, price, (step + 1) // 2 if level == 0 else step, code)
            if is_leaf and gained > 0:
                bits, above, held = 0.0, node, int(had)
                while holders[above] == held and above:
                    siblings = max(holders[parents[above]] - held, 1)
                    own_bits = max(naming_bits[above] - math.log2(siblings), 0.5) + code[3]
                    bits += own_bits * (1.0 if above == node else code[4])
                    above = parents[above]
                if gained < price * bits:
                    own[:] = 0
            if gained > 0:
                _descend(search, node, node + 1, False)
            above, change = node, int(own.any()) - int(had)
            while above >= 0 and change:
                holders[above] += change
                change *= holders[above] == (change > 0)
                above = parents[above]


class NgramSearch:
    """Prices are in nats of weighted loss per bit."""

    def __init__(self, counts: NgramCounts, below: NgramTable, style: Style) -> None:
        tree, alphabet, unigrams = counts.tree, below.alphabet, below.unigrams
        odds, power = np.exp(unigrams.logits * UNIT_NATS), style.sharpness / 8
        tempered = (odds / odds.sum()) ** power
        tempered = np.append(tempered, np.add.reduceat(tempered, alphabet.starts[:-2]))
        spread = tempered[: len(odds)].sum()
        # A token is named within its shape, if that is the parent; an expert has few first tokens.
        within = np.where(
            tree.symbols[tree.parents] >= len(odds), tempered[tree.symbols[tree.parents]], spread
        )
        naming_bits = np.log2(within / tempered[tree.symbols])
        is_first = counts.levels <= 1 + (tree.shaped > 0)
        shares = (counts.masses + _TINY) / (counts.masses[tree.parents] + _TINY)
        naming_bits = np.where(is_first, np.minimum(naming_bits, -np.log2(shares)), naming_bits)
        # The last row stands for the root's parent.
        sheets = np.empty((len(tree.parents) + 1, 4, alphabet.shapes))
        sheets[-1, _SUMS], sheets[-1, _FACTOR] = unigrams.sums, 1
        self._style = style
        self._code = np.array([*KNOBS, KNOBS[5] - 1, math.log2(spread), power])
        self._search = _Search(
            tree._replace(weights=tree.weights.copy()),
            np.searchsorted(counts.levels, np.arange(counts.levels[-1] + 2)),
            *(counts.masses, counts.observed, counts.links, alphabet.shape_of, odds, naming_bits),
            *(counts.is_old.astype(np.int64), np.zeros_like(tree.weights)),
            *(
                np.zeros_like(tree.parents),
                np.empty(len(tree.targets)),
                np.empty(len(tree.targets)),
            ),
            sheets,
        )
        self._hold(counts.is_old)

    def _hold(self, nodes: np.ndarray) -> None:
        search = self._search
        search.written[:] = nodes
        search.holders[:] = nodes + np.bincount(
            search.tree.parents[1:][nodes[1:]], None, len(nodes)
        )

    def improve(self, first_price: float, price: float, sweeps: int) -> None:
        """The price falls from `first_price`, so the most useful entries claim their gain first."""
        falling = np.geomspace(first_price, price, sweeps - sweeps // 3)
        for now in [*falling, *[price] * (sweeps // 3)]:
            _sweep(self._search, now, self._style.step, self._code)

    def changes(self) -> Tree:
        """What the search adds to the table so far."""
        search, tree = self._search, self._search.tree
        held, entries = search.holders > 0, np.flatnonzero(search.changes)
        numbers = np.append(np.cumsum(held) - 1, -1)
        nodes = numbers[np.searchsorted(tree.first_entry, entries, side="right") - 1]
        rows = np.column_stack([nodes, tree.targets[entries], search.changes[entries]])
        return tree_of(numbers[tree.parents[held]], tree.symbols[held], rows, tree.shaped)

    def settle(self) -> None:
        """Take the changes as written, so that the next ones build on them."""
        search = self._search
        search.tree.weights[:] += search.changes
        search.changes[:] = 0
        self._hold(search.holders > 0)


def count_ngrams(
    text: CountedText, places: Symbols, below: NgramTable, style: Style, price: float
) -> NgramCounts:
    """All that could pay at this price: an entry gains at most about ln V nats a sighting."""
    least = price * _BITS_PER_ENTRY / math.log(max(len(below.unigrams.logits), 64))
    below = replace(below, tree=below.tree._replace(shaped=style.shaped))
    return NgramCounts.of(text, places, below, least, _DEEPEST * style.contexts)
