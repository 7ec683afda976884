"""`size`: a longer message fits better and costs more."""

from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boundlm.report.figures import Table
from boundlm.studies import views
from boundlm.studies.plan import Plan
from boundlm.studies.results import grouped
from boundlm.studies.views import COLUMNS, Rows

QUESTION = "Where is Occam's optimum?"


def _by_bits(rows: Rows) -> Rows:
    return sorted(rows, key=lambda row: row.bits)


def tables(plan: Plan, rows: Rows) -> dict[str, Table]:
    columns = {name: COLUMNS[name] for name in ("bits", "training", "held-out")}
    columns["complexity term"] = lambda row: row.printed(row.line.gap.message)
    columns |= {name: COLUMNS[name] for name in ("bound", "token frequencies")}
    return views.tables_of(_by_bits(rows), columns)


def _panel(axes: Axes, rows: Rows) -> None:
    # Without a sweep, the rows themselves are the points of one curve.
    curves = grouped(rows, lambda row: row.trial.name if row.trial.point else "")
    for (name, points), marker in zip(curves.items(), cycle("os^Dv"), strict=False):
        lines, bits = [row.line for row in points], [row.bits for row in points]
        for part, colour, values in (
            ("bound", views.BOUND, [line.bound for line in lines]),
            ("training", views.TRAINING, [line.empirical for line in lines]),
            ("complexity term", views.COMPLEXITY, [line.gap.message for line in lines]),
        ):
            label = f"{name}: {part}" if len(curves) > 1 else part
            axes.plot(bits, values, marker=marker, color=colour, gid=label)
    for row in rows:
        if row.best:
            axes.plot(row.bits, row.line.bound, "k*", markersize=14, gid="best")
    axes.set(xscale="log", xlabel="message size (bits)")
    views.finish_curves(axes, rows[0])


def plot(figure: Figure, plan: Plan, rows: Rows) -> None:
    views.plot_panels(figure, _by_bits(rows), _panel)
