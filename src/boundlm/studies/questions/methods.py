"""`methods`: the paper's table of bounds, with the default recipe added."""

from functools import partial

from matplotlib.figure import Figure

from boundlm.report.figures import Table, at_most, measured, title
from boundlm.studies.plan import Plan
from boundlm.studies.results import Outcome, by_claim
from boundlm.studies.views import COLUMNS, Column, Rows, plot_bars, table_of

QUESTION = "Which compression certifies best?"


def _bound(name: str, row: Outcome) -> str:
    return at_most(row.certificate.bounds[name].bound, name)


def _table(rows: Rows) -> Table:
    lines = rows[0].certificate.bounds
    columns: dict[str, Column] = {title(name): partial(_bound, name) for name in lines}
    table = table_of(rows, {"bits": COLUMNS["bits"], **columns})
    guesses = {title(name): measured(line.random_guess, name) for name, line in lines.items()}
    return [*table, ["random guess", *(guesses.get(heading, "") for heading in table[0][1:])]]


def tables(plan: Plan, rows: Rows) -> dict[str, Table]:
    return {f"{caption}: bounds": _table(group) for caption, group in by_claim(rows).items()}


def plot(figure: Figure, plan: Plan, rows: Rows) -> None:
    plot_bars(figure, rows)
