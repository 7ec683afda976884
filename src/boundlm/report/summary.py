"""A result as its reader meets it. The terminal, the page and the notebook only lay this out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from boundlm.report.figures import Table


class Bar(NamedTuple):
    label: str
    figure: str
    kind: Literal["proved", "measured", "baseline"]
    end: float
    start: float = 0.0


@dataclass(frozen=True)
class Picture:
    caption: str
    bars: Sequence[Bar]
    is_share: bool = False


@dataclass(frozen=True)
class Section:
    """Its parts are shown in this order."""

    heading: str
    text: str = ""
    table: Table | None = None
    points: Sequence[str] = ()


@dataclass(frozen=True)
class Summary:
    claim: str
    findings: Sequence[str]
    warnings: Sequence[str]
    pictures: Sequence[Picture]
    sections: Sequence[Section]
