"""What only the author of a model file needs: the encoder, and what a header can hold."""

import numpy as np

from boundlm.codec.arithmetic import LOOK_AHEAD, PLACE, Coder, narrow
from boundlm.codec.message import REST

MAX_EXPERTS, MAX_FEE_BITS, LARGEST_HALVINGS = 256, 8, 15


def default_halvings(rungs: int) -> tuple[int, ...]:
    """1/64 for the uniform model and each lower rung, and the rest on top."""
    return (*[6] * rungs, REST)


class RangeEncoder(Coder):
    def reserve(self, room_bytes: int) -> None:
        if (place := self.state.item(PLACE)) + room_bytes > len(self.data):
            written, self.data = self.data[:place], np.empty(2 * place + room_bytes, np.uint8)
            self.data[:place] = written

    def _decide(self, value: bool, split: int) -> bool:
        self.reserve(LOOK_AHEAD)
        return narrow(self.state, self.data, value, split)

    def finish(self) -> bytes:
        """One more byte, which followed by zeros lies inside the final interval."""
        _, low, _, place = self.state.tolist()
        written = int.from_bytes(self.data[:place].tobytes())
        return (256 * written - (-low >> 40)).to_bytes(place + 1)
