"""JSON Lines, and JSON files that hold a list of rows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from boundlm.ingest.intake import BadRow, Intake, Part, lines_of
from boundlm.ingest.limits import MAX_JSON_CHARACTERS
from boundlm.ingest.rows import json_values
from boundlm.ingest.rows.cells import folded, listed, text_sizes
from boundlm.ingest.rows.columns import TEXT_NAMES
from boundlm.ingest.rows.table import Numbered, documents_of
from boundlm.ingest.tokenizing import chat

_PREVIEW_CHARACTERS = 5 * 2**22


def read(paths: Sequence[Path], intake: Intake) -> Iterator[Part]:
    for path in paths:
        is_lines, is_list = _layout(path, intake)
        with intake.open_text(path, "line" if is_lines else "row") as file:
            if is_lines:
                values = _lines(file, intake)
            else:
                values = enumerate(json_values.items(file) if is_list else _within(file, intake), 1)
            yield from documents_of(_rows(values, intake), intake)


def _layout(path: Path, intake: Intake) -> tuple[bool, bool]:
    """Whether a file is JSON Lines, which many corpora name .json; and if not, whether a list."""
    if ".json" not in path.name.lower() or ".jsonl" in path.name.lower():
        return True, False
    with intake.open_text(path) as file:
        lines = iter(lambda: file.readline(_PREVIEW_CHARACTERS), "")
        first, *following = [*islice(filter(str.strip, lines), 2)] or [""]
    if following and first.endswith("\n"):
        with suppress(BadRow):
            json_values.parse(first)
            return True, False
    return not first, first.lstrip().startswith("[")


def _lines(file: TextIO, intake: Intake) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines_of(file), 1):
        try:
            # Files that were joined end to end keep their byte-order marks.
            value = None if line.isspace() else json_values.parse(line.lstrip("\ufeff"))
        except BadRow as error:
            hint = " If the file is one JSON value, name it .json." if number == 1 else ""
            intake.reject(number, f"{error}{hint}")
        else:
            yield number, value


def _within(file: TextIO, intake: Intake) -> Iterable[Any]:
    """An object is one row, a table by columns, or a wrapper such as {"data": [...]}."""
    if len(text := file.read(MAX_JSON_CHARACTERS + 1)) > MAX_JSON_CHARACTERS:
        raise BadRow(
            f"it is longer than the limit of {MAX_JSON_CHARACTERS:,} characters for one JSON "
            "object. Save its rows as a list or as JSON Lines, which have no such limit."
        )
    value = json_values.parse(text)
    if not isinstance(value, dict):
        return [value]
    wanted = {*map(folded, intake.reading.text or TEXT_NAMES)}
    texts = [cell for key, cell in value.items() if folded(key) in wanted]
    if any(isinstance(cell, str) or chat.is_conversation(cell) for cell in texts):
        return [value]
    if texts and all(isinstance(column, dict) for column in value.values()):
        indices = dict.fromkeys(index for column in texts for index in column)
        return ({key: column.get(index) for key, column in value.items()} for index in indices)
    lists = {key: cell for key, cell in value.items() if isinstance(cell, list)}
    intake.unread.update(text_sizes([value], lists))
    if texts and len({len(column) for column in lists.values()}) == 1:
        return (dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True))
    if len(lists) != 1:
        raise BadRow(
            f"it holds an object with the keys {listed(list(value))}, and no one list of rows. "
            "Save the rows as a JSON list or as JSON Lines."
        )
    intake.note("the rows are the one list in the file's object")
    return next(iter(lists.values()))


def _rows(values: Iterable[tuple[int, Any]], intake: Intake) -> Iterator[Numbered]:
    for number, value in values:
        if type(value) is dict:
            yield number, value
        elif value is None or value == []:
            yield number, {}
        elif isinstance(value, str) or chat.is_conversation(value):
            yield number, {"text": value}
        else:
            intake.reject(number, 'expected {"text": "..."}, a string or a conversation.')
