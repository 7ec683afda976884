"""report.html: one file that needs nothing else."""

from typing import Any

from boundlm.core.certificate.record import Certificate
from boundlm.report.charts import Bars
from boundlm.report.results import summary_of
from boundlm.report.templating import render

SAMPLE_TEMPERATURE = 0.8


def render_page(result: Any, command: str, *_: Any) -> str:
    """`command` is the name of the one that gave the result, such as "run"."""
    summary = summary_of(result)
    models = [result.model] if isinstance(result, Certificate) else result.models
    return render(
        "result.jinja",
        kind=command if command.isalpha() else "certificate",
        summary=summary,
        charts=[Bars.of(picture) for picture in summary.pictures],
        hashes={f"Model {number}": x.sha256 for number, x in enumerate(models, 1)},
        verify_command="boundlm verify FOLDER CORPUS",
    )
