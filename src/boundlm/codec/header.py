"""The headers and the order of the sections. Each header is whole bytes, padded with zeros."""

from boundlm.codec.message import (
    ALPHAS,
    CodedExpert,
    CodedExperts,
    Cursor,
    Given,
    Message,
    Section,
    Written,
)
from boundlm.support.errors import InputError

_VERSION = (0b10, 2)
"""In unary, so that messages of all formats together are prefix-free."""
MAX_EXPERTS, MAX_FEE_BITS, MAX_EXPERT_HALVINGS = 256, 8, 4


def _packed(*fields: tuple[int, int]) -> bytes:
    """From pairs of a value and its width in bits."""
    if not all(0 <= value < 1 << width for value, width in fields):
        raise InputError("a number in a header is out of range")
    digits = "".join(f"{value:0{width}b}" for value, width in fields)
    digits += "0" * (-len(digits) % 8)
    return int(digits, 2).to_bytes(len(digits) // 8)


class _Fields:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self._digits = cursor, ""

    def take(self, width: int) -> int:
        if len(self._digits) < width:
            self._digits += f"{self._cursor.take(1)[0]:08b}"
        value, self._digits = self._digits[:width], self._digits[width:]
        return int(value, 2)


def header_bits(rungs: int, has_experts: bool = False) -> int:
    return -(-(10 + 4 * has_experts + 4 * (rungs + 1)) // 8) * 8


def _write_expert(expert: CodedExpert) -> list[bytes]:
    lower = [(count - 1, 2) for count in expert.halvings[: len(expert.sections) - 1]]
    first, *others = (section.to_bytes() for section in expert.sections)
    return [_packed((len(expert.sections) - 1, 2), *lower) + first, *others]


def write(given: Given, message: Message) -> Written:
    sections, experts = [section.to_bytes() for section in message.sections], message.experts
    if given.labels:
        return Written(_packed(_VERSION), sections)
    fields = [_VERSION, (len(sections) - 1, 4), (ALPHAS.index(message.alpha), 3)]
    fields += [(0, 1)] if experts is None else [(1, 1), (experts.trunk_rungs - 1, 4)]
    header = _packed(*fields, *((count, 4) for count in message.halvings))
    if experts is None:
        return Written(header, sections)
    own = _packed((len(experts.ladders) - 1, 8), (experts.fee_bits - 1, 3))
    ladders = tuple(map(_write_expert, experts.ladders))
    return Written(header, sections, own + experts.router.to_bytes(), ladders)


def _read_expert(cursor: Cursor) -> CodedExpert:
    fields = _Fields(cursor)
    halvings = [1 + fields.take(2) for _ in range(fields.take(2))]
    return CodedExpert(tuple(Section.read(cursor) for _ in [*halvings, 0]), (*halvings, 0))


def _read_experts(cursor: Cursor, trunk_rungs: int) -> CodedExperts:
    fields = _Fields(cursor)
    count, fee_bits, router = 1 + fields.take(8), 1 + fields.take(3), Section.read(cursor)
    ladders = tuple(_read_expert(cursor) for _ in range(count))
    return CodedExperts(trunk_rungs, fee_bits, router, ladders)


def read(given: Given, cursor: Cursor) -> Message:
    """The caller writes the message again and compares, which checks the version and padding."""
    fields = _Fields(cursor)
    fields.take(_VERSION[1])
    if given.labels:
        return Message((Section.read(cursor),))
    rungs, alpha, has_experts = 1 + fields.take(4), ALPHAS[fields.take(3)], fields.take(1)
    trunk_rungs = 1 + fields.take(4) if has_experts else rungs
    halvings = tuple(fields.take(4) for _ in range(rungs + 1))
    if trunk_rungs > rungs:
        raise InputError("its trunk has more rungs than the file")
    sections = [Section.read(cursor) for _ in range(trunk_rungs)]
    experts = _read_experts(cursor, trunk_rungs) if has_experts else None
    sections += [Section.read(cursor) for _ in range(rungs - trunk_rungs)]
    return Message(tuple(sections), halvings, alpha, experts)
