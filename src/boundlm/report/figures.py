"""Numbers and tables as text. Whatever is claimed rounds against us."""

import textwrap
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal, localcontext

from rich import filesize

from boundlm.support.progress import printable

WIDTH = 100
_LONGEST_NUMBER = 1e9
Table = list[list[str]]
"""Rows of cells; the first row is the heading."""


def title(line: str) -> str:
    """The name of a certificate's line, for readers."""
    return line.replace("exact_", "exact-").replace("_", " ").replace("top", "top-")


def _rounded(value: float, line: str, rounding: str) -> str:
    exact = Decimal(str(value))
    if line.endswith("error"):
        form = "z.2%"
    elif line == "perplexity":  # It may have hundreds of digits.
        form = f",.{max(0, 3 - exact.adjusted())}f" if value < _LONGEST_NUMBER else ".3e"
    else:  # Three decimals, or enough for two digits of a small figure.
        form = f"z.{min(max(3, 1 - exact.adjusted()), 6)}f"
    with localcontext(rounding=rounding):
        return format(exact, form)


def measured(value: float | None, line: str = "bits_per_token") -> str:
    if value is None:
        return "-"
    is_nearly_all = line.endswith("error") and 0.9999 < value < 1  # 100.00% would mean always.
    return _rounded(value, line, ROUND_FLOOR if is_nearly_all else ROUND_HALF_EVEN)


def at_most(value: float, line: str = "bits_per_token") -> str:
    return _rounded(value, line, ROUND_CEILING)


def at_least(value: float) -> str:
    return _rounded(value, "bits_per_token", ROUND_FLOOR)


def least_share(value: float) -> str:
    return _rounded(value, "error", ROUND_FLOOR)


def confidence(delta: float) -> str:
    # In binary, 1 - 0.07 falls below 93%, and 1 - 1e-20 is certainty.
    risk = Decimal(repr(delta))
    digits = min(max(4, 1 - risk.adjusted()), 8)
    share = Context(prec=digits, rounding=ROUND_FLOOR).subtract(1, risk)
    return f"{(100 * share).normalize():f}%"


def size(bits: float) -> str:
    return filesize.decimal(round(bits / 8))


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
