"""Change a few integers, coarsely, so that a smooth loss plus the price of their code is least."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from boundlm.corpus.batches import Floats, Ints
from boundlm.predictors.cache.section import COARSEST_STEP, code_changes
from boundlm.training.objective import BitMeter

_BITS_PER_CHANGE = 8
_STEPS = [COARSEST_STEP >> halvings for halvings in range(6)]
_ITERATIONS, _RETRIES, _FEW_CHANGES = 14, 5, 6
_FIRST_DAMPING, _LEAST_DAMPING = 3e-3 / COARSEST_STEP**2, 1e-5 / COARSEST_STEP**2


class Smooth(Protocol):
    def loss(self, numbers: Floats) -> float: ...

    def slopes(self, numbers: Floats) -> tuple[Floats, Floats]:
        """The gradient, and a positive semi-definite stand-in for the Hessian."""


def _swept(matrix: Floats, index: int) -> Floats:
    """Goodnight's reversible sweep: take a variable into a regression, or out of it."""
    pivot = matrix[index, index]
    result = matrix - np.outer(matrix[:, index], matrix[index] / pivot)
    result[index], result[:, index] = matrix[index] / pivot, -matrix[:, index] / pivot
    result[index, index] = 1 / pivot
    return result


def _stepwise(curvature: Floats, pull: Floats, start: Floats, cost: float) -> Floats:
    """About the least of `y'Hy/2 - pull'y`, plus `cost` for each y that is not 0."""
    table, chosen = np.block([[curvature, pull[:, None]], [pull, np.zeros(1)]]), start != 0
    for index in np.flatnonzero(chosen).tolist():
        table = _swept(table, index)
    for _ in range(2 * len(pull)):
        worth = table[:-1, -1] ** 2 / (2 * table.diagonal()[:-1])
        gains = np.where(chosen, cost - worth, worth - cost)
        if gains[index := int(gains.argmax())] <= 0:
            break
        table, chosen[index] = _swept(table, index), not chosen[index]
    return np.where(chosen, table[:-1, -1], 0)


def _descend(problem: Smooth, below: Floats, cost: float) -> tuple[Floats, Floats]:
    """Levenberg and Marquardt's method, choosing anew at each step which numbers change."""
    changes, damping = np.zeros(len(below)), _FIRST_DAMPING
    best = problem.loss(below)
    for _ in range(_ITERATIONS):
        (gradient, curvature), before = problem.slopes(below + changes), best
        for _ in range(_RETRIES):
            damped = curvature + damping * np.eye(len(below))
            trial = _stepwise(damped, damped @ changes - gradient, changes, cost)
            if (value := problem.loss(below + trial) + cost * np.count_nonzero(trial)) <= best:
                changes, best, damping = trial, value, max(damping / 4, _LEAST_DAMPING)
                break
            damping *= 5
        if before - best < max(cost / 8, 1e-4) and not _LEAST_DAMPING < damping < _FIRST_DAMPING:
            break
    return changes, curvature + _LEAST_DAMPING * np.eye(len(below))


def _rounded(changes: Floats, curvature: Floats, step: int) -> Ints:
    """Round the loosest number first, and let the others make up for it."""
    free = np.flatnonzero(changes)
    values, spread = changes[free], np.linalg.inv(curvature[np.ix_(free, free)])
    result, waiting = np.zeros(len(changes), np.int64), np.ones(len(free), bool)
    for _ in free:
        index = int(np.where(waiting, spread.diagonal(), -np.inf).argmax())
        result[free[index]], waiting[index] = step * round(values[index] / step), False
        share = spread[index] / spread[index, index]
        values = values + share * (result[free[index]] - values[index])
        spread = spread - np.outer(share, spread[index])
    return result


def _polished(changes: Ints, step: int, total: Callable[[Ints], float]) -> Ints:
    best, start = total(changes), None
    while start is not changes:
        start = changes
        for index in np.flatnonzero(changes).tolist():
            for value in {changes[index] - step, changes[index] + step, 0}:
                trial = changes.copy()
                trial[index] = value
                if (cost := total(trial)) < best:
                    changes, best = trial, cost
    return changes


def fit_changes(problem: Smooth, below: tuple[int, ...], price: float) -> tuple[int, ...]:
    """`price` is the loss that one bit must save."""
    start = np.array(below, float)
    changes, curvature = _descend(problem, start, price * _BITS_PER_CHANGE)

    def total(trial: Ints) -> float:
        code_changes(meter := BitMeter(), trial.tolist(), [0] * len(trial))
        return problem.loss(start + trial) + price * meter.size_bits

    trials = {step: _rounded(changes, curvature, step) for step in _STEPS}
    step = min(trials, key=lambda step: total(trials[step]))
    best = trials[step]
    # With so few numbers, each moves too far for the quadratic model to hold.
    if np.count_nonzero(best) <= _FEW_CHANGES:
        best = _polished(best, step, total)
    return tuple((below + min(best, 0 * best, key=total)).tolist())
