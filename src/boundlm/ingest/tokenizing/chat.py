"""Conversations: the ways in which they are stored, and one as the text of a document."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from boundlm.ingest.intake import TOO_DEEP, BadRow, Intake
from boundlm.ingest.limits import MAX_DEPTH, MAX_DOCUMENT_CHARACTERS
from boundlm.ingest.rows import json_values

_ROLE_KEYS = ("role", "from")
_CONTENT_KEYS = ("content", "value")
_PART_KEYS = ("text", "value", "content")
OTHER_TEXT_KEYS = frozenset(("text", "parts", "message"))
_SPELLED_OUT = re.compile(r"""\s*(\[\s*)?\{\s*["']""")
_ROLE_KEY = re.compile(r"""["'](role|from)["']\s*:""", re.IGNORECASE)
_STRING_OR_GAP = re.compile(r"""('(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?)|(?<=\})\s++(?=\{)""")
_MAX_LITERAL_CHARACTERS = 2**20


class Turn(NamedTuple):
    role: Any
    content: str
    fields: dict[str, Any]
    """Any others, such as tool calls."""


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and all(_has(turn, _ROLE_KEYS) for turn in value)


def is_turn(value: Any) -> bool:
    return _has(value, _ROLE_KEYS) and _has(value, _CONTENT_KEYS)


def _has(value: Any, keys: tuple[str, ...]) -> bool:
    return isinstance(value, Mapping) and any(str(key).lower() in keys for key in value)


def is_spelled_out(text: str) -> bool:
    """Whether a string looks like a list of turns, as a table without nested cells holds one."""
    start = _SPELLED_OUT.match(text)
    return bool(start and start[1] and _ROLE_KEY.search(text))


def turns_of(value: Any, intake: Intake) -> list[Turn] | None:
    """The turns of a cell, or None if it holds no conversation."""
    is_parsed = isinstance(value, str)
    if is_parsed:
        value = _parsed(value) if is_spelled_out(value) else None
        # A turn that only calls a tool has no content.
        if not (is_conversation(value) and any(map(is_turn, value))):
            return None
        if not intake.mends(2, "read a conversation that is stored as a string as raw JSON"):
            return None
    elif is_turn(value):
        # The `datasets` library can store a list of turns as one list per field.
        is_by_field = all(isinstance(column, list) for column in value.values())
        if is_by_field and len({*map(len, value.values())}) == 1:
            value = [dict(zip(value, x, strict=True)) for x in zip(*value.values(), strict=True)]
        else:
            value = [value]
    elif isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = [_parsed(item) if _SPELLED_OUT.match(item) else None for item in value]
        is_parsed = True
    if not is_conversation(value):
        return None
    return [_turn(as_data(turn, intake, is_parsed), intake) for turn in value]


def render(turns: list[Turn]) -> str:
    """Each turn as `role: content`, with a blank line between turns.

    A turn's other fields follow its content as one line of JSON.
    """
    return "\n\n".join(
        f"{role}: " + "\n".join(filter(None, [content, _as_json(fields) if fields else ""]))
        for role, content, fields in turns
    )


def as_data(value: Any, intake: Intake, is_parsed: bool) -> Any:
    """JSON's types only. A null field is an absent one, since Parquet gives every turn every key.

    But a template writes out the nulls in a tool's arguments, where those are known to be real.
    """
    without = _plain(value, (), False)
    if intake.reading.score == "all" or (intake.fills_nulls and not is_parsed):
        return without
    whole = _plain(value, ("arguments", "parameters"), False)
    return whole if whole != without and intake.mends(3, "dropped null arguments") else without


def _plain(value: Any, exact_keys: tuple[str, ...], is_exact: bool, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise BadRow(TOO_DEEP)
    if isinstance(value, Mapping):
        return {
            str(key): _plain(item, exact_keys, is_exact or key in exact_keys, depth + 1)
            for key, item in value.items()
            if is_exact or item is not None
        }
    if isinstance(value, list | tuple):
        return [_plain(item, exact_keys, is_exact, depth + 1) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)


def _parsed(text: str) -> Any:
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        return None
    try:
        return json_values.parse(text)
    except BadRow:
        pass
    if len(text) > _MAX_LITERAL_CHARACTERS:
        return None
    try:  # pandas writes a list into a CSV file as Python spells it, and an array without commas.
        return ast.literal_eval(_STRING_OR_GAP.sub(lambda found: found[1] or ",", text.strip()))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None


def _turn(turn: Mapping[str, Any], intake: Intake) -> Turn:
    fields = {key.lower(): value for key, value in turn.items() if value != []}
    role = next((fields.pop(key) for key in _ROLE_KEYS if key in fields), "")
    content = next((fields.pop(key) for key in _CONTENT_KEYS if key in fields), "")
    parts = [_part(part, intake) for part in (content if isinstance(content, list) else [content])]
    if not content and intake.reading.score == "all" and (keys := fields.keys() & OTHER_TEXT_KEYS):
        _warn_of_json(f"A turn has {min(keys)!r} and no 'content'", intake)
    return Turn(role, "\n".join(filter(None, parts)), fields)


def _part(part: Any, intake: Intake) -> str:
    if isinstance(part, dict) and part.get("type") == "text":
        rest = {key: value for key, value in part.items() if key != "type" and value}
        key = next((key for key in _PART_KEYS if key in rest), None)
        if rest and key != "text" and not intake.mends(2, "dropped parts that lack the key 'text'"):
            return ""
        part = rest.pop(key) if key else part if rest else ""
        if key and rest:
            intake.note("not read: the other fields of a turn's text parts")
    if isinstance(part, str):
        return part
    _warn_of_json("A part of a turn is not of the type 'text'", intake)
    return _as_json(part)


def _warn_of_json(cause: str, intake: Intake) -> None:
    intake.warn("json-turns", f"{cause}, so it is read as JSON, with its keys and brackets.")


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
