"""The `.blm` file as bytes: an uncharged preamble, then the message."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Self

from boundlm.codec import header as layout_2
from boundlm.codec.message import (
    MAX_RUNGS,
    CodedExperts,
    Cursor,
    Given,
    Message,
    Section,
    Written,
    varint,
)
from boundlm.codec.weights import REST, mixture_weights
from boundlm.core.claims.charges import Charges, ExpertCharges
from boundlm.legacy.format1 import header as layout_1
from boundlm.support.errors import InputError

MODEL = "model.blm"
MAGIC = b"\x89BLM"
VERSION = 2
MAX_FILE_BYTES = 1 << 32
_LAYOUTS = {1: layout_1, 2: layout_2}
_CHECKSUM_BYTES = 8
_CHECKED_FROM = len(MAGIC) + 1 + _CHECKSUM_BYTES


def _ends(parts: list[bytes], start_bits: int) -> list[int]:
    return list(accumulate((8 * len(part) for part in parts), initial=start_bits))[1:]


@dataclass(frozen=True)
class ModelFile:
    given: Given
    sections: tuple[Section, ...]
    halvings: tuple[int, ...] = ()
    """The mixture's weights, uniform first. A classifier has none."""
    alpha: float = 0.1
    experts: CodedExperts | None = None
    version: int = VERSION

    @property
    def weights(self) -> tuple[float, ...]:
        return mixture_weights(self.halvings)

    @cached_property
    def _written(self) -> Written:
        if not 1 <= len(self.sections) <= MAX_RUNGS:
            raise InputError(f"A model file holds from 1 to {MAX_RUNGS} rungs.")
        message = Message(self.sections, self.halvings, self.alpha, self.experts)
        return _LAYOUTS[self.version].write(self.given, message)

    @cached_property
    def _message_parts(self) -> list[bytes]:
        """The header and each section. The experts come in front of the first rung above them."""
        written = self._written
        parts = [written.header, *written.sections, b""]
        if self.experts is not None:
            ladders = b"".join(part for ladder in written.experts for part in ladder)
            above = self.experts.trunk_rungs + 1
            parts[above] = written.router + ladders + parts[above]
        return parts

    @property
    def header_bits(self) -> int:
        return 8 * len(self._written.header)

    @property
    def rung_bits(self) -> list[int]:
        """The length of the message up to the end of each section."""
        return _ends(self._message_parts, 0)[1:-1]

    @property
    def size_bits(self) -> int:
        return _ends(self._message_parts, 0)[-1]

    @cached_property
    def charges(self) -> Charges:
        """What the claims need to know of this file."""
        experts = None
        if (coded := self.experts) is not None:
            trunk_bits = self.rung_bits[coded.trunk_rungs - 1] + 8 * len(self._written.router)
            own_bits = [_ends(ladder, 0) for ladder in self._written.experts]
            parts = [mixture_weights(ladder.halvings) for ladder in coded.ladders]
            experts = ExpertCharges(coded.trunk_rungs, trunk_bits, coded.fee_bits, parts, own_bits)
        # Format 1 does not spell out its version, which takes one bit in unary.
        bits = [end + (self.version == 1) for end in self.rung_bits]
        return Charges(self.given.vocabulary, self.weights, bits, self.alpha, experts)

    def to_bytes(self) -> bytes:
        given = self.given.model_dump_json(exclude_defaults=True).encode()
        body = b"".join([varint(len(given)), given, *self._message_parts])
        checksum = hashlib.sha256(body).digest()[:_CHECKSUM_BYTES]
        return MAGIC + bytes([self.version]) + checksum + body

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        if not data.startswith(MAGIC):
            raise InputError("it does not start like a boundlm model file")
        cursor = Cursor(data, len(MAGIC))
        if (version := cursor.take(1)[0]) not in _LAYOUTS:
            raise InputError(f"it has format {version}, which needs another version of boundlm")
        checksum = hashlib.sha256(memoryview(data)[_CHECKED_FROM:]).digest()[:_CHECKSUM_BYTES]
        if cursor.take(_CHECKSUM_BYTES) != checksum:
            raise InputError("its checksum fails, so it has been cut, extended or altered")
        given = Given.checked(cursor.take(cursor.varint()), "its preamble")
        read = _LAYOUTS[version].read(given, cursor)
        ladders = [] if given.labels else [read, *(read.experts.ladders if read.experts else ())]
        for ladder in ladders:
            if ladder.halvings.count(REST) != 1 or min(mixture_weights(ladder.halvings)) <= 0:
                raise InputError("its mixture weights are not positive with a sum of 1")
        file = cls(given, read.sections, read.halvings, read.alpha, read.experts, version)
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
