"""Parsing JSON within limits, and a list of any length one item at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from boundlm.corpus.limits import MAX_LINE_CHARACTERS, MAX_VALUES
from boundlm.ingest.intake import BadRow

_BLOCK_CHARACTERS = 2**20
_LONGEST_WORD = len("-Infinity")
_SPACE = re.compile(r"[ \t\n\r]*")
_UP_TO_A_VALUE = re.compile(r'(?:[^"\[{,]++|"(?:[^"\\]++|\\.)*+")*+[\[{,]', re.DOTALL)


class SpelledFloat(float):
    """A number from a text file, which keeps its spelling: 1.10 is not the text 1.1."""

    __slots__ = ("spelling",)

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


class BadJson(BadRow):
    def __init__(self, reason: str, line: int = 1) -> None:
        super().__init__(reason)
        self.line = line


_DECODER = json.JSONDecoder(parse_float=SpelledFloat, strict=False)


def parse(text: str) -> Any:
    _check_size(text)
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        raise _bad(error) from None


def items(file: TextIO) -> Iterator[Any]:
    """The items of the list that is the whole of `file`."""
    window = _Window(file)
    window.take("[")
    if window.next_character() == "]":
        window.take("]")
    else:
        yield window.value()
        while window.take(",]") == ",":
            yield window.value()
    if window.next_character():
        raise window.unexpected("nothing after the list")


class _Window:
    """The part of a file that has been read and not yet parsed."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._text, self._position, self._lines_before = file, "", 0, 0

    def next_character(self) -> str:
        while True:
            space = _SPACE.match(self._text, self._position)
            self._position = space.end() if space else self._position
            if self._position < len(self._text) or not self._extend():
                return self._text[self._position : self._position + 1]

    def take(self, expected: str) -> str:
        if not (character := self.next_character()) or character not in expected:
            raise self.unexpected(" or ".join(map(repr, expected)))
        self._position += 1
        return character

    def unexpected(self, expected: str) -> BadJson:
        error = json.JSONDecodeError(f"Expecting {expected}", self._text, self._position)
        return _bad(error, self._lines_before)

    def value(self) -> Any:
        self.next_character()
        while True:
            near_end = len(self._text) - _LONGEST_WORD
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except (ValueError, RecursionError) as error:
                is_cut = isinstance(error, json.JSONDecodeError) and (
                    error.pos >= near_end or error.msg.startswith("Unterminated")
                )
                if not (is_cut and self._extend()):
                    raise _bad(error, self._lines_before) from None
            else:
                # A number at the window's end may go on.
                if end < near_end or not self._extend():
                    self._position = end
                    return value

    def _extend(self) -> bool:
        """Double the window, so that parsing an item again and again takes linear time."""
        unparsed = len(self._text) - self._position
        if unparsed >= MAX_LINE_CHARACTERS:
            reason = f"an item is longer than the limit of {MAX_LINE_CHARACTERS:,} characters."
            raise BadJson(f"{reason} Is a quote or a bracket not closed?", self._lines_before + 1)
        size = min(max(_BLOCK_CHARACTERS, unparsed), MAX_LINE_CHARACTERS - unparsed)
        if block := self._file.read(size):
            self._lines_before += self._text.count("\n", 0, self._position)
            self._text, self._position = self._text[self._position :] + block, 0
            _check_size(self._text, self._lines_before + 1)
        return bool(block)


def _check_size(text: str, line: int = 1) -> None:
    """Count the values without building them: `[],` takes 3 characters and 64 bytes."""
    if len(text) <= MAX_VALUES or sum(map(text.count, "[{,")) <= MAX_VALUES:
        return
    position = 0
    for _ in range(MAX_VALUES + 1):
        if not (step := _UP_TO_A_VALUE.match(text, position)):
            return
        position = step.end()
    raise BadJson(
        f"one JSON value holds more than the limit of {MAX_VALUES:,} others. "
        "Save the rows as JSON Lines, with only the columns that are needed.",
        line,
    )


def _bad(error: Exception, lines_before: int = 0) -> BadJson:
    if isinstance(error, json.JSONDecodeError):
        reason = f"not valid JSON ({error.msg}: column {error.colno}). Repair or remove the line."
        return BadJson(reason, lines_before + error.lineno)
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
    return BadJson(f"not usable JSON ({cause}).", lines_before + 1)
