"""Range asymmetric numeral systems (Duda) in parallel lanes, for tensors too large for a loop.

Symbol i belongs to lane i mod lanes. All lanes share one stream of 32-bit words.
"""

import numpy as np

from boundlm.corpus.batches import Ints
from boundlm.support.errors import InputError

PRECISION_BITS = 20
_SLOTS = 1 << PRECISION_BITS
_LOWEST_STATE = 1 << 31


def frequencies_of(counts: Ints) -> Ints:
    """Counts scaled to sum to 2**PRECISION_BITS, with every seen symbol keeping at least 1."""
    seen = counts > 0
    frequencies = counts * (_SLOTS - seen.sum()) // counts.sum() + seen
    frequencies[counts.argmax()] += _SLOTS - frequencies.sum()
    return frequencies


def encode(integers: np.ndarray, lowest: int, frequencies: Ints, lanes: int) -> bytes:
    firsts = np.cumsum(frequencies) - frequencies
    states = np.full(lanes, _LOWEST_STATE, np.int64)
    words = []
    for start in reversed(range(0, len(integers), lanes)):
        symbols = integers[start : start + lanes].astype(np.int64) - lowest
        state, frequency = states[: len(symbols)], frequencies[symbols]
        full = state >> (63 - PRECISION_BITS) >= frequency
        words.append((state[full] & 0xFFFFFFFF).astype("<u4"))
        state[full] >>= 32
        whole, rest = np.divmod(state, frequency)
        state[:] = (whole << PRECISION_BITS) + rest + firsts[symbols]
    return states.astype("<i8").tobytes() + np.concatenate(words[::-1]).tobytes()


def decode(data: memoryview, size: int, frequencies: Ints, lanes: int) -> tuple[np.ndarray, int]:
    """`size` symbols, counted from the lowest, and the number of bytes that they took."""
    if frequencies.sum() != _SLOTS or len(data) < 8 * lanes:
        raise InputError("a large tensor has a bad table or too few bytes")
    states = np.frombuffer(data, "<i8", lanes).astype(np.int64)
    words = np.frombuffer(data, "<u4", (len(data) - 8 * lanes) // 4, 8 * lanes)
    if states.min() < _LOWEST_STATE:
        raise InputError("a large tensor has a bad state")
    firsts = np.cumsum(frequencies) - frequencies
    owners = np.repeat(np.arange(len(frequencies), dtype=np.uint16), frequencies)
    result, used = np.empty(size, np.uint16), 0
    for start in range(0, size, lanes):
        state = states[: size - start]
        slots = state & (_SLOTS - 1)
        result[start : start + lanes] = symbols = owners[slots]
        state[:] = frequencies[symbols] * (state >> PRECISION_BITS) + slots - firsts[symbols]
        hungry = np.flatnonzero(state < _LOWEST_STATE)
        if used + len(hungry) > len(words):
            raise InputError("a large tensor ends too early")
        state[hungry] = state[hungry] << 32 | words[used : used + len(hungry)]
        used += len(hungry)
    if (states != _LOWEST_STATE).any():
        raise InputError("a large tensor does not end in its first state")
    return result, 8 * lanes + 4 * used
