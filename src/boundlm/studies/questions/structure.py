"""`structure`: a model can fit anything, but only a pattern can be certified."""

from matplotlib.figure import Figure

from boundlm.report.figures import Table
from boundlm.studies.plan import Plan
from boundlm.studies.views import COLUMNS, Rows, documents, plot_bars, tables_of

QUESTION = "Is it the structure of text that gets certified?"


def tables(plan: Plan, rows: Rows) -> dict[str, Table]:
    return tables_of(rows, {"documents": documents, **COLUMNS})


def plot(figure: Figure, plan: Plan, rows: Rows) -> None:
    plot_bars(figure, rows)
