"""The base of every record that is read from or written to a file."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from boundlm.support.errors import InputError


class Record(BaseModel):
    """Immutable; unknown keys and non-finite numbers are refused."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def checked(cls, fields: Any, source: str) -> Self:
        """Build from a mapping or from JSON bytes, blaming `source` for the first bad field."""
        try:
            if isinstance(fields, bytes):
                return cls.model_validate_json(fields)
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            reason = first["msg"].removeprefix("Value error, ")
            raise InputError(": ".join(filter(None, [source, place, reason]))) from None

    def changed(self, **fields: Any) -> Self:
        """A copy with other values, validated again."""
        return self.checked({**dict(self), **fields}, type(self).__name__.lower())
