"""A few bytes can describe a model that takes days to score, or all memory. Those are refused."""

from enum import Enum

from boundlm.support.errors import InputError


class Demand(Enum):
    """What is counted, how many any file may ask for, and how many more each of its bytes buys."""

    NETWORKS = "networks", 4, 0
    PASSES = "passes of a network over each token (context / stride)", 32, 0
    WEIGHTS = "weights that are drawn from a seed or start at zero", 1 << 30, 64
    MULTIPLICATIONS = "multiplications by those weights for each token", 10**10, 256
    DIMENSIONS = "dimensions of random subspaces", 1 << 20, 8
    CHANGES = "more changes than its network has weights", 1 << 26, 64
    ITEMS = "contexts and entries in its experts", 1 << 20, 16

    def check(self, amount: int, size_bytes: int) -> None:
        what, free, per_byte = self.value
        if amount > (limit := free + per_byte * size_bytes):
            raise InputError(
                f"The model file asks for {amount:,} {what}; the limit at its size is {limit:,}. "
                "If you trust it and can spare the time and memory, add --unlimited."
            )
