"""One pass of coordinate descent over a context tree, level by level, as compiled loops.

A node's *reach* for a shape turns a token's odds there into the mass that the table expects of it.
"""

import math
from typing import NamedTuple

import numpy as np

from boundlm.codec.jit import compiled
from boundlm.corpus.batches import Floats, Ints
from boundlm.predictors.ngram.context_tree import UNIT_NATS, Tree

LARGEST_WEIGHT = 120
# Rough sizes of the parts of the code, in bits. The real encoder has the last word.
ENTRY_BITS, FIRST_ENTRY_BITS, SHAPE_BITS, LOWERING_BITS, STEP_BITS = 2.0, 0.5, 4.0, 3.0, 0.25
NODE_BITS, LEAST_NAME_BITS = 1.3, 0.5
SHARED_NODE = 0.8
"""A node that only leads to another bears this part of its bits, as others may come to use it."""
_FACTORS = np.exp(np.arange(-1024, 1025) * UNIT_NATS)
_TINY = 1e-30


class Sweeping(NamedTuple):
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


class Pricing(NamedTuple):
    price: float
    """In nats of weighted loss per bit."""
    least: float
    """A context with less mass than this cannot pay."""
    step: int
    power: float
    spread_bits: float
    """A token of probability p is named in about `spread_bits - power * log2(p)`."""


SUMS, FACTOR, REACH, EXPECTED = range(4)


@compiled
def _descend(search: Sweeping, node: int) -> None:
    """Work out a node's odds from its parent's, and what it expects if it has no children."""
    (parents, _, _, first_entry, targets, before, _), _, masses, _, links = search[:5]
    shape_of, plain, _, _, changes, _, odds, excess, sheets = search[5:]
    size, shapes = len(plain), sheets.shape[2]
    for shape in range(shapes):
        sheets[node, SUMS, shape] = sheets[parents[node], SUMS, shape]
        sheets[node, FACTOR, shape] = sheets[parents[node], FACTOR, shape]
    for entry in range(first_entry[node], first_entry[node + 1]):
        symbol, weight = targets[entry], before[entry] + changes[entry]
        if symbol < size:
            above = odds[links[entry]] if links[entry] >= 0 else plain[symbol]
            odds[entry], excess[entry] = above * _FACTORS[weight + 1024], 0
            if weight:
                shape = shape_of[symbol]
                change = (odds[entry] - above) * sheets[node, FACTOR, shape]
                sheets[node, SUMS, shape] = max(sheets[node, SUMS, shape] + change, _TINY)
        elif weight:
            sheets[node, SUMS, symbol - size] *= _FACTORS[weight + 1024]
            sheets[node, FACTOR, symbol - size] *= _FACTORS[weight + 1024]
    total = 0.0
    for shape in range(shapes):
        total += sheets[node, SUMS, shape]
    for shape in range(shapes):
        sheets[node, REACH, shape] = sheets[node, FACTOR, shape] * (masses[node] / total)
        sheets[node, EXPECTED, shape] = sheets[node, SUMS, shape] * (masses[node] / total)


@compiled
def _ascend(search: Sweeping, first: int) -> None:
    """Let each node in the table, from `first` on, answer for its part of its parent's mass."""
    (parents, _, _, first_entry, targets, _, _), _, masses, _, links = search[:5]
    shape_of, plain, _, _, _, holders, odds, excess, sheets = search[5:]
    for node in range(len(parents) - 1, first - 1, -1):
        if not holders[node]:
            continue
        parent, total = parents[node], 0.0
        for shape in range(sheets.shape[2]):
            total += sheets[parent, SUMS, shape]
        share = masses[node] / total
        for shape in range(sheets.shape[2]):
            reach = sheets[node, REACH, shape] - share * sheets[parent, FACTOR, shape]
            expected = sheets[node, EXPECTED, shape] - share * sheets[parent, SUMS, shape]
            sheets[parent, REACH, shape] += reach
            sheets[parent, EXPECTED, shape] += expected
        for entry in range(first_entry[node], first_entry[node + 1]):
            link = links[entry]
            if targets[entry] < len(plain) and link >= 0:
                reach = sheets[node, REACH, shape_of[targets[entry]]]
                excess[link] += excess[entry] + (odds[entry] - odds[link]) * reach


@compiled
def _reweigh(search: Sweeping, node: int, pricing: Pricing) -> float:
    """Improve one node's entries in turn, and return the gain less the price of their bits.

    Longer contexts are pooled into one distribution, which can only understate a gain.
    """
    (_, _, _, first_entry, targets, before, _), _, masses, observed = search[:4]
    shape_of, plain, _, _, changes, _, odds, excess, sheets = search[5:]
    price, step = pricing.price, pricing.step if node else (pricing.step + 1) // 2
    size, mass, nats, gained = len(plain), masses[node], step * UNIT_NATS, 0.0
    first, stop, count, plain_total = first_entry[node], first_entry[node + 1], 0, 0.0
    for entry in range(first, stop):
        count += changes[entry] != 0
    total = 0.0
    for shape in range(sheets.shape[2]):
        total += sheets[node, EXPECTED, shape]
        plain_total += sheets[node, SUMS, shape]
    total = max(total, _TINY)
    # Raising comes first: lowering another token would explain the same counts less well.
    for may_lower in (False, True):
        for place in range(first, stop):
            # At the root, shapes come before their tokens. Deeper, one token often explains all.
            entry = place if node else first + stop - 1 - place
            symbol, seen, now = targets[entry], observed[entry], changes[entry] // step
            shape = shape_of[symbol] if symbol < size else symbol - size
            expected = sheets[node, EXPECTED, shape]
            if symbol < size:
                expected = odds[entry] * sheets[node, REACH, shape] + excess[entry]
            share = min(max(expected / total, 1e-12), 1 - 1e-9)
            gap = seen - mass * share
            is_slight = gap * gap < 3 * price * mass * share * (1 - share)
            if not now and (is_slight or (gap < 0 and not may_lower)):
                continue
            fee = SHAPE_BITS
            if symbol < size:
                chance = odds[entry] * sheets[node, FACTOR, shape] / _FACTORS[changes[entry] + 1024]
                fee = pricing.spread_bits - pricing.power * math.log2(chance / plain_total)
            others = count - (now != 0)
            fee = max(fee - math.log2(others + 1), LEAST_NAME_BITS)
            fee += ENTRY_BITS + FIRST_ENTRY_BITS / (others + 1)
            if not now and gap > 0 and seen * math.log(seen / (mass * share)) < price * fee:
                continue
            ratio = max(seen, price) / max(mass - seen, price) * (1 - share) / share
            ideal = now + math.floor(math.log(ratio) / nats)
            ideal = min(ideal, (LARGEST_WEIGHT - before[entry]) // step)
            best, best_value, now_value = now, 0.0, 0.0
            for index, steps in enumerate((now, 0, ideal, ideal + 1, ideal - 1)):
                if abs(before[entry] + steps * step) > LARGEST_WEIGHT:
                    continue
                growth = _FACTORS[(steps - now) * step + 1024]
                value = seen * (steps - now) * nats - mass * math.log1p(share * (growth - 1))
                if steps:
                    value -= price * (fee + LOWERING_BITS * (steps < 0) + STEP_BITS * abs(steps))
                if index == 0:
                    best_value = now_value = value
                elif value > best_value:
                    best, best_value = steps, value
            if best == now:
                continue
            growth = _FACTORS[(best - now) * step + 1024]
            changes[entry], gained = best * step, gained + best_value - now_value
            count, change = others + (best != 0), share * total * (growth - 1)
            total = max(total + change, _TINY)
            sheets[node, EXPECTED, shape] = max(sheets[node, EXPECTED, shape] + change, _TINY)
            if symbol < size:
                odds[entry] *= growth
                excess[entry] *= growth
            else:
                sheets[node, REACH, shape] *= growth
                for other in range(first, stop):
                    if targets[other] < size and shape_of[targets[other]] == shape:
                        excess[other] *= growth
    return gained


@compiled
def sweep(search: Sweeping, pricing: Pricing) -> None:
    (parents, _, _, first_entry, _, _, _), level_starts, masses = search[:3]
    naming_bits, written, changes, holders = search[7:11]
    for level in range(len(level_starts) - 1):
        first, stop = level_starts[level], level_starts[level + 1]
        for node in range(first, len(parents)):
            if holders[node]:
                _descend(search, node)
        _ascend(search, stop)
        for node in range(first, stop):
            if masses[node] <= 0 or (not holders[node] and masses[node] < pricing.least):
                continue
            own = changes[first_entry[node] : first_entry[node + 1]]
            had = own.any()
            is_leaf = holders[node] == had + written[node]
            # A leaf is fitted afresh, and must then also pay for the nodes that lead to it.
            if is_leaf:
                own.fill(0)
                _descend(search, node)
            gained = _reweigh(search, node, pricing)
            if is_leaf and gained > 0:
                bits, above, held = 0.0, node, int(had)
                while holders[above] == held and above:
                    siblings = max(holders[parents[above]] - held, 1)
                    name_bits = max(naming_bits[above] - math.log2(siblings), LEAST_NAME_BITS)
                    bits += (name_bits + NODE_BITS) * (1.0 if above == node else SHARED_NODE)
                    above = parents[above]
                if gained < pricing.price * bits:
                    own.fill(0)
            if gained > 0:
                _descend(search, node)
            above, change = node, int(own.any()) - int(had)
            while above >= 0 and change:
                holders[above] += change
                change *= holders[above] == (change > 0)
                above = parents[above]
