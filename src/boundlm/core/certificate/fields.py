"""What `verify` makes of each field of a certificate."""

import json
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Annotated, Any, TypeVar

from pydantic import SerializerFunctionWrapHandler, model_serializer

from boundlm.support.records import Record

Explains = Callable[[str, float], bool]
"""Whether precision explains a gap of this size at a place such as `bounds.top1_error.bound`."""


class Role(Enum):
    PROVED = "recomputed, and compared within what the precision explains"
    HASHED = "a hash, or read from what a hash covers, and compared exactly"
    INFORMATIVE = "not compared, and never shown by `verify` as a finding of its own"


_Value = TypeVar("_Value")
Proved = Annotated[_Value, Role.PROVED]
Hashed = Annotated[_Value, Role.HASHED]
Informative = Annotated[_Value, Role.INFORMATIVE]


class Part(Record):
    """Each field has a role. Optional ones that do not apply are left out of the JSON."""

    @model_serializer(mode="wrap")
    def _without_absent(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields = type(self).model_fields
        return {k: v for k, v in write(self).items() if v is not None or fields[k].is_required()}

    def scale(self, place: str, name: str) -> float:
        """What a gap in this field is relative to."""
        return 1.0

    def decided(self) -> dict[str, Any]:
        """The fields that follow from its own figures, and that the last digit could tip."""
        return {}

    @classmethod
    def role(cls, name: str) -> Role:
        (role,) = (mark for mark in cls.model_fields[name].metadata if isinstance(mark, Role))
        return role


def _shown(value: Any) -> str:
    return json.dumps(value, default=lambda record: record.model_dump())[:200]


def differences(
    stated: Any, found: Any, explains: Explains, place: str = "", scale: float = 1
) -> Iterator[str]:
    """A sentence for each field in which a stated record departs from the recomputed one."""
    if isinstance(stated, Part) and isinstance(found, Part):
        for name, value in (dict(found) | stated.decided()).items():
            if (role := found.role(name)) is not Role.INFORMATIVE:
                own = scale * found.scale(place, name) * (role is Role.PROVED)
                inner = f"{place}.{name}".lstrip(".")
                yield from differences(getattr(stated, name), value, explains, inner, own)
    elif isinstance(stated, dict) and isinstance(found, dict):
        for key in found:
            yield from differences(stated.get(key), found[key], explains, f"{place}.{key}", scale)
        if extra := [key for key in stated if key not in found]:
            yield f"{place} has the keys {_shown(extra)}, which it should not"
    elif isinstance(stated, tuple) and isinstance(found, tuple) and len(stated) == len(found):
        for index, (one, other) in enumerate(zip(stated, found, strict=True)):
            yield from differences(one, other, explains, f"{place}.{index}", scale)
    elif stated != found:
        are_figures = isinstance(stated, float) and isinstance(found, float)
        if not (are_figures and scale and explains(place, abs(stated - found) / scale)):
            yield f"{place} is stated as {_shown(stated)}, but comes out as {_shown(found)}"
