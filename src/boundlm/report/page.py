"""report.html: one file that needs nothing else."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from boundlm.core.certificate.record import Certificate
from boundlm.report.charts import Bars, Curve
from boundlm.report.results import summary_of
from boundlm.report.templating import render
from boundlm.report.wording import loss_unit

if TYPE_CHECKING:
    from boundlm.core.certificate.comparison import Comparison

SAMPLE_TEMPERATURE = 0.8
_MOST_POINTS = 500
_LARGEST = 1e15


def _points(log: Sequence[Any], stage: str, x: str, y: str) -> list[tuple[float, float]]:
    """The log is an ordinary file that anyone may have edited: what does not fit is skipped."""
    entries = [entry for entry in log if isinstance(entry, dict) and entry.get("stage") == stage]
    pairs: list[Any] = [(entry.get(x), entry.get(y)) for entry in entries]
    usable = [p for p in pairs if all(type(v) in (int, float) and abs(v) < _LARGEST for v in p)]
    return sorted(usable)[:: 1 + len(usable) // _MOST_POINTS]


def _curves(log: Sequence[Any], certificate: Certificate) -> list[Curve]:
    unit = "bits per label" if "error" in certificate.bounds else loss_unit(certificate.model)
    tables = [(bits / 8000, bound) for bits, bound in _points(log, "table", "bits", "bound")]
    network = _points(log, "network", "step", "loss")
    drawn = {
        f"Tables: the estimated bound ({unit}), by the model's size in kB": tables,
        f"Network: the loss on training batches ({unit}), by step": network,
    }
    return [Curve.of(caption, points) for caption, points in drawn.items() if len(points) > 1]


def render_page(
    result: "Certificate | Comparison",
    verify_command: str,
    log: Sequence[Any] = (),
    samples: Sequence[str] = (),
) -> str:
    """`log` is training's, and `samples` are documents that the model wrote."""
    summary = summary_of(result)
    if isinstance(result, Certificate):
        kind, curves = "certificate", _curves(log, result)
        hashes = {"Model": result.model.sha256, "Corpus": result.corpus.sha256}
    else:
        kind, curves = "comparison", []
        hashes = {f"Model {side}": x.sha256 for side, x in zip("AB", result.models, strict=True)}
        hashes["Corpus, in A's tokens,"] = result.corpora[0].sha256
    return render(
        "result.jinja",
        kind=kind,
        summary=summary,
        charts=[Bars.of(picture) for picture in summary.pictures],
        curves=curves,
        samples=samples,
        temperature=SAMPLE_TEMPERATURE,
        hashes=hashes,
        verify_command=verify_command,
    )
