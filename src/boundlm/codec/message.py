"""The parts of a model file."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator

from boundlm.corpus.reading import MAX_LABELS
from boundlm.support.errors import InputError
from boundlm.support.records import Record

ALPHAS = (1e-4, 1e-3, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5)
MAX_RUNGS = 16
REST = 0
"""Marks the one rung that takes the weight that the others leave."""
_REVISION = r"^[0-9a-f]{40}$"


class Given(Record):
    """What the file takes as given, and is not charged for."""

    tokenizer: str = "bytes"
    tokenizer_sha256: str = ""
    vocabulary: int = Field(default=257, ge=2, le=1 << 20)
    base: str | None = Field(default=None, min_length=1)
    base_sha256: str | None = None
    labels: tuple[str, ...] = Field(default=(), max_length=MAX_LABELS)
    tokenizer_revision: str | None = Field(default=None, pattern=_REVISION)
    base_revision: str | None = Field(default=None, pattern=_REVISION)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.base is None) != (self.base_sha256 is None):
            raise ValueError("a base goes with its hash")
        if self.base_revision and self.base is None:
            raise ValueError("it has the revision of a base, but no base")
        if not self.tokenizer_sha256 and (self.tokenizer != "bytes" or self.tokenizer_revision):
            raise ValueError("a tokenizer other than bytes goes with its hash")
        if len(self.labels) == 1 or list(self.labels) != sorted(set(self.labels)):
            raise ValueError("a classifier needs two or more different labels, in order")
        return self


def mixture_weights(halvings: tuple[int, ...]) -> tuple[float, ...]:
    """Each weight is a power of 1/2, or the rest. All are exact in binary and sum to 1."""
    rest = 1 - sum(2.0**-count for count in halvings if count != REST)
    return tuple(rest if count == REST else 2.0**-count for count in halvings)


def packed(*fields: tuple[int, int]) -> bytes:
    """A header, from pairs of a value and its width in bits. Zeros pad it to whole bytes."""
    if not all(0 <= value < 1 << width for value, width in fields):
        raise InputError("a number in a header is out of range")
    digits = "".join(f"{value:0{width}b}" for value, width in fields)
    digits += "0" * (-len(digits) % 8)
    return int(digits, 2).to_bytes(len(digits) // 8)


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([128 | value & 127]) + varint(value >> 7)


class Cursor:
    def __init__(self, data: bytes, place: int) -> None:
        self.data, self.place, self._digits = data, place, ""

    def take(self, count: int) -> bytes:
        """Whole bytes. They end a header, whose padding is skipped."""
        if self.place + count > len(self.data):
            raise InputError("it ends too early")
        self.place, self._digits = self.place + count, ""
        return self.data[self.place - count : self.place]

    def field(self, width: int) -> int:
        """The next bits of a header: at most eight."""
        digits = self._digits
        if len(digits) < width:
            digits += f"{self.take(1)[0]:08b}"
        self._digits = digits[width:]
        return int(digits[:width], 2)

    def varint(self) -> int:
        value = 0
        for shift in range(0, 42, 7):
            (byte,) = self.take(1)
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise InputError("a length is too long")


@dataclass(frozen=True)
class Section:
    """One rung. Its length comes first, so a decoder never reads past it."""

    coded: bytes
    bulk: bytes = b""
    """The lanes of large tensors."""

    @cached_property
    def size_bits(self) -> int:
        return 8 * len(self.to_bytes())

    def to_bytes(self) -> bytes:
        bulk_length = varint(len(self.bulk)) if self.bulk else b""
        return varint(2 * len(self.coded) + bool(self.bulk)) + bulk_length + self.coded + self.bulk

    @classmethod
    def read(cls, cursor: Cursor) -> Self:
        coded_length, has_bulk = divmod(cursor.varint(), 2)
        bulk_length = cursor.varint() if has_bulk else 0
        return cls(cursor.take(coded_length), cursor.take(bulk_length))


@dataclass(frozen=True)
class CodedExpert:
    sections: tuple[Section, ...]
    halvings: tuple[int, ...]
    """Its rungs' parts of the weight that the trunk leaves. The top rung takes the rest."""


@dataclass(frozen=True)
class CodedExperts:
    trunk_rungs: int
    """How many of the file's sections come before the experts."""
    fee_bits: int
    """Within each expert, the trunk has the weight `2**-fee_bits`."""
    router: Section
    ladders: tuple[CodedExpert, ...]
