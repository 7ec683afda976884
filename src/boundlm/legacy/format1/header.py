"""The header and the order of the sections."""

from boundlm.codec.message import ALPHAS, Cursor, Given, Message, Section, Written
from boundlm.support.errors import InputError


def write(given: Given, message: Message) -> Written:
    if message.experts or given.base_revision or given.tokenizer_revision:
        raise InputError("format 1 holds neither experts nor revisions")
    sections = [section.to_bytes() for section in message.sections]
    if given.labels:
        return Written(b"", sections)
    digits = [len(sections) - 1, ALPHAS.index(message.alpha), *message.halvings]
    digits += [0] * (len(digits) % 2)
    pairs = zip(digits[::2], digits[1::2], strict=True)
    return Written(bytes(16 * high + low for high, low in pairs), sections)


def read(given: Given, cursor: Cursor) -> Message:
    if given.labels:
        return Message((Section.read(cursor),))
    lower_rungs, alpha = divmod(cursor.take(1)[0], 16)
    # Format 1's sharing of delta needs the other eight values of this digit to be invalid.
    if alpha >= len(ALPHAS):
        raise InputError("its alpha is not on the grid")
    packed = cursor.take((lower_rungs + 3) // 2)
    halvings = tuple(digit for byte in packed for digit in divmod(byte, 16))[: lower_rungs + 2]
    sections = tuple(Section.read(cursor) for _ in range(lower_rungs + 1))
    return Message(sections, halvings, ALPHAS[alpha])
