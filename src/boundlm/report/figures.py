"""Numbers and tables as text. Whatever is claimed rounds against us."""

import textwrap
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

from boundlm.bounds.rounding import round_down, round_up
from boundlm.support.progress import printable

WIDTH = 100
_LONGEST_NUMBER = 1e9
Table = list[list[str]]
"""Rows of cells; the first row is the heading."""


def title(line: str) -> str:
    """The name of a certificate's line, for readers."""
    return line.replace("exact_", "exact-").replace("_", " ").replace("top", "top-")


def _perplexity(value: float, rounding: str) -> str:
    """It may have hundreds of digits."""
    exact, is_short = Decimal(repr(value)), value < _LONGEST_NUMBER
    digits = max(4, (exact.adjusted() + 1) * is_short)
    return format(Context(prec=digits, rounding=rounding).plus(exact), ",f" if is_short else "e")


def _decimals(value: float) -> int:
    """Three, or enough for two digits of a small figure."""
    return min(max(3, 1 - Decimal(value).adjusted()), 6)


def measured(value: float | None, line: str = "bits_per_token") -> str:
    if value is None:
        return "-"
    if line == "perplexity":
        return _perplexity(value, ROUND_HALF_EVEN)
    if line.endswith("error") and 0.9999 < value < 1:
        value = 0.9999  # 100.00% would say that nothing is ever right.
    return f"{100 * value:z.2f}%" if line.endswith("error") else f"{value:z.{_decimals(value)}f}"


def at_most(value: float, line: str = "bits_per_token") -> str:
    if line == "perplexity":
        return _perplexity(value, ROUND_CEILING)
    return measured(round_up(value, 4 if line.endswith("error") else _decimals(value)), line)


def at_least(value: float) -> str:
    return measured(round_down(value, _decimals(value)))


def least_share(value: float) -> str:
    return f"{100 * round_down(value, 4):z.2f}%"


def confidence(delta: float) -> str:
    # In binary, 1 - 0.07 falls below 93%, and 1 - 1e-20 is certainty.
    risk = Decimal(repr(delta))
    digits = min(max(4, 1 - risk.adjusted()), 8)
    share = Context(prec=digits, rounding=ROUND_FLOOR).subtract(1, risk)
    return f"{(100 * share).normalize():f}%"


def size(bits: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if bits / 8 >= scale:
            return f"{bits / 8 / scale:.1f} {unit}"
    count = round(bits / 8)
    return f"{count} bytes" if count > 1 else "1 byte" if count else "under a byte"


def one_line(text: str) -> str:
    """A user's text cannot pass for another line of ours."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def wrapped(text: str, bullet: str = "") -> str:
    return textwrap.fill(
        one_line(text),
        WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )


def aligned(table: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> str:
    """Columns are set flush right, except those numbered in `left`."""
    rows = [list(map(one_line, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index in left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )
