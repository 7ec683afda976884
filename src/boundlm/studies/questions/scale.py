"""`scale`: each row is a model size, and the sweep gives it messages of several lengths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from boundlm.report.figures import Table, at_most
from boundlm.studies import views
from boundlm.studies.plan import Plan
from boundlm.studies.results import Outcome, by_claim, grouped
from boundlm.studies.views import Rows

QUESTION = "Do larger models find simpler solutions?"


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


@dataclass(frozen=True)
class _Size:
    name: str
    runs: Rows

    @property
    def seeds(self) -> list[list[Outcome]]:
        return list(grouped(self.runs, lambda row: row.trial.seed).values())

    @property
    def bounds(self) -> list[float]:
        """The best of each seed."""
        return [min(row.line.bound for row in runs) for runs in self.seeds]

    def needed(self, target: float) -> list[float]:
        """For each seed that reaches the target."""
        curves = [[(row.bits, row.line.empirical) for row in runs] for runs in self.seeds]
        return [bits for curve in curves if (bits := bits_to_reach(curve, target)) is not None]

    def cells(self, target: float) -> list[str]:
        first, needed = self.runs[0], self.needed(target)
        shape, training = first.trial.recipe.network.architecture, first.trial.recipe.training
        weights = tokens = "-"
        if shape is not None and first.certificate.model.base is None:
            vocabulary = first.certificate.corpus.vocabulary
            weights = f"{shape.weights(vocabulary, first.trial.recipe.network.context):,}"
        if training.steps is not None:
            tokens = f"{training.steps * training.batch_tokens:,}"
        reached = f"{min(needed):,.0f} to {max(needed):,.0f}" if needed else "not reached"
        if 0 < len(needed) < len(self.seeds):
            reached += f" ({len(needed)} of {len(self.seeds)} seeds)"
        bounds = [at_most(pick(self.bounds), first.measure) for pick in (min, max)]
        return [self.name, weights, tokens, *bounds, reached]


def _sizes(plan: Plan, rows: Rows) -> tuple[list[_Size], float]:
    """The model sizes, and the training loss that they are to reach."""
    sizes = [_Size(*size) for size in grouped(rows, lambda row: row.trial.name).items()]
    lowest = [min(row.line.empirical for row in runs) for size in sizes for runs in size.seeds]
    return sizes, plan.grid.target_loss or max(lowest)


def tables(plan: Plan, rows: Rows) -> dict[str, Table]:
    summaries = {}
    for caption, group in by_claim(rows).items():
        sizes, target = _sizes(plan, group)
        reach = f"bits to reach {group[0].printed(target)}"
        heading = ["", "weights", "tokens seen", "best bound", "worst seed's best", reach]
        summaries[f"{caption}, by model size"] = [heading, *(size.cells(target) for size in sizes)]
    return summaries | views.tables_of(rows, views.COLUMNS)


def plot(figure: Figure, plan: Plan, rows: Rows) -> None:
    groups = by_claim(rows)
    figure.set_size_inches(9, 4.2 * len(groups))
    parts = figure.subfigures(len(groups), squeeze=False)[:, 0]
    for part, (caption, group) in zip(parts, groups.items(), strict=True):
        sizes, target = _sizes(plan, group)
        reach = f"bits to reach {group[0].printed(target)} in training"
        panels = {
            "best bound": [size.bounds for size in sizes],
            reach: [size.needed(target) for size in sizes],
        }
        for axes, (label, values) in zip(part.subplots(1, 2), panels.items(), strict=True):
            means = [np.mean(seeds) if seeds else np.nan for seeds in values]
            axes.plot(means, color=views.BOUND, gid="mean over seeds")
            places = [place for place, seeds in enumerate(values) for _ in seeds]
            axes.plot(places, np.concatenate(values), "o", color=views.GUESS, gid="one seed")
            names = [views.plain(size.name) for size in sizes]
            axes.set_xticks(range(len(sizes)), names, rotation=20, ha="right")
            axes.set_ylabel(label)
            views.legend(axes)
        part.suptitle(caption)
