"""The one dispatch: a certificate of a released format is rechecked by that format's own rules."""

from collections.abc import Callable
from functools import partial
from typing import Any

from boundlm.core.certificate.comparison import Comparison
from boundlm.core.certificate.record import Claim
from boundlm.core.certificate.verification import recheck
from boundlm.core.comparing.verification import recheck_models
from boundlm.legacy.format1.certificate import recheck_format_1
from boundlm.legacy.format2.certificate import FormatTwoRules, compare_as_stated


def recheck_of(stated: Claim) -> Callable[..., Any]:
    if isinstance(stated, Comparison):
        compare = partial(compare_as_stated, stated)
        return partial(recheck_models, rules=FormatTwoRules(), compare=compare)
    return recheck_format_1 if stated.format == 1 else partial(recheck, rules=FormatTwoRules())
