"""The `scale` study: each row is a model size, and the sweep gives it messages of many lengths."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import SubFigure

from boundlm.report.figures import Table, at_most, one_line
from boundlm.studies.plots import BOUND, GUESS
from boundlm.studies.results import Rows, grouped


def bits_to_reach(points: Sequence[tuple[int, float]], target: float) -> float | None:
    """Where the lowest loss so far first meets `target`, interpolated in log bits.

    `points` are (bits, loss). If the shortest message meets it already, that is the answer.
    """
    above = None
    for bits, loss in sorted(points):
        if loss <= target:
            if above is None:
                return bits
            share = (above[1] - target) / (above[1] - loss)
            return math.exp((1 - share) * math.log(above[0]) + share * math.log(bits))
        above = bits, min(loss, above[1]) if above else loss
    return None


def _by_size(rows: Rows) -> tuple[str, dict[str, tuple[list[float], list[float]]]]:
    """For each size, every seed's best bound, and the bits of those seeds that reach the target."""
    seeds = grouped(rows, lambda row: (row.trial.name, row.trial.seed))
    lowest = (min(row.line.empirical for row in runs) for runs in seeds.values())
    target, sizes = (
        rows[0].trial.target_loss or max(lowest),
        dict[str, tuple[list[float], list[float]]](),
    )
    for (name, _), runs in seeds.items():
        bounds, needed = sizes.setdefault(name, ([], []))
        bounds.append(min(row.line.bound for row in runs))
        if bits := bits_to_reach([(row.bits, row.line.empirical) for row in runs], target):
            needed.append(bits)
    return f"bits to reach {rows[0].printed(target)}", sizes


def table(rows: Rows) -> Table:
    reach, sizes = _by_size(rows)
    lines = [["", "weights", "tokens seen", "best bound", "worst seed's best", reach]]
    for name, (bounds, needed) in sizes.items():
        row = next(row for row in rows if row.trial.name == name)
        network, training = row.trial.recipe.network, row.trial.recipe.training
        weights = "-"
        if (shape := network.architecture) and row.certificate.model.base is None:
            weights = f"{shape.weights(row.certificate.corpus.vocabulary, network.context):,}"
        tokens = "-" if training.steps is None else f"{training.steps * training.batch_tokens:,}"
        reached = f"{min(needed):,.0f} to {max(needed):,.0f}" if needed else "not reached"
        reached += f" ({len(needed)} of {len(bounds)} seeds)" * (0 < len(needed) < len(bounds))
        extremes = [at_most(pick(bounds), row.measure) for pick in (min, max)]
        lines.append([name, weights, tokens, *extremes, reached])
    return lines


def plot(figure: SubFigure, rows: Rows) -> None:
    reach, sizes = _by_size(rows)
    panels = figure.subplots(1, 2), ("best bound", reach), zip(*sizes.values(), strict=True)
    for axes, label, values in zip(*panels, strict=True):
        means = [np.mean(seeds) if seeds else np.nan for seeds in values]
        axes.plot(means, color=BOUND, label="mean over seeds")
        places = [place for place, seeds in enumerate(values) for _ in seeds]
        axes.plot(places, np.concatenate(values), "o", color=GUESS, label="one seed")
        names = [*map(one_line, sizes)]
        axes.set_xticks(range(len(sizes)), names, rotation=20, ha="right", parse_math=False)
        axes.set_ylabel(label)
        axes.legend(fontsize="small")
