"""A conversation as the text of one document."""

import json
from collections.abc import Mapping
from typing import Any

_ROLE_KEYS = ("role", "from")
_CONTENT_KEYS = ("content", "value")


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(turn, Mapping) and any(str(key).lower() in _ROLE_KEYS for key in turn)
        for turn in value
    )


def render(turns: list[Mapping[str, Any]]) -> str:
    """Each turn as `role: content`, with a blank line between turns.

    A turn's other fields, such as tool calls, follow its content as one line of JSON.
    """
    return "\n\n".join(map(_turn, turns))


def _turn(turn: Mapping[str, Any]) -> str:
    fields = {key.lower(): value for key, value in _without_nulls(turn).items() if value != []}
    role = next((fields.pop(key) for key in _ROLE_KEYS if key in fields), "")
    content = next((fields.pop(key) for key in _CONTENT_KEYS if key in fields), "")
    lines = [_part(part) for part in (content if isinstance(content, list) else [content])]
    if fields:
        lines.append(_as_json(fields))
    return f"{role}: " + "\n".join(filter(None, lines))


def _part(part: Any) -> str:
    if isinstance(part, dict) and part.get("type") == "text":
        part = part.get("text", "")
    return part if isinstance(part, str) else _as_json(part)


def _without_nulls(value: Any) -> Any:
    """Parquet gives every turn every key, so a null must read like an absent key."""
    if isinstance(value, Mapping):
        return {str(key): _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)
