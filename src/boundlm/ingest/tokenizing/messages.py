"""A conversation's turns and tools in the form that chat templates expect."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from boundlm.ingest.intake import BadRow, Intake
from boundlm.ingest.rows import json_values
from boundlm.ingest.tokenizing.chat import OTHER_TEXT_KEYS, Turn, as_data

Message = dict[str, Any]

END_OF_REASONING = re.compile(r"[<\[]/[\w:]*(?:think|thought|reason)\w*[>\]]", re.IGNORECASE)
REASONING_TAG = re.compile(END_OF_REASONING.pattern.replace("/", "/?"), re.IGNORECASE)
_REASONING_KEY = re.compile("think|thought|reasoning")
_MARKUP_CHARACTERS = 64
# Some templates build a token's name from the role, so a role is never free text.
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("function", "observation"), "tool"),
}


def message_of(turn: Turn) -> Message:
    if (role := _ROLES.get(str(turn.role).strip().lower())) is None:
        raise BadRow(
            f"a chat template has no role {str(turn.role)[:40]!r}. "
            "Use system, user, assistant or tool."
        )
    if not turn.content and turn.fields.keys() & OTHER_TEXT_KEYS:
        raise BadRow("a turn has its text under another key than 'content'. Rename the key.")
    return {**turn.fields, "role": role, "content": turn.content}


def tools_of(cell: Any, intake: Intake) -> Any:
    tools = json_values.parse(cell.strip() or "null") if isinstance(cell, str) else cell
    return as_data(tools, intake, isinstance(cell, str)) if tools and type(tools) is list else None


def with_parsed_arguments(value: Any) -> Any:
    """OpenAI's format holds a call's arguments as a JSON string, and templates want the object."""
    if not isinstance(value, dict):
        return list(map(with_parsed_arguments, value)) if isinstance(value, list) else value
    value = {
        key: item if key == "arguments" else with_parsed_arguments(item)
        for key, item in value.items()
    }
    if isinstance(text := value.get("arguments"), str) and text.lstrip().startswith("{"):
        with suppress(BadRow):
            value["arguments"] = json_values.parse(text)
    return value


def is_masked(message: Message) -> bool:
    """As OpenAI's, Axolotl's and ms-swift's formats mark a turn that is not to be learned."""
    said = (str(message.get(key)).lower() for key in ("weight", "train", "training", "loss"))
    return any(value in ("0", "0.0", "false") for value in said)


def reasons(message: Message) -> bool:
    has_field = any(value and _REASONING_KEY.search(key) for key, value in message.items())
    return has_field or bool(END_OF_REASONING.search(message["content"]))


def is_spelled_by(message: Message, answer: str, spaces: tuple[str, str]) -> bool:
    """Whether a template wrote all of an answer, and no padding that would dilute its loss.

    `spaces` are those that it writes before and after every answer.
    """
    content, calls = message["content"], message.get("tool_calls") or message.get("function_call")
    if not (calls or reasons(message)):
        return any(answer in (text, text.join(spaces)) for text in (content, content.strip()))
    thoughts = [value for key, value in message.items() if _REASONING_KEY.search(key)]
    room = len(content) + sum(map(len, _texts(thoughts))) + _MARKUP_CHARACTERS
    room += 2 * len(json.dumps(calls)) + _MARKUP_CHARACTERS if calls else 0
    return len(answer) <= room and all(
        text.strip() in answer
        or any(json.dumps(text, ensure_ascii=x)[1:-1] in answer for x in (False, True))
        for text in _texts([REASONING_TAG.split(content), thoughts, calls])
    )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in ("id", "type", "index")]
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif type(value) in (str, int):
        yield str(value)
