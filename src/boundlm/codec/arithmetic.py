"""An adaptive binary arithmetic coder, in integers only.

Encoder and decoder have the same methods, and each returns the value coded. One function can
therefore describe a layout for both directions: a decoder ignores the value that it is passed.
"""

from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from boundlm.codec.jit import compiled
from boundlm.corpus.batches import Ints
from boundlm.support.errors import InputError

Bytes = NDArray[np.uint8]

WRITES, LOW, RANGE, PLACE = range(4)
"""The coder's state. For a decoder, LOW is the offset into the range."""
_LONGEST_NUMBER = 40
LOOK_AHEAD = 6


@compiled
def narrow(state: Ints, data: Bytes, value: bool, split: int) -> bool:
    """Code one decision. A no keeps the range below `split`, and a yes the rest."""
    if not state[WRITES]:
        value = state[LOW] >= split
    if value:
        state[LOW] += split if state[WRITES] else -split
    state[RANGE] = state[RANGE] - split if value else split
    carried = state[PLACE]
    while state[LOW] >> 48:
        carried -= 1
        data[carried] += 1
        if data[carried]:
            state[LOW] -= 1 << 48
    while state[RANGE] < 1 << 40:
        if state[PLACE] >= len(data):
            raise InputError("a section ends too early")
        if state[WRITES]:
            data[state[PLACE]] = state[LOW] >> 40
            state[LOW] = (state[LOW] & (1 << 40) - 1) << 8
        else:
            state[LOW] = state[LOW] << 8 | data[state[PLACE]]
        state[PLACE] += 1
        state[RANGE] <<= 8
    return value


class Coder:
    """Numbers as yes-or-no decisions. Decisions with the same context share their statistics."""

    def __init__(self) -> None:
        self._counts: dict[Hashable, list[int]] = {}
        self.state, self.data = np.array([1, 0, 1 << 48, 0], np.int64), np.empty(0, np.uint8)

    def _decide(self, value: bool, split: int) -> bool:
        return narrow(self.state, self.data, value, split)

    def reserve(self, room_bytes: int) -> None:
        """Make room for so many more bytes to be written."""

    def flag(self, value: object, context: Hashable = None) -> bool:
        """Code one decision: by Krichevsky and Trofimov's estimate, or evenly with no context."""
        if context is None:
            return self._decide(bool(value), self.state.item(RANGE) >> 1)
        counts = self._counts.setdefault(context, [1, 1])
        result = self._decide(bool(value), self.state.item(RANGE) * counts[0] // sum(counts))
        counts[result] += 2
        return result

    def fixed(self, value: int, bits: int) -> int:
        result = 0
        for place in reversed(range(bits)):
            result = 2 * result + self.flag(value >> place & 1)
        return result

    def natural(self, value: int, context: Hashable = None) -> int:
        """Elias's gamma code of `value + 1`. Its length and its second digit adapt."""
        digits, length = (value + 1).bit_length() - 1, 0
        while self.flag(length < digits, context and (context, length)):
            length += 1
            if length > _LONGEST_NUMBER:
                raise InputError("a number is too long")
        if not length:
            return 0
        second = self.flag((value + 1) >> (length - 1) & 1, context and (context, -length))
        return ((2 + second) << (length - 1)) + self.fixed(value + 1, length - 1) - 1

    def integer(self, value: int, context: Hashable, sign_context: Hashable = None) -> int:
        magnitude = self.natural(abs(value), context)
        return -magnitude if magnitude and self.flag(value < 0, sign_context) else magnitude


class RangeDecoder(Coder):
    """Sees only its own bytes; the five that it looks past their end count as zeros."""

    def __init__(self, data: bytes) -> None:
        super().__init__()
        self.data = np.frombuffer(bytearray(data) + bytes(LOOK_AHEAD - 1), np.uint8)
        self.size_bytes, offset = len(data), int.from_bytes(self.data[:LOOK_AHEAD].tobytes())
        self.state[[WRITES, LOW, PLACE]] = 0, offset, LOOK_AHEAD

    def finish(self) -> None:
        if self.state[PLACE] != len(self.data):
            raise InputError("a section has bytes left over")
