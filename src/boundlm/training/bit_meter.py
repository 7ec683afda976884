"""The length of a code, without writing it."""

import math

from boundlm.codec.arithmetic import RANGE, Coder


class BitMeter(Coder):
    """Counts fractions of a bit, which a length in whole bytes would hide from the search."""

    size_bits = 0.0

    def _decide(self, value: bool, split: int) -> bool:
        chance = split / self.state.item(RANGE)
        self.size_bits -= math.log2(1 - chance if value else chance)
        return value
