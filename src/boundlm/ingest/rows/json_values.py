"""Parsing JSON within limits, and a list of any length one item at a time."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any, TextIO

from boundlm.ingest.intake import BadRow
from boundlm.ingest.limits import MAX_LINE_CHARACTERS, MAX_VALUES

_BLOCK_CHARACTERS = 2**20
_LONG_ITEM = f"an item does not end within the limit of {MAX_LINE_CHARACTERS:,} characters."
_SPACE: Any = re.compile(r"[ \t\n\r]*")  # It always matches.
_EMPTY_LIST = re.compile(r"\s*\[\s*\]")
_UP_TO_A_VALUE = re.compile(r'(?:[^"\[{,]++|"(?:[^"\\]++|\\.)*+")*+[\[{,]', re.DOTALL)


class SpelledFloat(float):
    """A number from a text file, which keeps its spelling: 1.10 is not the text 1.1."""

    __slots__ = ("spelling",)

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


_DECODER = json.JSONDecoder(parse_float=SpelledFloat, strict=False)


def parse(text: str) -> Any:
    _check_size(text)
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise _bad(error) from None


def items(file: TextIO) -> Iterator[Any]:
    """The items of the list that is the whole of `file`."""
    text, lines_before = file.read(_BLOCK_CHARACTERS), 0
    empty = _EMPTY_LIST.match(text)
    position = empty.end() - 1 if empty else text.find("[")  # Always at a bracket or a comma.
    while text[position] != "]":
        try:
            value, position = _item_after(text, position)
        except (ValueError, RecursionError) as error:
            # The window doubles, so that parsing an item again and again takes linear time.
            unparsed = len(text) - position
            size = min(max(_BLOCK_CHARACTERS, unparsed), MAX_LINE_CHARACTERS - unparsed)
            if not size:
                raise BadRow(f"line {lines_before + 1}: {_LONG_ITEM}") from None
            if not (_may_be_cut(error) and (block := file.read(size))):
                raise _bad(error, lines_before) from None
            lines_before += text.count("\n", 0, position)
            text, position = text[position:] + block, 0
            _check_size(text)
        else:
            yield value
    if any(map(str.strip, chain([text[position + 1 :]], iter(lambda: file.read(2**20), "")))):
        raise _bad(json.JSONDecodeError("More follows the list", text, position), lines_before)


def _item_after(text: str, position: int) -> tuple[Any, int]:
    """A value, and the place of the comma or bracket that shows it to be whole."""
    value, end = _DECODER.raw_decode(text, _SPACE.match(text, position + 1).end())
    end = _SPACE.match(text, end).end()
    if not text.startswith((",", "]"), end):
        raise json.JSONDecodeError("Expecting ',' or ']'", text, end)
    return value, end


def _may_be_cut(error: Exception) -> bool:
    return isinstance(error, json.JSONDecodeError) and (
        error.pos >= len(error.doc) - len("-Infinity") or error.msg.startswith("Unterminated")
    )


def _check_size(text: str) -> None:
    """Count the values without building them: `[],` takes 3 characters and 64 bytes."""
    if len(text) <= MAX_VALUES or sum(map(text.count, "[{,")) <= MAX_VALUES:
        return
    position = 0
    for _ in range(MAX_VALUES + 1):
        if not (step := _UP_TO_A_VALUE.match(text, position)):
            return
        position = step.end()
    raise BadRow(
        f"one JSON value holds more than the limit of {MAX_VALUES:,} others. "
        "Save the rows as JSON Lines, with only the columns that are needed."
    )


def _bad(error: Exception, lines_before: int = 0) -> BadRow:
    if not isinstance(error, json.JSONDecodeError):
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        return BadRow(f"not usable JSON ({cause}).")
    has_lines = lines_before or "\n" in error.doc.removesuffix("\n")
    line = f"line {lines_before + error.lineno}: " if has_lines else ""
    return BadRow(f"{line}not valid JSON ({error.msg}: column {error.colno}). Repair or remove it.")
