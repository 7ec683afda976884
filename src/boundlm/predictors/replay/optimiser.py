"""From gradients that differ a little between machines to weights that do not differ at all.

Gradients are rounded to a grid. After that there are only + - * / and square roots, which IEEE
arithmetic fixes, one to a NumPy call so that none is fused.
"""

import math

import numpy as np

from boundlm.corpus.batches import Floats, Ints
from boundlm.predictors.replay.file import CHANGES_BITS, gamma_bits
from boundlm.support.errors import InputError

CLOSE = 2.0**-16
"""A rounding within this of a boundary, in steps of its grid, is a close call."""
_LEVEL_BITS = 5
_FINEST_GRID = 2.0**-30
"""A gradient that should be zero is noise, which a finer grid would show."""
_DECAYS, _EPSILON = (0.9, 0.99), 1e-8


class Rounder:
    """Rounds down, but at a close call of its own it goes the way that `listed` says, at a price.

    Each change is coded by how close the call was, its place among those as close since the last
    change, and whether another follows. So those bits alone decide every rounding on this machine.
    """

    def __init__(self, listed: Ints) -> None:
        self._listed = np.append(np.sort(listed), np.iinfo(np.int64).max)
        self.done, self.changes, self.charged_bits = 0, 0, 0
        self.places = [0] * (1 << _LEVEL_BITS)
        self.close_calls: list[int] = []

    def floor(self, values: Floats) -> Floats:
        floors, boundaries = np.floor(values), np.rint(values)
        distances = np.abs(values - boundaries)
        for index in np.flatnonzero(distances < CLOSE).tolist():
            own = int(floors[index] == boundaries[index])
            entry = self._listed[np.searchsorted(self._listed, 2 * (self.done + index))]
            way = int(entry % 2) if entry // 2 == self.done + index else own
            level = -math.frexp(distances[index] / CLOSE + 2.0**-64)[1]
            self.places[level := min(level, len(self.places) - 1)] += 1
            if way != own:
                floors[index] = boundaries[index] - 1 + way
                self.charged_bits += CHANGES_BITS * (not self.changes) + _LEVEL_BITS + 1
                self.charged_bits += gamma_bits(self.places[level])
                self.changes, self.places = self.changes + 1, [0] * len(self.places)
            self.close_calls.append(2 * (self.done + index) + way)
        self.done += len(values)
        return floors

    def clipped(self, gradient: Floats, sizes: Ints, noise: Floats) -> Floats:
        """Each tensor on a grid of a quarter to a half of its root mean square; norm <= 1."""
        starts = np.cumsum(sizes) - sizes
        squares = np.add.reduceat(gradient * gradient, starts) / sizes
        if not np.isfinite(squares).all():
            raise InputError("Training diverged. Use a recipe with a lower replay.rate.")
        exponents = self.floor(np.log2(np.sqrt(squares) / 2 + 1.5 * _FINEST_GRID))
        grids = np.ldexp(1.0, exponents.astype(np.int64))
        whole = self.floor(gradient / np.repeat(grids, sizes) + noise)
        # Sums of small whole numbers are exact in any order.
        norm = math.sqrt(math.fsum(np.add.reduceat(whole * whole, starts) * grids * grids))
        return whole * np.repeat(grids / max(norm, 1), sizes)


def adam_step(state: Floats, gradient: Floats, step: int, rate: float) -> None:
    """In place. `state` is [3, weights]: they, and their gradient's two running moments."""
    weights, *moments = state
    for moment, decay, new in zip(moments, _DECAYS, (gradient, gradient * gradient), strict=True):
        # A plain mean at first, which needs no correction by a power.
        moment += max(1 - decay, 1 / (step + 1)) * (new - moment)
    weights -= rate * moments[0] / (np.sqrt(moments[1]) + _EPSILON)
