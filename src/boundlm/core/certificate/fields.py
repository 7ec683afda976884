"""What `verify` makes of each field of a certificate."""

import json
from collections.abc import Iterator
from enum import Enum
from typing import Annotated, Any, TypeVar

from pydantic import SerializerFunctionWrapHandler, model_serializer

from boundlm.support.records import Record

TOLERANCE = 1e-4


class Role(Enum):
    PROVED = "recomputed, and compared within the tolerance"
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
        """What the tolerance of this field is relative to."""
        return 1.0

    @classmethod
    def role(cls, name: str) -> Role:
        (role,) = (mark for mark in cls.model_fields[name].metadata if isinstance(mark, Role))
        return role


def _shown(value: Any) -> str:
    return json.dumps(value, default=lambda record: record.model_dump())[:200]


def differences(stated: Any, found: Any, place: str = "", room: float = TOLERANCE) -> Iterator[str]:
    """A sentence for each field in which a stated record departs from the recomputed one."""
    if isinstance(stated, Part) and isinstance(found, Part):
        for name, value in found:
            if (role := found.role(name)) is not Role.INFORMATIVE:
                allowed = found.scale(place, name) * room * (role is Role.PROVED)
                inner = f"{place}.{name}".lstrip("."), allowed
                yield from differences(getattr(stated, name), value, *inner)
    elif isinstance(stated, dict) and isinstance(found, dict):
        for key in {**found, **stated}:
            yield from differences(stated.get(key), found.get(key), f"{place}.{key}", room)
    elif isinstance(stated, tuple) and isinstance(found, tuple) and len(stated) == len(found):
        for index, pair in enumerate(zip(stated, found, strict=True)):
            yield from differences(*pair, f"{place}.{index}", room)
    elif stated != found:
        are_figures = isinstance(stated, float) and isinstance(found, float)
        if not are_figures or abs(stated - found) > room:
            yield f"{place} is stated as {_shown(stated)}, but comes out as {_shown(found)}"
