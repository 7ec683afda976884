"""A run's report.html: one file that needs nothing else."""

from typing import Any

from boundlm.certificate.comparison import Comparison
from boundlm.certificate.record import Certificate
from boundlm.report.charts import Bars, Curve
from boundlm.report.comparison import sentences
from boundlm.report.explanation import Explanation
from boundlm.report.figures import at_most, measured
from boundlm.report.templating import render

_MOST_POINTS = 500
_LARGEST = 1e15
_GAP_MEANINGS = {
    "message size": "The price of the model's bits. It falls with more data or a shorter message.",
    "subsampling": "The price of scoring only some documents. A larger --samples lowers it.",
    "finite corpus": "What a model of no bits would pay, and the luck of any draws.",
}


def _points(log: list[dict[str, Any]], stage: str, x: str, y: str) -> list[tuple[float, float]]:
    """The log is an ordinary file that anyone may have edited: what does not fit is skipped."""
    entries = [entry for entry in log if isinstance(entry, dict) and entry.get("stage") == stage]
    pairs: list[Any] = [(entry.get(x), entry.get(y)) for entry in entries]
    usable = [p for p in pairs if all(type(v) in (int, float) and abs(v) < _LARGEST for v in p)]
    return sorted(usable)[:: 1 + len(usable) // _MOST_POINTS]


def _curves(log: list[dict[str, Any]], is_classifier: bool) -> list[Curve]:
    unit = "bits per label" if is_classifier else "bits per token"
    tables = [(bits / 8000, bound) for bits, bound in _points(log, "table", "bits", "bound")]
    network = _points(log, "network", "step", "loss")
    drawn = {
        f"Tables: training's estimate of the bound ({unit}), by message size in kB.": tables,
        f"Network: the loss on training batches ({unit}), by step.": network,
    }
    return [Curve.of(caption, points) for caption, points in drawn.items() if len(points) > 1]


def render_page(
    certificate: Certificate, log: list[dict[str, Any]], sample: str | None, verify_command: str
) -> str:
    told = Explanation(certificate)
    line, name = told.line, told.name
    marks = {"random guessing": line.random_guess, **told.yardsticks, "bound": line.bound}
    if line.held_out is not None:
        marks["held-out"] = line.held_out
    marks["training"] = line.empirical
    marks = dict(sorted(marks.items(), key=lambda mark: -mark[1]))
    figures = {label: measured(value, name) for label, value in marks.items()}
    return render(
        "run.jinja",
        told=told,
        bars=Bars.of(marks, ".0%" if name == "error" else "g"),
        figures={**figures, "bound": at_most(line.bound, name)},
        gap=[
            (part, measured(value, name), _GAP_MEANINGS[part])
            for part, value in told.gap_parts.items()
        ],
        curves=_curves(log, is_classifier=name == "error"),
        sample=sample,
        verify_command=verify_command,
    )


def render_comparison(comparison: Comparison, verify_command: str) -> str:
    told = {"sentences": sentences(comparison), "assumptions": comparison.assumptions}
    return render("comparison.jinja", verify_command=verify_command, **told)
