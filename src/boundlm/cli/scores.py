"""The command for scores that another tool gave."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import boundlm
from boundlm.cli.options import Json, flags
from boundlm.cli.passing import show
from boundlm.core.gate import Gate

Lower = Parameter(negative="--lower-is-better", help="Which way is better.")


@flags(Gate)
def scores(
    a: Path,
    b: Path | None = None,
    /,
    *,
    metric: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None,
    id: str | None = None,
    group: str | None = None,
    low: float = 0.0,
    high: float | None = None,
    higher_is_better: Annotated[bool, Lower] = True,
    delta: float = 0.05,
    json: Json = False,
    **options: Any,
) -> None:
    """Put a proved interval on a benchmark's scores, or on the difference of two systems'.

    Parameters
    ----------
    a
        Samples from lm-evaluation-harness, a log of Inspect, or a table.
    b
        Another system's, on the same examples.
    metric
        Which score, if there are several. Give it twice to compare two columns.
    id
        The column that names each example (default: id, doc_id and the like).
    group
        A field that related examples share, such as their passage. Each group counts once.
    low
        The least score that any example could get.
    high
        The greatest (default: 1, or 8 for bits_per_byte).
    delta
        The chance that the claim may be false.
    """
    options |= {"metric": metric, "id": id, "group": group, "low": low, "high": high}
    options |= {"higher_is_better": higher_is_better, "delta": delta}
    show(lambda: boundlm.scores(a, b, **options), json)
