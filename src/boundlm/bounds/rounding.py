"""Rounding against ourselves: upper bounds go up, and lower bounds go down."""

_DECIMALS = 6


def round_up(value: float, decimals: int = _DECIMALS) -> float:
    rounded = round(value, decimals)
    return rounded if rounded >= value else round(rounded + 10.0**-decimals, decimals)


def round_down(value: float, decimals: int = _DECIMALS) -> float:
    return 0.0 - round_up(-value, decimals)
