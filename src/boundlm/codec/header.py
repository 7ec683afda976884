"""Headers: fields of bits, padded with zeros to whole bytes."""

from boundlm.codec.message import Cursor
from boundlm.support.errors import InputError

MAX_EXPERTS, MAX_FEE_BITS = 256, 8


def packed(*fields: tuple[int, int]) -> bytes:
    """From pairs of a value and its width in bits."""
    if not all(0 <= value < 1 << width for value, width in fields):
        raise InputError("a number in a header is out of range")
    digits = "".join(f"{value:0{width}b}" for value, width in fields)
    digits += "0" * (-len(digits) % 8)
    return int(digits, 2).to_bytes(len(digits) // 8)


class HeaderReader:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self._digits = cursor, ""

    def take(self, width: int) -> int:
        if len(self._digits) < width:
            self._digits += f"{self._cursor.take(1)[0]:08b}"
        value, self._digits = self._digits[:width], self._digits[width:]
        return int(value, 2)


def header_bits(rungs: int) -> int:
    """Of a language model without experts."""
    return -(-(10 + 4 * (rungs + 1)) // 8) * 8
