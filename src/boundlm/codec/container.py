"""The `.blm` file as bytes: an uncharged preamble, then the header and one section per rung."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from boundlm.corpus.limits import MAX_LABELS
from boundlm.errors import InputError
from boundlm.models.mixture import REST, mixture_weights
from boundlm.records import Record

MODEL = "model.blm"
MAGIC = b"\x89BLM"
VERSION = 1
ALPHAS = (1e-4, 1e-3, 0.005, 0.01, 0.05, 0.1, 0.25, 0.5)
"""Half of its four bits' values stay unused: the split of delta in docs/theory.md needs that."""
MAX_RUNGS = 16
MAX_VOCABULARY = 1 << 20
MAX_FILE_BYTES = 1 << 32
_CHECKSUM_BYTES = 8
_CHECKED_FROM = len(MAGIC) + 1 + _CHECKSUM_BYTES


class Given(Record):
    """What the file takes as given, and is not charged for."""

    tokenizer: str = "bytes"
    tokenizer_sha256: str = ""
    vocabulary: int = Field(default=257, ge=2, le=MAX_VOCABULARY)
    base: str | None = None
    base_sha256: str | None = None
    labels: tuple[str, ...] = Field(default=(), max_length=MAX_LABELS)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.base is None) != (self.base_sha256 is None):
            raise ValueError("a base goes with its hash")
        if len(self.labels) == 1 or list(self.labels) != sorted(set(self.labels)):
            raise ValueError("a classifier needs two or more different labels, in order")
        return self


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([128 | value & 127]) + _varint(value >> 7)


class _Cursor:
    def __init__(self, data: bytes, place: int) -> None:
        self.data, self.place = data, place

    def take(self, count: int) -> bytes:
        if self.place + count > len(self.data):
            raise InputError("it ends too early")
        self.place += count
        return self.data[self.place - count : self.place]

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

    @property
    def _lengths(self) -> bytes:
        bulk_length = _varint(len(self.bulk)) if self.bulk else b""
        return _varint(2 * len(self.coded) + bool(self.bulk)) + bulk_length

    @property
    def size_bits(self) -> int:
        return 8 * (len(self._lengths) + len(self.coded) + len(self.bulk))

    def to_bytes(self) -> bytes:
        return self._lengths + self.coded + self.bulk

    @classmethod
    def _read(cls, cursor: _Cursor) -> Self:
        coded_length, has_bulk = divmod(cursor.varint(), 2)
        bulk_length = cursor.varint() if has_bulk else 0
        return cls(cursor.take(coded_length), cursor.take(bulk_length))


def header_bits(rungs: int) -> int:
    return 8 * (1 + (rungs + 2) // 2)


@dataclass(frozen=True)
class ModelFile:
    given: Given
    sections: tuple[Section, ...]
    halvings: tuple[int, ...] = ()
    """The mixture's weights, uniform first. A classifier has none, and no header."""
    alpha: float = 0.1

    @property
    def weights(self) -> tuple[float, ...]:
        return mixture_weights(self.halvings)

    def _header(self) -> bytes:
        if self.given.labels:
            return b""
        digits = [len(self.sections) - 1, ALPHAS.index(self.alpha), *self.halvings]
        digits += [0] * (len(digits) % 2)
        return bytes(16 * high + low for high, low in zip(digits[::2], digits[1::2], strict=True))

    @property
    def header_bits(self) -> int:
        return 8 * len(self._header())

    @property
    def rung_bits(self) -> list[int]:
        """The length of the message up to the end of each section."""
        sizes = (section.size_bits for section in self.sections)
        return list(accumulate(sizes, initial=self.header_bits))[1:]

    def to_bytes(self) -> bytes:
        given = self.given.model_dump_json(exclude_defaults=True).encode()
        parts = [_varint(len(given)), given, self._header(), *map(Section.to_bytes, self.sections)]
        body = b"".join(parts)
        return MAGIC + bytes([VERSION]) + hashlib.sha256(body).digest()[:_CHECKSUM_BYTES] + body

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        if not data.startswith(MAGIC):
            raise InputError("it does not start like a boundlm model file")
        cursor = _Cursor(data, len(MAGIC))
        if (version := cursor.take(1)[0]) != VERSION:
            raise InputError(f"it has format {version}, which needs another version of boundlm")
        checksum = hashlib.sha256(memoryview(data)[_CHECKED_FROM:]).digest()[:_CHECKSUM_BYTES]
        if cursor.take(_CHECKSUM_BYTES) != checksum:
            raise InputError("its checksum fails, so it has been cut, extended or altered")
        given = Given.checked(cursor.take(cursor.varint()), "its preamble")
        if given.labels:
            file = cls(given, (Section._read(cursor),))
        else:
            lower_rungs, alpha = divmod(cursor.take(1)[0], 16)
            packed = cursor.take(header_bits(lower_rungs + 1) // 8 - 1)
            halvings = tuple(digit for byte in packed for digit in divmod(byte, 16))
            halvings = halvings[: lower_rungs + 2]
            if alpha >= len(ALPHAS):
                raise InputError("its alpha is not on the grid")
            if halvings.count(REST) != 1 or min(mixture_weights(halvings)) <= 0:
                raise InputError("its mixture weights are not positive with a sum of 1")
            sections = tuple(Section._read(cursor) for _ in range(lower_rungs + 1))
            file = cls(given, sections, halvings, ALPHAS[alpha])
        # The bits charged and the hash are derived from `file`, so it must be all that is here.
        if file.to_bytes() != data:
            raise InputError("it has trailing bytes, or is not written in the one allowed way")
        return file

    @staticmethod
    def locate(model: str | Path) -> Path:
        """A run's folder stands for its model file."""
        return Path(model, MODEL) if Path(model).is_dir() else Path(model)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise InputError(f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes")
            return cls.from_bytes(path.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read the model file {path}: {error.strerror}.") from None
        except InputError as error:
            raise InputError(f"The model file {path} is refused: {error}.") from None
