"""The length of a code, without writing it."""

import math

from boundlm.codec.arithmetic import Coder


class BitMeter(Coder):
    """Counts fractions of a bit, which a length in whole bytes would hide from the search."""

    size_bits = 0.0

    def _decide(self, value: bool, split: int) -> bool:
        self.size_bits -= math.log2(1 - split / self._range if value else split / self._range)
        return value
