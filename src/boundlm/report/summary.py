"""A result as its reader meets it. The terminal and the page only lay this out."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from boundlm.report.figures import Table

Ink = Literal["proved", "measured", "worse", "baseline"]


class Bar(NamedTuple):
    label: str
    figure: str
    kind: Ink
    end: float
    start: float = 0.0


class Picture(NamedTuple):
    caption: str
    bars: Sequence[Bar]

    def place(self, value: float) -> float:
        """From 0 to 1, on a scale that holds zero and every bar."""
        ends = [0.0, *(x for bar in self.bars for x in (bar.start, bar.end))]
        return (value - min(ends)) / (max(ends) - min(ends) or 1)


class Topic(NamedTuple):
    heading: str
    points: Sequence[str] = ()
    table: Table | None = None


class Summary(NamedTuple):
    title: str
    answer: str
    advice: Sequence[str]
    pictures: Sequence[Picture]
    findings: Sequence[str]
    conditions: Sequence[str]
    """Warnings among them are shown beside the answer."""
    details: Sequence[Topic] = ()
