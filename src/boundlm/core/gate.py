"""`--require`: fail unless a proved figure meets a limit."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import wraps
from inspect import signature
from typing import Any, Self, TypeVar

from boundlm.support.errors import InputError, VerificationError
from boundlm.support.keywords import OptionGroup, show_parameters
from boundlm.support.records import Record

Result = TypeVar("Result", bound=Record)

_RANKED = ("top1_error", "top10_error", "top100_error", "exact_match_error")
_RATES = ("error", *_RANKED, *(f"{name}.best" for name in _RANKED))
_SIGNS = {
    **dict.fromkeys(("bits_per_token", "bits_per_byte", "perplexity", *_RATES), ("<=",)),
    "improvement": (">=",),
    "difference": ("<=", ">="),
    "delta": ("<=",),
}
"""Each line, and the side on which it is proved."""
_USUAL_DELTA, _TOKEN_UNIT = "delta<=0.05", "unit=token"
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d\d?)?"
_SYNTAX = rf"([\w.]+)\s*([<>]=)\s*({_NUMBER})\s*(%?)"


class Gate(Record):
    require: tuple[str, ...] = ()
    """Exit 1 unless a proved figure meets this, as in 'bits_per_token<=3', 'error<=20%' or
    'improvement>=0.5'. Repeat it for several. `verify` then also asks for a delta of at most
    0.05 and for documents as units, unless given 'delta<=X' or 'unit=token'."""


class UnmetRequirementError(VerificationError):
    """The work is done and written, and `result` holds it, but it proves too little."""

    result: Any


@dataclass(frozen=True)
class Requirement:
    text: str
    line: str
    sign: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (parts := re.fullmatch(_SYNTAX, text.strip().lower())):
            raise InputError(
                f"--require {text!r} is not of the form 'LINE<=X' or 'LINE>=X'. "
                "In a shell, put it in quotes."
            )
        line, sign, number, percent = parts.groups()
        limit = float(Decimal(number) / (100 if percent else 1))
        if line not in _SIGNS:
            names = ", ".join(name for name in _SIGNS if "." not in name)
            raise InputError(f"--require knows no line {line!r}. Use one of {names}.")
        if sign not in _SIGNS[line]:
            raise InputError(f"--require {text!r}: only '{line}{_SIGNS[line][0]}X' can be proved.")
        if percent and line not in _RATES:
            raise InputError(f"--require {text!r}: {line} is no error rate, so leave out the %.")
        if line in _RATES and not 0 <= limit <= 1:
            raise InputError(f"--require {text!r}: an error rate is from 0 to 1, or 0% to 100%.")
        return cls(text.strip(), line, sign, limit)

    def _figure(self, result: Mapping[str, Any]) -> float | None:
        if self.line == "difference":
            return _at(result, "difference", "lower" if self.sign == ">=" else "upper")
        if self.line == "delta":
            return _at(result, "delta")
        if self.line == "improvement":
            # Only format 1 can state one over a handicapped base.
            if result.get("format") == 1 and _at(result, "improvement", "limits"):
                return None
            return _at(result, "improvement", "bound")
        figure = _at(result, "bounds", *self.line.split("."), "bound")
        if figure is None and self.line == "perplexity":
            bits = _at(result, "bounds", "bits_per_token", "bound")
            return None if bits is None else 2**bits if bits < 1024 else float("inf")
        return figure

    def shortfall(self, result: Mapping[str, Any]) -> str | None:
        """Why the result, as JSON, does not meet this; None if it does."""
        if (figure := self._figure(result)) is None:
            return f"{self.text} is required, but this result proves no {self.line}."
        if figure <= self.limit if self.sign == "<=" else figure >= self.limit:
            return None
        said = f"{self.text} is required, but only {self.line}{self.sign}{figure} is proved."
        best = _at(result, "bounds", self.line, "best", "bound")
        if best is not None and best <= self.limit:
            said += f" A part of the model does meet it: see {self.line}.best."
        return said


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = None if value is None else value.get(key)
    return value


def gated(function: Callable[..., Result]) -> Callable[..., Result]:
    """Add the keyword `require`: read before any work, and tested on the returned record.

    Where the caller cannot set `delta`, a stranger chose the question. A figure then counts only
    at the usual confidence and on documents, unless other requirements say otherwise.
    """
    is_a_strangers = "delta" not in signature(function).parameters
    group = OptionGroup(Gate, Gate.model_fields)

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Result:
        if keywords.get("require") == "":  # An unset shell variable must not open the gate.
            keywords["require"] = [""]
        texts = group.taken_from(keywords).require
        allows_tokens = _TOKEN_UNIT in texts
        requirements = [Requirement.parse(text) for text in texts if text != _TOKEN_UNIT]
        if is_a_strangers and texts and all(each.line != "delta" for each in requirements):
            requirements.append(Requirement.parse(_USUAL_DELTA))
        result = function(*arguments, **keywords)
        figures = result.model_dump() if texts else {}
        unmet = [said for each in requirements if (said := each.shortfall(figures))]
        if (
            texts
            and (is_a_strangers or allows_tokens)
            and (figures.get("unit") == "token") != allows_tokens
        ):
            unmet.append(
                f"The claim's unit is the {figures.get('unit', 'document')}. "
                f"Require '{_TOKEN_UNIT}' for a claim about a next token, and only then."
            )
        if unmet:
            error = UnmetRequirementError(" ".join(unmet))
            error.result = result
            raise error
        return result

    show_parameters(checked, [*signature(function).parameters.values(), *group.parameters])
    return checked
