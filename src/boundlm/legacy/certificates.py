"""The one dispatch: a certificate of a released format is rechecked by that format's own rules."""

from collections.abc import Callable
from typing import Any

from boundlm.core.certificate.record import Certificate, Claim
from boundlm.legacy.format1.certificate import recheck_format_1
from boundlm.legacy.format2.certificate import recheck_format_2
from boundlm.legacy.format2.comparison import recheck_comparison


def recheck_of(stated: Claim) -> Callable[..., Any]:
    if not isinstance(stated, Certificate):
        return recheck_comparison
    return recheck_format_1 if stated.format == 1 else recheck_format_2
