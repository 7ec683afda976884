"""Quantised tensors in the message."""

from dataclasses import dataclass

import numpy as np
import torch

from boundlm.codec import lanes
from boundlm.codec.arithmetic import RANGE, Bytes, Coder, RangeDecoder, narrow
from boundlm.codec.jit import compiled
from boundlm.codec.writing import RangeEncoder
from boundlm.corpus.batches import Ints
from boundlm.support.errors import InputError

STEP_CODE_BITS = 8
LARGEST_INTEGER = (1 << 15) - 1
_LANES_FROM_SIZE = 1 << 18
_LONGEST_LANE = 1 << 16
_BITS_PER_LANE = 1 << 15
_MAX_LEVELS = 256


def step_of(code: int) -> float:
    """Steps run from 256 down to about 2**-24, eight to an octave."""
    return 2.0 ** (8 - code / 8)


def step_code(step: float) -> int:
    """The code of the nearest step."""
    return int(np.clip(np.rint(64 - 8 * np.log2(max(step, 1e-30))), 0, 255))


@dataclass(frozen=True, eq=False)
class Quantised:
    """Flat numbers: `integers x step`, or with levels, `levels[integers] x step`."""

    integers: np.ndarray
    step_code: int
    levels: tuple[int, ...] = ()

    @classmethod
    def zeros(cls, size: int) -> "Quantised":
        return cls(np.zeros(size, np.int16), 0)

    def values(self) -> torch.Tensor:
        units = np.array(self.levels)[self.integers] if self.levels else self.integers
        return torch.from_numpy(units.astype(np.float32)).mul_(step_of(self.step_code))


def _code_levels(coder: Coder, levels: tuple[int, ...]) -> tuple[int, ...]:
    count = coder.natural(len(levels), "levels")
    if count > _MAX_LEVELS:
        raise InputError("a tensor has too many levels")
    gaps = np.diff([0, *levels]).tolist() or [0] * count
    return tuple(np.cumsum([coder.integer(gap, "level") for gap in gaps], dtype=int).tolist())


@compiled
def _code_each(state: Ints, data: Bytes, values: Ints, symbol_bits: int) -> None:
    """In place, as `Coder.integer` would; or as symbols, whose digits adapt to those before."""
    counts = np.ones((_MAX_LEVELS + 1, 2), np.int64)

    def flag(value: int, context: int) -> int:
        noes, total = counts[context, 0], counts[context, 0] + counts[context, 1]
        # The range times `noes` would not fit in 64 bits.
        split = state[RANGE] // total * noes + state[RANGE] % total * noes // total
        result = int(narrow(state, data, value != 0, split))
        counts[context, result] += 2 * (context > 0)  # Context 0 stays even.
        return result

    for index, value in enumerate(values):
        node, length = 1, 0
        if symbol_bits >= 0:
            for place in range(symbol_bits - 1, -1, -1):
                node = 2 * node + flag(value >> place & 1, node)
            values[index] = node - (1 << symbol_bits)
            continue
        while flag(abs(value) + 1 >> length + 1, 1 + length):
            length += 1
            if length > 15:
                raise InputError("a tensor holds a number out of range")
        for place in range(length - 1, -1, -1):
            node = 2 * node + flag(abs(value) + 1 >> place & 1, (node == 1) * (32 + length))
        values[index] = 1 - node if node > 1 and flag(int(value < 0), 0) else node - 1


def _code_small(coder: Coder, integers: np.ndarray, levels: int) -> Ints:
    values = integers.astype(np.int64)
    coder.reserve(8 * len(values) + 1024)
    _code_each(coder.state, coder.data, values, (levels - 1).bit_length() if levels else -1)
    return values


def _code_character(coder: Coder, value: int) -> str:
    node = 1
    for place in reversed(range(7)):
        node = 2 * node + coder.flag(value >> place & 1, ("text", node))
    return chr(node - 128)


def code_text(coder: Coder, text: str) -> str:
    content = text.encode("ascii")
    length = coder.natural(len(content))
    if length > 1 << 13:
        raise InputError("a configuration is too long")
    return "".join(_code_character(coder, char) for char in content.ljust(length))


def encode_tensor(encoder: RangeEncoder, tensor: Quantised) -> bytes:
    """Returns the bytes of a large tensor, which go after the encoder's."""
    integers = tensor.integers
    lowest, highest = int(integers.min()), int(integers.max())
    if max(-lowest, highest) > LARGEST_INTEGER:
        raise InputError(f"A quantised weight is beyond {LARGEST_INTEGER} steps.")
    if not encoder.flag(tensor.levels or lowest or highest, "used"):
        return b""
    encoder.fixed(tensor.step_code, STEP_CODE_BITS)
    _code_levels(encoder, tensor.levels)
    if len(integers) < _LANES_FROM_SIZE:
        _code_small(encoder, integers, len(tensor.levels))
        return b""
    counts = np.zeros(highest - lowest + 1, np.int64)
    for part in np.array_split(integers, len(integers) // _LANES_FROM_SIZE):
        counts += np.bincount(part.astype(np.int64) - lowest, minlength=len(counts))
    frequencies = lanes.frequencies_of(counts)
    size_bits = counts @ (lanes.PRECISION_BITS - np.log2(np.maximum(frequencies, 1)))
    count = max(-(-len(integers) // _LONGEST_LANE), int(size_bits) // _BITS_PER_LANE)
    encoder.natural(count - 1, "lanes")
    encoder.integer(lowest, "lowest")
    encoder.natural(highest - lowest, "span")
    for frequency in frequencies.tolist():
        encoder.natural(frequency, "frequency")
    return lanes.encode(integers, lowest, frequencies, count)


def decode_tensor(
    decoder: RangeDecoder, bulk: memoryview, size: int
) -> tuple[Quantised, memoryview]:
    """The tensor, and what it leaves of the large tensors' bytes."""
    if not decoder.flag(None, "used"):
        return Quantised.zeros(size), bulk
    code, levels = decoder.fixed(0, STEP_CODE_BITS), _code_levels(decoder, ())
    if size < _LANES_FROM_SIZE:
        integers = _code_small(decoder, np.zeros(size), len(levels))
    else:
        count, lowest = 1 + decoder.natural(0, "lanes"), decoder.integer(0, "lowest")
        span = decoder.natural(0, "span")
        if count * _LONGEST_LANE < size or max(-lowest, lowest + span) > LARGEST_INTEGER:
            raise InputError("a large tensor has too few lanes or too wide a range")
        frequencies = np.array([decoder.natural(0, "frequency") for _ in range(span + 1)])
        symbols, used = lanes.decode(bulk, size, frequencies, count)
        # Wrapping round in 16 bits gives the right sum, as the range was checked.
        integers, bulk = symbols.view(np.int16) + np.int16(lowest), bulk[used:]
    least, most = (0, len(levels) - 1) if levels else (-LARGEST_INTEGER, LARGEST_INTEGER)
    if integers.min() < least or integers.max() > most:
        raise InputError("a tensor holds a number out of range")
    return Quantised(integers.astype(np.int16, copy=False), code, levels), bulk
