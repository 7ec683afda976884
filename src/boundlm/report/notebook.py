"""A result as a notebook shows it: in the notebook's own style, with no stylesheet of ours."""

from typing import TYPE_CHECKING

from boundlm.core.certificate.record import Certificate
from boundlm.report.results import summary_of
from boundlm.report.templating import render
from boundlm.report.terminal import drawn

if TYPE_CHECKING:
    from boundlm.core.certificate.comparison import Comparison


def as_table(result: "Certificate | Comparison") -> str:
    summary = summary_of(result)
    pictures = [drawn(picture) for picture in summary.pictures]
    return render("notebook.jinja", summary=summary, pictures=pictures, unchecked=result.unchecked)
