"""JSON Lines, and JSON files that hold a list of rows."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from boundlm.corpus.limits import MAX_JSON_CHARACTERS, MAX_LINE_CHARACTERS
from boundlm.errors import InputError
from boundlm.ingest import chat
from boundlm.ingest.columns import TEXT_NAMES, Row, SpelledFloat, documents_of, folded, listed
from boundlm.ingest.intake import Document, Intake, lines_of

_decode = json.JSONDecoder(parse_float=SpelledFloat, strict=False).decode


def read(paths: Sequence[Path], intake: Intake) -> Iterator[Document]:
    for path in paths:
        is_lines = _holds_lines(path, intake)
        with intake.open_text(path) as file:
            if is_lines:
                yield from documents_of(_lines(file, path), path, "line", intake)
            else:
                yield from documents_of(_list(file, path, intake), path, "row", intake)


def _holds_lines(path: Path, intake: Intake) -> bool:
    """Many corpora name their JSON Lines files .json, so that suffix does not settle it."""
    if ".json" not in path.name.lower() or ".jsonl" in path.name.lower():
        return True
    with intake.open_text(path, is_preview=True) as file:
        lines = iter(lambda: file.readline(MAX_LINE_CHARACTERS), "")
        head = list(islice(filter(str.strip, lines), 2))
    if len(head) < 2:
        return not head
    try:
        _decode(head[0])
    except (ValueError, RecursionError):
        return False
    return True


def _lines(file: TextIO, path: Path) -> Iterator[tuple[int, Row]]:
    for number, line in enumerate(lines_of(file, path), 1):
        # Files that were joined end to end keep their byte-order marks.
        value = None if line.isspace() else _parsed(line.lstrip("\ufeff"), path, number)
        yield number, value if type(value) is dict else _as_row(value, path, f"line {number}")


def _list(file: TextIO, path: Path, intake: Intake) -> Iterator[tuple[int, Row]]:
    content = file.read(MAX_JSON_CHARACTERS + 1)
    if len(content) > MAX_JSON_CHARACTERS:
        raise InputError(
            f"{path} is longer than the limit of {MAX_JSON_CHARACTERS:,} characters for one JSON "
            "value. Save it as JSON Lines, which has no such limit."
        )
    value = _parsed(content, path, None)
    rows = _rows_within(value, path, intake) if isinstance(value, dict) else value
    for number, row in enumerate(rows if isinstance(rows, list) else [rows], 1):
        yield number, row if type(row) is dict else _as_row(row, path, f"row {number}")


def _rows_within(value: dict[str, Any], path: Path, intake: Intake) -> list[Any]:
    """An object is one row, a table by columns, or a wrapper such as {"data": [...]}."""
    wanted = {*map(folded, intake.reading.text or TEXT_NAMES)}
    texts = [cell for key, cell in value.items() if folded(key) in wanted]
    if any(isinstance(cell, str) or chat.is_conversation(cell) for cell in texts):
        return [value]
    lists = {key: cell for key, cell in value.items() if isinstance(cell, list)}
    if texts and all(isinstance(column, dict) for column in value.values()):
        return [{key: column.get(index) for key, column in value.items()} for index in texts[0]]
    if texts and len({len(column) for column in lists.values()}) == 1:
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if len(lists) == 1:
        [(key, rows)] = lists.items()
        intake.note(f"the rows are the list under {key!r}")
        return rows
    raise InputError(
        f"{path} holds an object with the keys {listed(list(value))}, and no one list of rows. "
        "Save the rows as a JSON list or as JSON Lines."
    )


def _parsed(text: str, path: Path, line: int | None) -> Any:
    try:
        return _decode(text)
    except json.JSONDecodeError as error:
        hint = " If the file is one JSON value, name it .json." if line == 1 else ""
        raise InputError(
            f"{path}, line {line or error.lineno}: not valid JSON ({error.msg}: column "
            f"{error.colno}). Repair or remove the line.{hint}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}, line {line or 1}: not usable JSON ({error}).") from None


def _as_row(value: Any, path: Path, place: str) -> Row:
    if value is None or value == []:
        return {}
    if isinstance(value, str) or chat.is_conversation(value):
        return {"text": value}
    raise InputError(
        f'{path}, {place}: expected an object such as {{"text": "..."}}, a string or a '
        "conversation. Repair or remove it."
    )
