"""The two kinds of plot that studies share. Each draws the runs of one claim."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from matplotlib.figure import SubFigure

from boundlm.report.figures import at_most, one_line
from boundlm.studies.results import Rows, TrialResult, grouped

Reader = Callable[[TrialResult], float | None]

BOUND, GUESS = "#0b62b8", "#5b6675"
_COLOURS = (BOUND, "#2f9470", "#9bd3bb")
FIGURES: dict[str, Reader] = {
    "training": lambda row: row.line.empirical,
    "held-out": lambda row: row.line.held_out,
    "complexity term": lambda row: row.line.gap.message,
    "bound": lambda row: row.line.bound,
    "token frequencies": lambda row: row.line.token_entropy,
    "majority class": lambda row: row.line.majority_class,
    "random guess": lambda row: row.line.random_guess,
}
_BASELINES: dict[str, Literal[":", "--"]] = {"random guess": ":", "token frequencies": "--"}


def _values(name: str, rows: Rows) -> np.ndarray:
    return np.array([FIGURES[name](row) for row in rows], float)


def printed(name: str, row: TrialResult) -> str:
    if name == "bound":
        return at_most(row.line.bound, row.measure)
    return row.printed(FIGURES[name](row))


def bars(figure: SubFigure, rows: Rows) -> None:
    axes, places = figure.subplots(), np.arange(len(rows))
    # A vacuous bound can be so large that it would flatten the rest: it is cut, and hatched.
    guess = _values("random guess", rows).max()
    edge = np.clip(_values("bound", rows).max(), guess, 2 * guess)
    for index, name in enumerate(("bound", "training", "held-out")):
        values = np.nan_to_num(_values(name, rows))
        hatches, centres = ["//" * int(x > edge) for x in values], places + (index - 1) / 4
        drawn = axes.barh(
            centres, values.clip(max=edge), 1 / 4, color=_COLOURS[index], hatch=hatches
        )
        drawn.set_label(name)
        axes.bar_label(drawn, [printed(name, x) for x in rows], padding=3, fontsize="x-small")
    for name, dashes in _BASELINES.items():
        if np.isfinite(values := _values(name, rows)).any():
            axes.vlines(values, places - 0.5, places + 0.5, GUESS, dashes, label=name)
    axes.set_yticks(places, [one_line(row.label) for row in rows], parse_math=False)
    axes.set(xlim=(0, 1.12 * edge), ylim=(len(rows) - 0.5, -0.5))
    figure.legend(loc="outside lower center", ncols=5)


def curves(label: str, x: Reader, names: tuple[str, ...], figure: SubFigure, rows: Rows) -> None:
    """`rows` ascend in `x`. A sweep gives each of the grid's rows a curve; else they form one."""
    axes = figure.subplots()
    for runs in grouped(rows, lambda r: (r.trial.point and r.trial.name, r.trial.seed)).values():
        for name, colour in zip(names, _COLOURS, strict=False):
            along = np.array([*map(x, runs)])
            axes.plot(along, _values(name, runs), "o-", color=colour, label=name)
    for row in (row for row in rows if row.best):
        axes.plot(x(row) or 0, row.line.bound, "k*", markersize=14, label="best")
    for name, dashes in _BASELINES.items():
        if (value := FIGURES[name](rows[-1])) is not None:
            axes.axhline(value, color=GUESS, linestyle=dashes, label=name)
    axes.set(xscale="log", xlabel=label, ylim=(0, None))
    once = {line.get_label(): line for line in axes.lines}
    figure.legend(handles=[*once.values()], loc="outside lower center", ncols=3)
