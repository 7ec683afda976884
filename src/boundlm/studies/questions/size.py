"""`size`: a longer message fits better and costs more."""

from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boundlm.report.figures import Table
from boundlm.studies import views
from boundlm.studies.plan import Plan
from boundlm.studies.results import by_claim, grouped
from boundlm.studies.views import COLUMNS, Rows

QUESTION = "Where is Occam's optimum?"


def _by_bits(rows: Rows) -> Rows:
    return sorted(rows, key=lambda row: row.bits)


def tables(plan: Plan, rows: Rows) -> dict[str, Table]:
    columns = {name: COLUMNS[name] for name in ("bits", "training", "held-out")}
    columns["complexity term"] = lambda row: row.printed(row.line.gap.message)
    return views.tables_of(_by_bits(rows), {**columns, "bound": COLUMNS["bound"]})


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
    axes.axhline(rows[0].line.random_guess, color=views.GUESS, linestyle=":", gid="random guess")
    axes.set(xscale="log", xlabel="message size (bits)", ylabel=views.measure_label(rows[0]))
    axes.set_ylim(0, 1.2 * axes.get_ylim()[1])  # Room for the legend.
    views.legend(axes, columns=3)


def plot(figure: Figure, plan: Plan, rows: Rows) -> None:
    groups = by_claim(_by_bits(rows))
    figure.set_size_inches(8, 4.5 * len(groups))
    panels = figure.subplots(len(groups), squeeze=False)[:, 0]
    for axes, (caption, group) in zip(panels, groups.items(), strict=True):
        _panel(axes, group)
        axes.set_title(caption)
