"""Codes for compiled loops, on a `Coder`'s state and bytes: flags, counts and sets.

As there, one function serves both directions, and a decoder ignores the values that it is passed.
Probabilities come from + - * / alone, which round alike on every machine.
"""

import numpy as np

from boundlm.codec.arithmetic import RANGE, Bytes, narrow
from boundlm.codec.jit import compiled
from boundlm.corpus.batches import Floats, Ints
from boundlm.support.errors import InputError

LENGTHS = 22
"""How many contexts `natural` uses."""
_LEAST = 2.0**-16


@compiled
def decide(state: Ints, data: Bytes, value: bool, chance_of_no: float) -> bool:
    chance = min(chance_of_no, 1 - _LEAST) if chance_of_no > _LEAST else _LEAST
    return narrow(state, data, value, int(state[RANGE] * chance))


@compiled
def flag(state: Ints, data: Bytes, value: bool, tally: Ints) -> bool:
    """By Krichevsky and Trofimov's estimate from the `tally` of noes and yeses."""
    value = decide(state, data, value, (tally[0] + 0.5) / (tally[0] + tally[1] + 1))
    tally[int(value)] += 1
    return value


@compiled
def natural(state: Ints, data: Bytes, value: int, tallies: Ints) -> int:
    """0, or else the number of binary digits in unary, which adapts, and then the digits."""
    length = 0
    while flag(state, data, value >> length > 0, tallies[length]):
        length += 1
        if length == LENGTHS:
            raise InputError("a number is too long")
    result = min(length, 1)
    for place in range(length - 2, -1, -1):
        chance_of_zero = 0.625 if result == 1 else 0.5
        result = 2 * result + decide(state, data, value >> place & 1 > 0, chance_of_zero)
    return result


@compiled
def add_mass(sums: Ints, symbol: int, mass: int) -> None:
    """`sums` is a Fenwick tree."""
    place = symbol + 1
    while place < len(sums):
        sums[place] += mass
        place += place & -place


@compiled
def mass_before(sums: Ints, symbol: int) -> int:
    total = 0
    while symbol:
        total += sums[symbol]
        symbol &= symbol - 1
    return total


def running_sums(masses: Ints) -> Ints:
    ends, places = np.append(0, np.cumsum(masses)), np.arange(len(masses) + 1)
    return ends - ends[places & places - 1]


@compiled
def members(
    state: Ints,
    data: Bytes,
    chosen: Ints,
    span: tuple[int, int],
    sums: Ints,
    groups: tuple[Ints, Ints, Floats],
) -> float:
    """Code the rising symbols `chosen` in place, as sorted draws in proportion to their masses.

    `groups` are each symbol's group, the groups' starts, and a factor on each group's masses.
    Returns the mass of the whole span.
    """
    (low, high), (group_of, starts, factors) = span, groups
    if len(chosen) > high - low:
        raise InputError("a set is larger than its alphabet")
    beyond = np.zeros(len(starts))
    for group in range(group_of[high - 1], group_of[low], -1):
        own = mass_before(sums, min(starts[group + 1], high)) - mass_before(sums, starts[group])
        beyond[group - 1] = beyond[group] + factors[group] * own

    def mass_from(symbol: int) -> float:
        group = group_of[symbol]
        own = mass_before(sums, min(starts[group + 1], high)) - mass_before(sums, symbol)
        return beyond[group] + factors[group] * own

    whole = mass_from(low) + 1
    for index in range(len(chosen)):
        left, rest = len(chosen) - index, mass_from(low) + 1
        # The chances that no draw falls before `low`, and before `top`.
        top, from_low, from_top = high - left + 1, 1.0, 0.0
        while top - low > 1:
            middle = (low + top) >> 1
            from_middle, share, power = 1.0, mass_from(middle) / rest, left
            while power:
                from_middle *= share if power & 1 else 1.0
                share, power = share * share, power >> 1
            between = from_low - from_top
            chance = (from_low - from_middle) / between if between > 0 else 0.5
            if decide(state, data, chosen[index] >= middle, chance):
                low, from_low = middle, from_middle
            else:
                top, from_top = middle, from_middle
        chosen[index] = low
        low += 1
    return whole
