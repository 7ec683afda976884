"""Tables and plots that several studies show."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from boundlm.report.figures import Table, one_line
from boundlm.studies.results import Outcome, by_claim

Rows = Sequence[Outcome]
Column = Callable[[Outcome], str]

BOUND, TRAINING, HELD_OUT, COMPLEXITY, GUESS = "#0b62b8", "#2f9470", "#9bd3bb", "#c2410c", "#5b6675"
COLUMNS: dict[str, Column] = {
    "bits": lambda row: f"{row.bits:,}",
    "training": lambda row: row.printed(row.line.empirical),
    "held-out": lambda row: row.printed(row.line.held_out),
    "bound": lambda row: row.printed_bound,
    "token frequencies": lambda row: row.printed(row.line.token_entropy),
    "majority class": lambda row: row.printed(row.line.majority_class),
    "random guess": lambda row: row.printed(row.line.random_guess),
}


def documents(row: Outcome) -> str:
    return f"{row.certificate.corpus.documents:,}"


def table_of(rows: Rows, columns: Mapping[str, Column]) -> Table:
    """A line per run. A column with nothing to show is left out."""
    shown = {"": lambda row: row.label, **columns, "remarks": lambda row: row.remarks}
    cells = [[name, *map(column, rows)] for name, column in shown.items()]
    filled = [cells[0], *(column for column in cells[1:] if set(column[1:]) - {"", "-"})]
    return [list(line) for line in zip(*filled, strict=True)]


def tables_of(rows: Rows, columns: Mapping[str, Column]) -> dict[str, Table]:
    return {caption: table_of(group, columns) for caption, group in by_claim(rows).items()}


def measure_label(row: Outcome) -> str:
    return "error" if row.measure == "error" else "bits per token"


def plain(label: str) -> str:
    """Matplotlib would read what lies between dollar signs as mathematics."""
    return one_line(label).replace("$", r"\$")


def legend(axes: Axes, columns: int = 1) -> None:
    # Handles are named one by one, or a user's label that starts with "_" would be hidden.
    lines = [line for line in axes.lines if line.get_gid()]
    labels = [plain(line.get_gid() or "") for line in lines]
    axes.legend(lines, labels, ncols=columns, fontsize="small")


def finish_curves(axes: Axes, row: Outcome) -> None:
    """Add the baselines of the row's corpus, and the legend."""
    axes.axhline(row.line.random_guess, color=GUESS, linestyle=":", gid="random guess")
    if row.line.token_entropy is not None:
        axes.axhline(row.line.token_entropy, color=GUESS, linestyle="--", gid="token frequencies")
    axes.set(ylabel=measure_label(row), ylim=(0, 1.2 * axes.get_ylim()[1]))  # Room for the legend.
    legend(axes, columns=3)


def plot_panels(figure: Figure, rows: Rows, draw: Callable[[Axes, Rows], None]) -> None:
    """A panel per claim."""
    groups = by_claim(rows)
    figure.set_size_inches(8, 4.5 * len(groups))
    panels = figure.subplots(len(groups), squeeze=False)[:, 0]
    for axes, (caption, group) in zip(panels, groups.items(), strict=True):
        draw(axes, group)
        axes.set_title(caption)


def _bars(axes: Axes, rows: Rows) -> None:
    places = np.arange(len(rows))
    series = {
        "bound": (BOUND, [row.line.bound for row in rows]),
        "training": (TRAINING, [row.line.empirical for row in rows]),
        "held-out": (HELD_OUT, [row.line.held_out or 0 for row in rows]),
    }
    # A vacuous bound can be so large that it would flatten the rest: it is cut, and hatched.
    edge = 2 * max(row.line.random_guess for row in rows)
    edge = min(edge, max(max(row.line.bound, row.line.random_guess) for row in rows))
    for index, (name, (colour, values)) in enumerate(series.items()):
        lengths = np.minimum(values, edge)
        bars = axes.barh(places + 0.27 * (index - 1), lengths, 0.27, color=colour, label=name)
        for bar, value in zip(bars, values, strict=True):
            bar.set_hatch("//" if value > edge else "")
        printed = [
            row.printed_bound if name == "bound" else COLUMNS[name](row).strip("-") for row in rows
        ]
        axes.bar_label(bars, printed, padding=3, fontsize="x-small")
    guesses = [row.line.random_guess for row in rows]
    axes.vlines(guesses, places - 0.5, places + 0.5, GUESS, "dotted", label="random guess")
    entropies = np.array([row.line.token_entropy for row in rows], float)
    if np.isfinite(entropies).any():
        ends = places - 0.5, places + 0.5
        axes.vlines(entropies, *ends, GUESS, "dashed", label="token frequencies")
    axes.set_yticks(places, [plain(row.label) for row in rows])
    axes.set(xlim=(0, 1.12 * edge), ylim=(len(rows) - 0.5, -0.5), xlabel=measure_label(rows[0]))


def plot_bars(figure: Figure, rows: Rows) -> None:
    """Each run's bound, training and held-out figure; a panel per claim."""
    groups = by_claim(rows)
    heights = [1 + 0.55 * len(group) for group in groups.values()]
    figure.set_size_inches(8, min(sum(heights) + 0.4, 100))
    panels = figure.subplots(len(groups), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (caption, group) in zip(panels, groups.items(), strict=True):
        _bars(axes, group)
        axes.set_title(caption)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
