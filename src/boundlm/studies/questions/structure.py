"""`structure`: a model can fit anything, but only a pattern can be certified."""

from matplotlib.figure import Figure

from boundlm.report.figures import Table
from boundlm.studies.plan import Plan
from boundlm.studies.views import COLUMNS, Column, Rows, plot_bars, tables_of

QUESTION = "Is it the structure of text that gets certified?"


def tables(plan: Plan, rows: Rows) -> dict[str, Table]:
    columns: dict[str, Column] = {"documents": lambda row: f"{row.certificate.corpus.documents:,}"}
    columns |= COLUMNS
    columns["majority class"] = lambda row: row.printed(row.line.majority_class)
    return tables_of(rows, columns)


def plot(figure: Figure, plan: Plan, rows: Rows) -> None:
    plot_bars(figure, rows)
