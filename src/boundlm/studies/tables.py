"""A study's tables. Each shows the runs of one claim."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from boundlm.report.figures import Table, at_least, at_most, measured, title
from boundlm.report.lines import tightest
from boundlm.studies.results import Rows, TrialResult, grouped

Reader = Callable[[TrialResult], float | None]
FIGURES: dict[str, Reader] = {
    "training": lambda row: row.line.empirical,
    "held-out": lambda row: row.line.held_out,
    "complexity term": lambda row: row.line.gap.message,
    "bound": lambda row: row.line.bound,
    "token frequencies": lambda row: row.line.token_entropy,
    "majority class": lambda row: row.line.majority_class,
    "random guess": lambda row: row.line.random_guess,
}


def printed(name: str, row: TrialResult) -> str:
    if name == "bound":
        return at_most(row.line.bound, row.measure)
    return measured(FIGURES[name](row), row.measure)


def _cells(row: TrialResult) -> dict[str, str]:
    certificate = row.certificate
    cells = {"": row.label, "documents": f"{row.documents:,}", "bits": f"{row.bits:,}"}
    cells |= {name: printed(name, row) for name in FIGURES}
    if gain := certificate.improvement:
        cells["base model"] = measured(gain.base_loss or certificate.model.rungs[1].loss)
        cells["improvement"] = at_least(gain.bound) if gain.bound > 0 else "none certified"
    return cells | {"remarks": "best" if row.best else "vacuous" * row.line.vacuous}


def _table(lines: list[dict[str, str]]) -> Table:
    """A column with nothing to show is left out."""
    names = list({name: None for line in lines for name in line if line[name] not in ("", "-")})
    return [names, *([line.get(name, "-") for name in names] for line in lines)]


def every_run(rows: Rows) -> Table:
    return _table([_cells(row) for row in rows])


def every_line(rows: Rows) -> Table:
    lines = []
    for row in rows:
        bounds = row.certificate.bounds.items()
        lines.append({"": row.label} | {title(name): tightest(name, x) for name, x in bounds})
    guesses = {title(name): measured(line.random_guess, name) for name, line in bounds}
    return _table([*lines, {"": "random guess", **guesses}])


def bits_to_reach(points: Sequence[tuple[int, float]], target: float) -> float | None:
    """Where the lowest loss so far first meets `target`, interpolated in log bits.

    `points` are (bits, loss). If the shortest message meets it already, that is the answer.
    """
    bits, losses = np.transpose(sorted(points))
    lowest = np.minimum.accumulate(losses)
    end = 1 + np.count_nonzero(lowest > target)
    log_bits = np.interp(-target, -lowest[:end], np.log(bits[:end]))
    return math.exp(log_bits) if lowest[-1] <= target else None


def over_seeds(rows: Rows) -> tuple[str, dict[str, tuple[list[float], list[float]]]]:
    """For each size, every seed's best bound, and the bits of those seeds that reach the target.

    A size is a row of the grid, to which the sweep gives messages of many lengths.
    """
    seeds = grouped(rows, lambda row: (row.trial.name, row.trial.seed))
    lowest = (min(row.line.empirical for row in runs) for runs in seeds.values())
    target = rows[0].trial.target_loss or max(lowest)
    sizes: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for (name, _), runs in seeds.items():
        bounds, needed = sizes[name]
        bounds.append(min(row.line.bound for row in runs))
        if bits := bits_to_reach([(row.bits, row.line.empirical) for row in runs], target):
            needed.append(bits)
    return f"bits to reach {measured(target, rows[0].measure)}", sizes


def by_size(rows: Rows) -> Table:
    reach, sizes = over_seeds(rows)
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
