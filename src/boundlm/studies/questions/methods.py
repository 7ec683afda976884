"""`methods`: the paper's table of bounds, with the default recipe added."""

from functools import partial

from matplotlib.figure import Figure

from boundlm.report.figures import Table, measured, title
from boundlm.report.lines import tightest
from boundlm.studies.plan import Plan
from boundlm.studies.results import Outcome, by_claim
from boundlm.studies.views import COLUMNS, Column, Rows, plot_bars, table_of

QUESTION = "Which compression certifies best?"
_BASELINES = {
    "token frequencies": "token_entropy",
    "majority class": "majority_class",
    "random guess": "random_guess",
}


def _bound(name: str, row: Outcome) -> str:
    return tightest(name, row.certificate.bounds[name])


def _table(rows: Rows) -> Table:
    lines = rows[0].certificate.bounds
    columns: dict[str, Column] = {title(name): partial(_bound, name) for name in lines}
    table = table_of(rows, {"bits": COLUMNS["bits"], **columns})
    for label, field in _BASELINES.items():
        figures = {name: getattr(line, field) for name, line in lines.items()}
        cells = {title(name): measured(x, name) for name, x in figures.items() if x is not None}
        if cells:
            table.append([label, *(cells.get(heading, "") for heading in table[0][1:])])
    return table


def tables(plan: Plan, rows: Rows) -> dict[str, Table]:
    return {f"{caption}: bounds": _table(group) for caption, group in by_claim(rows).items()}


def plot(figure: Figure, plan: Plan, rows: Rows) -> None:
    plot_bars(figure, rows)
