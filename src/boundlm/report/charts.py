"""The geometry of the page's pictures, in percent, so that their text keeps its size on a phone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from boundlm.report.summary import Bar, Picture

Tick = tuple[float, str]
"""A place in percent, and its label."""

_MOST_INTERVALS = 5


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float

    @classmethod
    def spanning(cls, values: Sequence[float]) -> "Axis":
        """It starts and ends on round numbers."""
        low, high = min(values), max(values)
        least = max(high - low, 1e-3 * max(abs(low), 1)) / _MOST_INTERVALS
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 20) if power * factor >= least)
        first = math.floor(low / step)
        return cls(first * step, max(math.ceil(high / step), first + 1) * step, step)

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def ticks(self, style: str = ",.7g") -> list[Tick]:
        count = round((self.high - self.low) / self.step)
        values = [self.low + index * self.step for index in range(count + 1)]
        return [(self.place(value), format(value, style)) for value in values]


@dataclass(frozen=True)
class Bars:
    caption: str
    placed: list[tuple[Bar, float, float]]
    """Each bar, where it starts, and its length."""
    ticks: list[Tick]
    zero: float

    @classmethod
    def of(cls, picture: Picture) -> "Bars":
        ends = [x for bar in picture.bars for x in (bar.start, bar.end)]
        axis, placed = Axis.spanning([0, float(picture.is_share), *ends]), []
        for bar in picture.bars:
            first, last = sorted(map(axis.place, (bar.start, bar.end)))
            placed.append((bar, first, round(last - first, 2)))
        ticks = axis.ticks(".0%" if picture.is_share else "zg")
        return cls(picture.caption, placed, ticks, axis.place(0))


@dataclass(frozen=True)
class Curve:
    caption: str
    points: list[tuple[float, float]]
    x_ticks: list[Tick]
    y_ticks: list[Tick]

    @classmethod
    def of(cls, caption: str, points: Sequence[tuple[float, float]]) -> "Curve":
        across = Axis.spanning([0, *(x for x, _ in points)])
        up = Axis.spanning([y for _, y in points])
        placed = [(across.place(x), round(100 - up.place(y), 2)) for x, y in points]
        return cls(caption, placed, across.ticks(), [(100 - y, text) for y, text in up.ticks()])
