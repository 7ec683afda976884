"""Options are spelled once, as the fields of a record. Here they become keyword arguments."""

import os
import reprlib
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from boundlm.support.errors import InputError
from boundlm.support.records import Record

Result = TypeVar("Result")


class Only:
    """`Annotated[SomeRecord, Only("a", "b")]` offers those fields. The rest keep their defaults."""

    def __init__(self, *names: str) -> None:
        self.names = names


class OptionGroup(NamedTuple):
    record: type[Record]
    fields: dict[str, FieldInfo]

    @classmethod
    def of(cls, annotation: Any) -> "OptionGroup | None":
        is_part = get_origin(annotation) is Annotated
        record, part = get_args(annotation)[:2] if is_part else (annotation, None)
        if not (isinstance(record, type) and issubclass(record, Record)):
            return None
        names = part.names if isinstance(part, Only) else record.model_fields
        return cls(record, {name: record.model_fields[name] for name in names})

    @property
    def parameters(self) -> list[Parameter]:
        return [
            Parameter(name, Parameter.KEYWORD_ONLY, default=x.default, annotation=x.annotation)
            for name, x in self.fields.items()
        ]

    def taken_from(self, keywords: dict[str, Any]) -> Any:
        """The record, from the keywords that are its own. None stands for the default."""
        given = {}
        for name, field in self.fields.items():
            if (value := keywords.pop(name, None)) is not None:
                is_lone = isinstance(value, str | Path) and get_origin(field.annotation) is tuple
                given[name] = (value,) * bool(value) if is_lone else value
        try:
            return self.record.model_validate(given)
        except ValidationError as error:
            raise InputError(_complaint(error)) from None


def _complaint(error: ValidationError) -> str:
    first = error.errors()[0]
    if first["type"] == "value_error":
        return first["msg"].removeprefix("Value error, ").rstrip(".") + "."
    # A field that takes several types has one fault for each.
    faults = [x["msg"] for x in error.errors() if x["loc"][:1] == first["loc"][:1]]
    wanted = ", or ".join(dict.fromkeys(faults)).replace("or Input should be", "or")
    flag = str(first["loc"][0]).replace("_", "-")
    return f"--{flag} cannot be {reprlib.repr(first['input'])}. {wanted}."


def show_parameters(function: Any, parameters: Iterable[Parameter]) -> None:
    """What `help`, notebooks and the command line's parser take for the function's signature."""
    ordered = sorted(parameters, key=lambda parameter: parameter.kind)
    returned = signature(function).return_annotation
    function.__signature__ = Signature(ordered, return_annotation=returned)
    function.__annotations__ = {x.name: x.annotation for x in ordered} | {"return": returned}


def _check_path(parameter: Parameter, value: object) -> None:
    wants_path = parameter.annotation in (str | Path, str | Path | None)
    if wants_path and value is not parameter.default and not isinstance(value, str | os.PathLike):
        raise InputError(
            f"`{parameter.name}` is a path, not a {type(value).__name__}. "
            "A model in memory goes to boundlm.evaluate, or to a folder by save_pretrained."
        )


def public(function: Callable[..., Result]) -> Callable[..., Result]:
    """Spread each record among the keyword-only parameters into one keyword per field.

    Unknown keywords, bad values and objects in place of paths are refused as `InputError`.
    """
    own = signature(function).parameters
    found = {n: OptionGroup.of(x.annotation) for n, x in own.items() if x.kind is x.KEYWORD_ONLY}
    groups = {name: group for name, group in found.items() if group is not None}

    @wraps(function)
    def spread(*arguments: Any, **keywords: Any) -> Result:
        known = signature(spread).parameters
        for name in keywords:
            if name not in known:
                near = get_close_matches(name, known, 1)
                advice = f"Did you mean `{near[0]}`?" if near else f"It takes {', '.join(known)}."
                raise InputError(f"{function.__name__} has no keyword `{name}`. {advice}")
        for name, value in signature(spread).bind(*arguments, **keywords).arguments.items():
            if name in own:
                _check_path(own[name], value)
        records = {name: group.taken_from(keywords) for name, group in groups.items()}
        return function(*arguments, **keywords, **records)

    shown = (groups[name].parameters if name in groups else [own[name]] for name in own)
    show_parameters(spread, (parameter for each in shown for parameter in each))
    return spread
