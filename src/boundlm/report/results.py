"""The summary of either kind of result."""

from typing import TYPE_CHECKING

from boundlm.core.certificate.record import Certificate
from boundlm.report.comparison import comparison_summary
from boundlm.report.explanation import Explanation
from boundlm.report.summary import Summary

if TYPE_CHECKING:
    from boundlm.core.certificate.comparison import Comparison


def summary_of(result: "Certificate | Comparison") -> Summary:
    if isinstance(result, Certificate):
        return Explanation(result).summary
    return comparison_summary(result)
