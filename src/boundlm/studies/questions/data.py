"""`data`: one recipe on more and more of the corpus."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boundlm.report.figures import Table
from boundlm.studies import views
from boundlm.studies.plan import Plan
from boundlm.studies.results import grouped
from boundlm.studies.views import COLUMNS, Rows

QUESTION = "How does the bound fall with the number of documents?"


def _by_documents(rows: Rows) -> Rows:
    return sorted(rows, key=lambda row: row.certificate.corpus.documents)


def tables(plan: Plan, rows: Rows) -> dict[str, Table]:
    return views.tables_of(_by_documents(rows), {"documents": views.documents, **COLUMNS})


def _panel(axes: Axes, rows: Rows) -> None:
    # Each seed and each point of a sweep is a curve; the legend names the first one's parts.
    curves = grouped(rows, lambda row: (row.trial.point, row.trial.seed)).values()
    for index, points in enumerate(curves):
        lines = [row.line for row in points]
        counts = [row.certificate.corpus.documents for row in points]
        for part, colour, values in (
            ("bound", views.BOUND, [line.bound for line in lines]),
            ("training", views.TRAINING, [line.empirical for line in lines]),
            ("held-out", views.HELD_OUT, [line.held_out for line in lines]),
        ):
            label = part if index == 0 else None
            axes.plot(counts, np.array(values, float), marker="o", color=colour, gid=label)
    axes.set(xscale="log", xlabel="certified documents")
    views.finish_curves(axes, rows[-1])


def plot(figure: Figure, plan: Plan, rows: Rows) -> None:
    views.plot_panels(figure, _by_documents(rows), _panel)
