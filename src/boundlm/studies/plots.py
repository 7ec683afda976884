"""A study's plots. Each draws the runs of one claim."""

import io
import warnings
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, Literal

import numpy as np
from matplotlib import style
from matplotlib.figure import Figure, SubFigure

from boundlm.report.figures import one_line
from boundlm.studies.results import Rows, grouped
from boundlm.studies.tables import FIGURES, over_seeds, printed

Plot = Callable[[SubFigure, Rows], None]
_BOUND, _GUESS = "#0b62b8", "#5b6675"
_COLOURS = (_BOUND, "#2f9470", "#9bd3bb")
_BASELINES: dict[str, Literal[":", "--"]] = {"random guess": ":", "token frequencies": "--"}
_STYLE = {"axes.spines.top": False, "axes.spines.right": False}


def _values(name: str, rows: Rows) -> np.ndarray:
    return np.array([FIGURES[name](row) for row in rows], float)


def bars(figure: SubFigure, rows: Rows) -> None:
    axes, places = figure.subplots(), np.arange(len(rows))
    # A vacuous bound can be so large that it would flatten the rest: it is cut, and hatched.
    guess = _values("random guess", rows).max()
    edge = np.clip(_values("bound", rows).max(), guess, 2 * guess)
    for index, name in enumerate(("bound", "training", "held-out")):
        values = np.nan_to_num(_values(name, rows))
        look: Any = {"color": _COLOURS[index], "hatch": ["//" * int(x > edge) for x in values]}
        drawn = axes.barh(places + (index - 1) / 4, values.clip(max=edge), 0.25, label=name, **look)
        axes.bar_label(drawn, [printed(name, x) for x in rows], padding=3, fontsize="x-small")
    for name, dashes in _BASELINES.items():
        if np.isfinite(values := _values(name, rows)).any():
            axes.vlines(values, places - 0.5, places + 0.5, _GUESS, dashes, label=name)
    axes.set_yticks(places, [one_line(row.label) for row in rows], parse_math=False)
    axes.set(xlim=(0, 1.12 * edge), ylim=(len(rows) - 0.5, -0.5))
    figure.legend(loc="outside lower center", ncols=5)


def curves(along: str, third: str, figure: SubFigure, rows: Rows) -> None:
    """`along` is `bits` or `documents`. A sweep gives each of the grid's rows its own curves."""
    axes, x = figure.subplots(), attrgetter(along)
    rows = sorted(rows, key=x)
    for runs in grouped(rows, lambda r: (r.trial.point and r.trial.name, r.trial.seed)).values():
        for name, colour in zip(("bound", "training", third), _COLOURS, strict=True):
            axes.plot([*map(x, runs)], _values(name, runs), "o-", color=colour, label=name)
    for row in (row for row in rows if row.best):
        axes.plot(x(row), row.line.bound, "k*", markersize=14, label="best")
    for name, dashes in _BASELINES.items():
        if (value := FIGURES[name](rows[-1])) is not None:
            axes.axhline(value, color=_GUESS, linestyle=dashes, label=name)
    axes.set(xscale="log", xlabel=along, ylim=(0, None))
    once = {line.get_label(): line for line in axes.lines}
    figure.legend(handles=[*once.values()], loc="outside lower center", ncols=3)


def sizes(figure: SubFigure, rows: Rows) -> None:
    reach, found = over_seeds(rows)
    panels = figure.subplots(1, 2), ("best bound", reach), zip(*found.values(), strict=True)
    for axes, label, values in zip(*panels, strict=True):
        means = [np.mean(seeds) if seeds else np.nan for seeds in values]
        axes.plot(means, color=_BOUND, label="mean over seeds")
        places = [place for place, seeds in enumerate(values) for _ in seeds]
        axes.plot(places, np.concatenate(values), "o", color=_GUESS, label="one seed")
        names = [*map(one_line, found)]
        axes.set_xticks(range(len(found)), names, rotation=20, ha="right", parse_math=False)
        axes.set_ylabel(label)
        axes.legend(fontsize="small")


def png(draw: Plot, claims: Mapping[str, Rows]) -> bytes:
    inches = [1.5 + 0.55 * len(rows) if draw is bars else 4.5 for rows in claims.values()]
    # A label in a script that the font lacks is still whole in the tables.
    with style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        figure = Figure((8, min(sum(inches), 100)), layout="constrained")
        parts = figure.subfigures(len(claims), squeeze=False, height_ratios=inches)[:, 0]
        for part, (caption, rows) in zip(parts, claims.items(), strict=True):
            part.suptitle(caption)
            draw(part, rows)
        figure.savefig(content := io.BytesIO(), format="png", dpi=130)
    return content.getvalue()
