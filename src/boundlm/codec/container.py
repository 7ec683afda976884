"""The `.blm` file as bytes: an uncharged preamble, then the message."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import ClassVar, Self

from boundlm.codec.message import (
    ALPHAS,
    MAX_RUNGS,
    REST,
    CodedExpert,
    CodedExperts,
    Cursor,
    Given,
    Section,
    mixture_weights,
    packed,
    varint,
)
from boundlm.core.claims.charges import Charges, ExpertCharges
from boundlm.support.errors import InputError

MODEL = "model.blm"
MAGIC = b"\x89BLM"
_CHECKSUM_BYTES = 8
_VERSION_FIELD = (0b10, 2)
"""In unary, so that messages of all formats together are prefix-free."""


def _checksum(body: bytes | memoryview) -> bytes:
    return hashlib.sha256(body).digest()[:_CHECKSUM_BYTES]


def sealed(version: int, body: bytes) -> bytes:
    return MAGIC + bytes([version]) + _checksum(body) + body


def unsealed(data: bytes, version: int) -> Cursor:
    """At the start of the body."""
    if not data.startswith(MAGIC):
        raise InputError("it does not start like a boundlm model file")
    cursor = Cursor(data, len(MAGIC))
    if (found := cursor.take(1)[0]) != version:
        raise InputError(f"it has format {found}, which needs another version of boundlm")
    if cursor.take(_CHECKSUM_BYTES) != _checksum(memoryview(data)[cursor.place :]):
        raise InputError("its checksum fails, so it has been cut, extended or altered")
    return cursor


def _expert_parts(experts: CodedExperts) -> tuple[bytes, list[list[bytes]]]:
    """The router, and each expert's sections. A header goes with the section after it."""
    ladders = []
    for expert in experts.ladders:
        lower = [(count - 1, 2) for count in expert.halvings[: len(expert.sections) - 1]]
        first, *others = (section.to_bytes() for section in expert.sections)
        ladders.append([packed((len(others), 2), *lower) + first, *others])
    header = packed((len(ladders) - 1, 8), (experts.fee_bits - 1, 3))
    return header + experts.router.to_bytes(), ladders


def _read_experts(cursor: Cursor, trunk_rungs: int) -> CodedExperts:
    count, fee_bits, router = 1 + cursor.field(8), 1 + cursor.field(3), Section.read(cursor)
    ladders = []
    for _ in range(count):
        halvings = (*(1 + cursor.field(2) for _ in range(cursor.field(2))), REST)
        ladders.append(CodedExpert(tuple(Section.read(cursor) for _ in halvings), halvings))
    return CodedExperts(trunk_rungs, fee_bits, router, tuple(ladders))


def _ends(parts: list[bytes]) -> list[int]:
    return list(accumulate(8 * len(part) for part in parts))


@dataclass(frozen=True)
class ModelFile:
    given: Given
    sections: tuple[Section, ...]
    halvings: tuple[int, ...] = ()
    """The mixture's weights, uniform first. A classifier has none."""
    alpha: float = 0.1
    experts: CodedExperts | None = None
    version: ClassVar[int] = 2

    @property
    def weights(self) -> tuple[float, ...]:
        return mixture_weights(self.halvings)

    @cached_property
    def header(self) -> bytes:
        if self.given.labels:
            return packed(_VERSION_FIELD)
        fields = [_VERSION_FIELD, (len(self.sections) - 1, 4), (ALPHAS.index(self.alpha), 3)]
        fields += [(1, 1), (self.experts.trunk_rungs - 1, 4)] if self.experts else [(0, 1)]
        return packed(*fields, *((count, 4) for count in self.halvings))

    @classmethod
    def read_message(cls, given: Given, cursor: Cursor) -> Self:
        """`from_bytes` writes it again and compares, which checks the version and padding."""
        cursor.field(_VERSION_FIELD[1])
        if given.labels:
            return cls(given, (Section.read(cursor),))
        rungs, alpha, has_experts = 1 + cursor.field(4), ALPHAS[cursor.field(3)], cursor.field(1)
        trunk_rungs = 1 + cursor.field(4) if has_experts else rungs
        halvings = tuple(cursor.field(4) for _ in range(rungs + 1))
        if trunk_rungs > rungs:
            raise InputError("its trunk has more rungs than the file")
        sections = [Section.read(cursor) for _ in range(trunk_rungs)]
        experts = _read_experts(cursor, trunk_rungs) if has_experts else None
        sections += [Section.read(cursor) for _ in range(rungs - trunk_rungs)]
        return cls(given, tuple(sections), halvings, alpha, experts)

    @cached_property
    def _message_parts(self) -> list[bytes]:
        """The header and each section. The experts come in front of the first rung above them."""
        if not 1 <= len(self.sections) <= MAX_RUNGS:
            raise InputError(f"A model file holds from 1 to {MAX_RUNGS} rungs.")
        parts = [self.header, *(section.to_bytes() for section in self.sections), b""]
        if self.experts is not None:
            (router, ladders), above = _expert_parts(self.experts), self.experts.trunk_rungs + 1
            parts[above] = b"".join([router, *map(b"".join, ladders), parts[above]])
        return parts

    @property
    def rung_bits(self) -> list[int]:
        """The length of the message up to the end of each section."""
        return _ends(self._message_parts)[1:-1]

    @property
    def size_bits(self) -> int:
        return _ends(self._message_parts)[-1]

    @cached_property
    def charges(self) -> Charges:
        """What the claims need to know of this file."""
        experts = None
        if (coded := self.experts) is not None:
            router, ladders = _expert_parts(coded)
            trunk_bits = self.rung_bits[coded.trunk_rungs - 1] + 8 * len(router)
            own_bits = [_ends(ladder) for ladder in ladders]
            parts = [mixture_weights(ladder.halvings) for ladder in coded.ladders]
            experts = ExpertCharges(coded.trunk_rungs, trunk_bits, coded.fee_bits, parts, own_bits)
        return Charges(self.given.vocabulary, self.weights, self.rung_bits, self.alpha, experts)

    def to_bytes(self) -> bytes:
        given = self.given.model_dump_json(exclude_defaults=True).encode()
        return sealed(self.version, b"".join([varint(len(given)), given, *self._message_parts]))

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Of this format alone. `legacy.model_files` reads them all."""
        cursor = unsealed(data, cls.version)
        file = cls.read_message(Given.checked(cursor.take(cursor.varint()), "its preamble"), cursor)
        experts = file.experts.ladders if file.experts else ()
        ladders = [file.halvings, *(expert.halvings for expert in experts)]
        for halvings in [] if file.given.labels else ladders:
            if halvings.count(REST) != 1 or min(mixture_weights(halvings)) <= 0:
                raise InputError("its mixture weights are not positive with a sum of 1")
        # The bits charged and the hash are derived from `file`, so it must be all that is here.
        if file.to_bytes() != data:
            raise InputError("it has trailing bytes, or is not written in the one allowed way")
        return file

    @staticmethod
    def locate(model: str | Path) -> Path:
        """A run's folder stands for its model file."""
        return Path(model, MODEL) if Path(model).is_dir() else Path(model)
