"""A row's cells: finding one by name, the text that it spells, and how much text it holds."""

import math
import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from boundlm.ingest.intake import TOO_DEEP, BadRow, Intake
from boundlm.ingest.limits import MAX_DEPTH
from boundlm.ingest.rows.json_values import SpelledFloat
from boundlm.ingest.tokenizing import chat

Row = Mapping[str, Any]

ABSENT: Any = object()
_NUMBER = re.compile(r"\s*+[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")
_CHARACTERS_PER_ID = 4
_MAX_FIELDS = 1000


def folded(name: object) -> str:
    return str(name).strip().casefold().replace(" ", "_")


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(str(name)[:40]) for name in names[:20])
    return f"{shown} and {len(names) - 20:,} more" if len(names) > 20 else shown


def is_within(field: str, names: Iterable[str]) -> bool:
    """Whether `field` is one of these columns, or a field within one."""
    return any(f"{folded(field)}.".startswith(f"{folded(name)}.") for name in names)


def is_words(cell: Any) -> bool:
    return isinstance(cell, str) and bool(cell.strip()) and not _NUMBER.fullmatch(cell)


def is_ids(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and type(cell[0]) is int


def cell_at(value: Any, path: str, depth: int = 0) -> Any:
    """A column, or a field within one such as `answers.text`, gathered from lists on the way."""
    if type(value) is dict and type(cell := value.get(path)) is str:
        return cell
    if depth > MAX_DEPTH:
        raise BadRow(TOO_DEEP)
    value = _listed(value)
    if isinstance(value, list):
        found = (cell_at(item, path, depth + 1) for item in value)
        return [cell for cell in found if cell is not ABSENT] or ABSENT
    if not isinstance(value, Mapping):
        return ABSENT
    if path in value:
        return _listed(value[path])
    names, path = {folded(name): name for name in reversed(list(value))}, folded(path)
    if path in names:
        return _listed(value[names[path]])
    for name in names:
        if path.startswith(f"{name}."):
            return cell_at(value[names[name]], path[len(name) + 1 :], depth + 1)
    return ABSENT


def _listed(value: Any) -> Any:
    """Data frames hold lists as arrays."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def spelled(value: Any, intake: Intake, column: str, depth: int = 0) -> str:
    """The text of a cell. A list's items stand on lines of their own."""
    if isinstance(value, SpelledFloat):
        return value.spelling
    if value is None or value is ABSENT or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, bytes):
        try:
            value = value.decode(intake.reading.encoding or "utf-8")
        except UnicodeError:
            raise BadRow("holds bytes in another encoding. Name it with --encoding.") from None
    if (turns := chat.turns_of(value, intake)) is not None:
        if turns:
            intake.note("each conversation is read as 'role: content' turns")
        return chat.render(turns)
    if isinstance(value, str) or not isinstance(value, Iterable):
        return str(value)
    if depth > MAX_DEPTH:
        raise BadRow(TOO_DEEP)
    if isinstance(value, list) and not any(isinstance(item, int | float) for item in value):
        intake.note("the items of a list are joined by line breaks")
        return "\n".join([spelled(item, intake, column, depth + 1) for item in value])
    fields = text_sizes([{column: value}])
    inner = f"one of its fields ({listed(list(fields))}) or " if fields else ""
    raise BadRow(
        f"holds neither text nor a conversation (a list of turns with a role). Choose {inner}"
        "another column with --text."
    )


def text_sizes(rows: Iterable[Row], but: Container[str] = (), into: Any = None) -> Counter[str]:
    """The characters of words outside some columns, under the names that `--text` takes."""
    fields: Counter[str] = Counter() if into is None else into
    for row in rows:
        for name in row:
            if name not in but:
                _count(row[name], name, fields)
    return fields


def _count(value: Any, path: str, fields: Counter[str], depth: int = 0) -> None:
    if isinstance(value, str):
        if is_words(value):
            fields[path] += len(value)
    elif isinstance(value, int | float | None) or depth > MAX_DEPTH:
        return
    elif isinstance(value, bytes):
        if "\ufffd" not in value[:1000].decode(errors="replace")[:-1]:
            fields[path] += len(value)
    elif isinstance(value, Mapping):
        # A turn is named by its conversation, and keys that are data must not fill the memory.
        is_whole = len(fields) > _MAX_FIELDS or chat.is_turn(value)
        for key, item in value.items():
            _count(item, path if is_whole else f"{path}.{key}", fields, depth + 1)
    elif isinstance(value := _listed(value), list) and value:
        if not isinstance(value[0], int | float):
            for item in value:
                _count(item, path, fields, depth + 1)
        elif is_ids(value) and folded(path).endswith(("input_ids", "token_ids", "tokens")):
            fields[path] += _CHARACTERS_PER_ID * len(value)
