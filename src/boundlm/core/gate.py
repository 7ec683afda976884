"""`--require`: fail unless a proved figure meets a limit, and no warning casts doubt on it."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any, TypeVar

from boundlm.support.errors import VerificationError
from boundlm.support.keywords import OptionGroup, show_parameters
from boundlm.support.records import Record

Result = TypeVar("Result", bound=Record)


class UnmetRequirementError(VerificationError):
    """The work is done and written, and `result` holds it, but it proves too little."""

    result: Any
    forecast: list[str]
    """How many documents would meet each margin. The message ends with it."""


class Gate(Record):
    require: tuple[str, ...] = ()
    """Exit 1 unless this is proved and nothing is warned of, as in 'bits_per_token<=3',
    'error<=20%', 'typical>=-0.05' or 'base=NAME'. Repeat it for several. `verify` then also asks
    for 'delta<=0.05' and 'unit=document', unless told otherwise."""
    allow: tuple[str, ...] = ()
    """The code of a warning that does not fail --require. Repeat it for several."""


def gated(function: Callable[..., Result]) -> Callable[..., Result]:
    """Add the keywords of `Gate`: read before any work, and tested on the returned record.

    Where the caller cannot set `delta`, a stranger chose the question. A figure then counts only
    at the usual confidence and on documents, unless other requirements say otherwise.
    """
    own, group = signature(function).parameters, OptionGroup(Gate, Gate.model_fields)
    usual = () if "delta" in own else ("delta<=0.05", "unit=document")

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Result:
        if keywords.get("require") == "":  # An unset shell variable must not open the gate.
            keywords["require"] = [""]
        gate = group.taken_from(dict(keywords) if "require" in own else keywords)
        if not gate.require:
            return function(*arguments, **keywords)
        from boundlm.core.requirements import Requirement, judge

        asked = [Requirement.parse(text) for text in gate.require]
        result = function(*arguments, **keywords)
        unmet, forecast = judge(result.model_dump(), asked, usual, gate.allow)
        if unmet:
            error = UnmetRequirementError(" ".join([*unmet, *forecast]))
            error.result, error.forecast = result, forecast
            raise error
        return result

    show_parameters(checked, [*own.values(), *(x for x in group.parameters if x.name not in own)])
    return checked
