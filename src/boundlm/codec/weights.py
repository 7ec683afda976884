"""The weights of the rungs, as the header states them."""

REST = 0
"""Marks the one rung that takes the weight that the others leave."""

LARGEST_HALVINGS = 15


def default_halvings(rungs: int) -> tuple[int, ...]:
    """1/64 for the uniform model and each lower rung, and the rest on top."""
    return (*[6] * rungs, REST)


def mixture_weights(halvings: tuple[int, ...]) -> tuple[float, ...]:
    """Each weight is a power of 1/2, or the rest. All are exact in binary and sum to 1."""
    rest = 1 - sum(2.0**-count for count in halvings if count != REST)
    return tuple(rest if count == REST else 2.0**-count for count in halvings)
