"""What each study asks and shows. A new one is a line in `STUDIES`, and its two presets."""

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from matplotlib import style
from matplotlib.figure import Figure, SubFigure

from boundlm.report.figures import Table, at_least, measured, title
from boundlm.report.lines import tightest
from boundlm.studies import scale
from boundlm.studies.plots import FIGURES, bars, curves, printed
from boundlm.studies.results import Rows, TrialResult, grouped

_STYLE = {"axes.spines.top": False, "axes.spines.right": False}
_BASELINES = {
    "token frequencies": "token_entropy",
    "majority class": "majority_class",
    "random guess": "random_guess",
}


def _documents(row: TrialResult) -> int:
    return row.certificate.corpus.documents


def _cells(row: TrialResult) -> dict[str, str]:
    cells = {"documents": f"{_documents(row):,}", "bits": f"{row.bits:,}"}
    cells |= {name: printed(name, row) for name in FIGURES}
    if gain := row.certificate.improvement:
        cells["base model"] = row.printed(gain.base_loss or row.certificate.model.rungs[1].loss)
        cells["improvement"] = at_least(gain.bound) if gain.bound > 0 else "none certified"
    return cells


def _table(cells: Callable[[TrialResult], dict[str, str]], rows: Rows) -> Table:
    """A line per run. A column with nothing to show is left out."""
    lines = [{"": row.label, **cells(row), "remarks": _remarks(row)} for row in rows]
    names = list({name: None for line in lines for name in line if line[name] not in ("", "-")})
    return [names, *([line.get(name, "-") for name in names] for line in lines)]


def _remarks(row: TrialResult) -> str:
    return "best" if row.best else "vacuous" * row.line.vacuous


def _every_bound(rows: Rows) -> Table:
    def cells(row: TrialResult) -> dict[str, str]:
        bounds = {title(name): tightest(name, x) for name, x in row.certificate.bounds.items()}
        return {"bits": f"{row.bits:,}", **bounds}

    table, lines = _table(cells, rows), rows[0].certificate.bounds
    for label, field in _BASELINES.items():
        found = {title(name): measured(getattr(x, field), name) for name, x in lines.items()}
        if set(found.values()) != {"-"}:
            table.append([label, *(found.get(name, "").strip("-") for name in table[0][1:])])
    return table


@dataclass(frozen=True)
class Study:
    question: str
    draw: Callable[[SubFigure, Rows], None] = bars
    order: Callable[[TrialResult], int] = lambda row: 0
    """The default keeps the grid's order."""
    summary: tuple[str, Callable[[Rows], Table]] | None = None
    """A further table, and the end of its caption."""

    def _by_claim(self, rows: Rows) -> dict[str, list[TrialResult]]:
        def caption(row: TrialResult) -> str:
            asked = row.trial.question
            subject = "fresh documents" if asked.unit == "document" else "a fresh next token"
            measure = "Classification error" if row.measure == "error" else "Bits per token"
            return f"{measure} on {subject} ({asked.inequality})"

        return grouped(sorted(rows, key=self.order), caption)

    def tables(self, rows: Rows) -> dict[str, Table]:
        kinds = [self.summary] if self.summary else []
        kinds.append(("", partial(_table, _cells)))
        groups = self._by_claim(rows).items()
        return {caption + end: table(runs) for end, table in kinds for caption, runs in groups}

    def png(self, rows: Rows) -> bytes:
        groups, content = self._by_claim(rows), io.BytesIO()
        inches = [1.5 + 0.55 * len(x) if self.draw is bars else 4.5 for x in groups.values()]
        # A label in a script that the font lacks is still whole in the tables.
        with style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
            figure = Figure((8, min(sum(inches), 100)), layout="constrained")
            parts = figure.subfigures(len(groups), squeeze=False, height_ratios=inches)[:, 0]
            for part, (caption, runs) in zip(parts, groups.items(), strict=True):
                part.suptitle(caption)
                self.draw(part, runs)
            figure.savefig(content, format="png", dpi=130)
        return content.getvalue()


def _along(question: str, label: str, x: Callable[[TrialResult], int], third: str) -> Study:
    return Study(question, partial(curves, label, x, ("bound", "training", third)), x)


STUDIES = {
    "methods": Study("Which compression certifies best?", summary=(": bounds", _every_bound)),
    "size": _along(
        "Where is Occam's optimum?", "message size (bits)", lambda row: row.bits, "complexity term"
    ),
    "scale": Study(
        "Do larger models find simpler solutions?",
        scale.plot,
        summary=(", by model size", scale.table),
    ),
    "data": _along(
        "How does the bound fall with the number of documents?",
        "certified documents",
        _documents,
        "held-out",
    ),
    "pretraining": Study("What is pretraining worth?"),
    "structure": Study("Is it the structure of text that gets certified?"),
}
