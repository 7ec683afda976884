"""Memory and Zipf's table in a message. Each is coded as a few changes to the one below it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd

from boundlm.codec.arithmetic import Coder, RangeDecoder
from boundlm.codec.message import Given, Section
from boundlm.predictors.builder import Builder
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.model import WithMemory, memory_under, plain
from boundlm.predictors.cache.zipf import Zipf, bands_of
from boundlm.predictors.predictor import Predictor
from boundlm.predictors.section import CodedRung
from boundlm.support.errors import InputError

COARSEST_STEP = 64
_LARGEST_NUMBER, _FAR = 1 << 20, 15


def code_changes(
    coder: Coder, new: Sequence[int] | None, old: Sequence[int], name: str = "numbers"
) -> tuple[int, ...]:
    """The places where `new` differs, and by how many steps. A decoder passes None."""
    changes = [(i, x - y) for i, (x, y) in enumerate(zip(new or old, old, strict=True)) if x != y]
    numbers, place, gap, more = list(old), -1, 0, coder.flag(changes)
    if more:
        step = gcd(COARSEST_STEP, *(change for _, change in changes))
        step = COARSEST_STEP >> coder.natural((COARSEST_STEP // step).bit_length() - 1)
    while more:
        wanted, change = changes.pop(0) if changes else (place + 1, 1)
        gap = coder.natural(wanted - place - 1, (name, "gap", gap > _FAR))
        place += 1 + gap
        if not step or place >= len(numbers):
            raise InputError("it changes a number that is not there")
        size = step * (1 + coder.natural(max(0, abs(change) // step - 1), (name, "size")))
        numbers[place] += -size if coder.flag(change < 0) else size
        if abs(numbers[place]) > _LARGEST_NUMBER:
            raise InputError("a number of its memory is too large")
        more = coder.flag(changes, (name, "more"))
    return tuple(numbers)


def code_memory(coder: Coder, memory: Memory | None, below: Memory) -> Memory:
    """Where there is no memory below, pass `Memory.blank`."""
    if not coder.flag(memory != below):
        return below
    linear = code_changes(coder, memory.linear if memory else None, below.linear, "linear")
    gating = code_changes(coder, memory.gating if memory else None, below.gating, "gating")
    return Memory(below.vocabulary, linear + gating)


def code_zipf(coder: Coder, zipf: Zipf | None, below: Zipf) -> Zipf:
    """The offset is 0 or a power of two, and is coded only until a table has one."""
    offset = below.offset or (1 << coder.fixed(zipf.offset.bit_length() if zipf else 0, 4)) >> 1
    flat = (0,) * (1 + int(bands_of(below.vocabulary)[-1]))
    steps = code_changes(coder, (zipf.steps or flat) if zipf else None, below.steps or flat, "Zipf")
    return Zipf(below.vocabulary, offset, steps if any(steps) else ())


@dataclass(frozen=True)
class CodedMemory(CodedRung):
    """Memory on `zipf`, or else on the rung below without its own memory."""

    changes: Memory
    """What is added to the last memory below."""
    zipf: Zipf | None

    def describe(self) -> tuple[str, str]:
        numbers, base = sum(map(bool, self.changes.linear)), "the rung below"
        if self.zipf is not None:
            in_table = bool(self.zipf.offset) + sum(map(bool, self.zipf.steps))
            numbers, base = numbers + in_table, "Zipf's law" if in_table else "equal odds"
        if weights := sum(map(bool, self.changes.gating)):
            return "gate", f"a network of {weights:,} weights that weighs memory against {base}"
        return "memory", f"the document so far, on {base}; {numbers} number{'s' * (numbers != 1)}"

    def build(self, builder: Builder, below: Sequence[Predictor]) -> Predictor:
        base, last = self.zipf or plain(below[-1]), memory_under(below)
        return WithMemory(base, self.changes if last is None else last + self.changes)


def read_section(
    decoder: RangeDecoder, section: Section, given: Given, below: Sequence[CodedRung]
) -> CodedMemory:
    if given.labels or section.bulk:
        raise InputError("memory is out of place")
    tables = [rung.zipf for rung in below if isinstance(rung, CodedMemory) and rung.zipf]
    zipf = None if below else Zipf(given.vocabulary)
    if decoder.flag(None):
        zipf = code_zipf(decoder, None, tables[-1] if tables else Zipf(given.vocabulary))
    changes = code_memory(decoder, None, Memory.blank(given.vocabulary))
    decoder.finish()
    return CodedMemory(changes, zipf)
