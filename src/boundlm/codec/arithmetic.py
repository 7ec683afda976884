"""An adaptive binary arithmetic coder, in integers only.

Encoder and decoder have the same methods, and each returns the value coded. One function can
therefore describe a layout for both directions: a decoder ignores the value that it is passed.
"""

from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from boundlm.support.errors import InputError

_FULL = 1 << 48
_LOW_WATER = 1 << 40
_LONGEST_NUMBER = 40
_LOOK_AHEAD = 6


class Coder:
    """Numbers as yes-or-no decisions. Decisions with the same context share their statistics."""

    def __init__(self) -> None:
        self._counts: dict[Hashable, list[int]] = {}
        self._range = _FULL

    def _decide(self, value: bool, split: int) -> bool:
        raise NotImplementedError

    def lent(self, room_bytes: int) -> AbstractContextManager[tuple[np.ndarray, np.ndarray]]:
        """Lend the state and the bytes to the loops of `codec.sets`, and take them back."""
        raise NotImplementedError

    def flag(self, value: object, context: Hashable = None) -> bool:
        """Code one decision: by Krichevsky and Trofimov's estimate, or evenly with no context."""
        if context is None:
            return self._decide(bool(value), self._range >> 1)
        counts = self._counts.get(context)
        if counts is None:
            counts = self._counts[context] = [1, 1]
        result = self._decide(bool(value), self._range * counts[0] // (counts[0] + counts[1]))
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


class RangeEncoder(Coder):
    def __init__(self) -> None:
        super().__init__()
        self._low = 0
        self._bytes = bytearray()

    def _carry(self) -> None:
        if self._low >= _FULL:
            self._low -= _FULL
            place = len(self._bytes) - 1
            while self._bytes[place] == 255:
                self._bytes[place] = 0
                place -= 1
            self._bytes[place] += 1

    def _decide(self, value: bool, split: int) -> bool:
        if value:
            self._low += split
            self._range -= split
            self._carry()
        else:
            self._range = split
        while self._range < _LOW_WATER:
            self._bytes.append(self._low >> 40)
            self._low = (self._low % _LOW_WATER) << 8
            self._range <<= 8
        return value

    @property
    def size_bytes(self) -> int:
        return len(self._bytes) + 1

    @contextmanager
    def lent(self, room_bytes: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        state = np.array([1, self._low, self._range, len(self._bytes)], np.int64)
        data = np.empty(len(self._bytes) + room_bytes, np.uint8)
        data[: len(self._bytes)] = self._bytes
        yield state, data
        _, self._low, self._range, place = state.tolist()
        self._bytes = bytearray(data[:place])

    def finish(self) -> bytes:
        """One more byte, which followed by zeros lies inside the final interval."""
        self._low += -self._low % _LOW_WATER
        self._carry()
        return bytes([*self._bytes, self._low >> 40])


class RangeDecoder(Coder):
    """Sees only its own bytes; the five that it looks past their end count as zeros."""

    def __init__(self, data: bytes) -> None:
        super().__init__()
        self.size_bytes = len(data)
        self._data = data + bytes(_LOOK_AHEAD - 1)
        self._offset = int.from_bytes(self._data[:_LOOK_AHEAD])
        self._next = _LOOK_AHEAD

    def _decide(self, value: bool, split: int) -> bool:
        value = self._offset >= split
        if value:
            self._offset -= split
            self._range -= split
        else:
            self._range = split
        while self._range < _LOW_WATER:
            if self._next >= len(self._data):
                raise InputError("a section ends too early")
            self._offset = self._offset << 8 | self._data[self._next]
            self._next += 1
            self._range <<= 8
        return value

    @contextmanager
    def lent(self, room_bytes: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        state = np.array([0, self._offset, self._range, self._next], np.int64)
        yield state, np.frombuffer(self._data, np.uint8).copy()
        _, self._offset, self._range, self._next = state.tolist()

    def finish(self) -> None:
        if self._next != len(self._data):
            raise InputError("a section has bytes left over")
