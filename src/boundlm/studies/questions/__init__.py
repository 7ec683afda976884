"""The studies. A new one is a module here, a line in `STUDIES`, and its two presets."""

from collections.abc import Sequence
from typing import Protocol

from matplotlib.figure import Figure

from boundlm.report.figures import Table
from boundlm.studies.plan import Plan
from boundlm.studies.questions import data, methods, pretraining, scale, size, structure
from boundlm.studies.results import Outcome


class Study(Protocol):
    QUESTION: str

    def tables(self, plan: Plan, rows: Sequence[Outcome]) -> dict[str, Table]:
        """By their captions."""

    def plot(self, figure: Figure, plan: Plan, rows: Sequence[Outcome]) -> None: ...


STUDIES: dict[str, Study] = {
    "methods": methods,
    "size": size,
    "scale": scale,
    "data": data,
    "pretraining": pretraining,
    "structure": structure,
}
