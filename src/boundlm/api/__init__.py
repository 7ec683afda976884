"""One file for each public function, composed from the layers under it."""

from typing import Any

from boundlm.core.certificate.record import Claim


def _in_notebook(result: Any) -> str:
    from boundlm.report.page import in_notebook

    return in_notebook(result)


# The core cannot import the report, which lies above it.
setattr(Claim, "_repr_html_", _in_notebook)  # noqa: B010
