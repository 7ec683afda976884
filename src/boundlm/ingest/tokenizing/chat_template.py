"""A conversation under a tokenizer's chat template, with only the assistant's turns scored."""

from typing import Any

from boundlm.corpus.limits import MAX_DOCUMENT_CHARACTERS, MAX_TURNS
from boundlm.ingest.intake import BadRow, Intake, Piece
from boundlm.ingest.tokenizing.chat import OTHER_TEXT_KEYS, Turn
from boundlm.ingest.tokenizing.sandbox import ALTERNATIVE, TemplateRefusalError
from boundlm.ingest.tokenizing.special_tokens import SpecialTokens
from boundlm.support.errors import InputError

# Some templates build a token's name from the role, so a role is never free text.
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("function", "observation"), "tool"),
}
_PLAIN_KEYS = ("role", "content", "name", "id", "weight")

Message = dict[str, Any]


class ChatTemplate:
    def __init__(self, intake: Intake) -> None:
        tokenizer = intake.tokenizer
        self._intake, self._specials = intake, SpecialTokens(tokenizer)
        self._name = f"The chat template of {tokenizer.name}"
        self._tried_fields: set[str] = set()
        if not (source := tokenizer.conventions.chat_template):
            raise InputError(
                f"The tokenizer {tokenizer.name} has no chat template, which --score assistant "
                "needs. Name a chat model, or its tokenizer with --tokenizer; or use --prompt."
            )
        self._source = source
        self._token_names = {**tokenizer.conventions.roles, "eos_token": tokenizer.end_name}
        trial = [
            {"role": "user", "content": "Well?"},
            {"role": "assistant", "content": "Quite so."},
        ]
        try:
            after_answer = self._render(trial, None).partition("Quite so.")[2]
        except BadRow as error:
            raise InputError(f"{self._name} does not run: {error} {ALTERNATIVE}") from None
        if not (marker := self._specials.pattern.search(after_answer)):
            raise InputError(
                f"{self._name} closes no answer with a special token, so where one ends could not "
                f"be scored. {ALTERNATIVE}"
            )
        self._marker = marker[0]

    def pieces(self, turns: list[Turn], given_turns: int, tools: Any) -> list[Piece]:
        """Up to the end of the last answer; none if there is no answer after the given turns.

        Each answer's prompt is written before the template has seen that answer.
        """
        if len(turns) > MAX_TURNS:
            raise BadRow(f"the conversation has more than the limit of {MAX_TURNS:,} turns.")
        if sum(len(turn.content) for turn in turns) > MAX_DOCUMENT_CHARACTERS:
            raise BadRow.too_long()
        messages = [self._specials.hidden(_message(turn)) for turn in turns]
        tools = self._specials.hidden(tools)
        pieces: list[Piece] = []
        written, answered = "", 0
        if messages[0]["role"] == "assistant":
            self._intake.note("an assistant's turn that opens a conversation is not scored")
        for index in range(max(given_turns, 1), len(messages)):
            if messages[index]["role"] != "assistant":
                continue
            prompt = self._render(messages[:index], tools, is_prompt=True)
            whole = self._render(messages[: index + 1], tools)
            if not (prompt.startswith(written) and whole.startswith(prompt)):
                raise BadRow(
                    f"{self._name} rewrites earlier turns once turn {index + 1} exists, so the "
                    f"conversation is not one text. {ALTERNATIVE}"
                )
            answer, marker, _ = whole[len(prompt) :].partition(self._marker)
            if not marker:
                raise BadRow(f"{self._name} does not close turn {index + 1} with {self._marker}.")
            content = messages[index]["content"]
            # Whether a tool call or a line of reasoning was written out truly cannot be checked.
            has_more = any(
                value for key, value in messages[index].items() if key not in _PLAIN_KEYS
            )
            if has_more or answer not in (content, content.strip()):
                self._intake.warn(
                    "altered-answers",
                    "The chat template drops, alters or adds to some answers, so what is scored "
                    "is not just the corpus's text.",
                )
            pieces += self._specials.split_rendered(prompt[len(written) :], is_scored=False)
            pieces += self._specials.split_rendered(answer + marker, is_scored=True)
            written, answered = prompt + answer + marker, index + 1
        if pieces:
            self._name_what_is_left_out(messages[:answered], tools, written)
            if answered < len(messages):
                self._intake.note("turns after the assistant's last one are not read")
        return pieces

    def _render(self, messages: list[Message], tools: Any, *, is_prompt: bool = False) -> str:
        variables = {"messages": messages, "tools": tools, "add_generation_prompt": is_prompt}
        try:
            text = self._intake.sandbox.render(
                self._source, {**self._token_names, **variables, "documents": None}
            )
        except TemplateRefusalError as error:
            raise BadRow(f"the chat template refuses it ({error}).") from None
        if len(text) > MAX_DOCUMENT_CHARACTERS:
            raise BadRow.too_long()
        return text

    def _name_what_is_left_out(self, messages: list[Message], tools: Any, written: str) -> None:
        position = 0
        for message in messages:
            if (found := written.find(message["content"].strip(), position)) < 0:
                said = f"The chat template drops or alters some of the {message['role']}'s text."
                self._intake.warn("altered-turns", said)
            position = max(position, found)
        fields = {key for message in messages for key in message} - {"role", "content"}
        for field in sorted((fields | {"tools"} if tools else fields) - self._tried_fields):
            self._tried_fields.add(field)
            without = [{k: v for k, v in message.items() if k != field} for message in messages]
            try:
                if self._render(without, None if field == "tools" else tools).startswith(written):
                    self._intake.note(f"not read, as the chat template omits it: {field[:40]!r}")
            except BadRow:
                pass  # The template needs the field.


def _message(turn: Turn) -> Message:
    if (role := _ROLES.get(str(turn.role).strip().lower())) is None:
        raise BadRow(
            f"a chat template has no role {str(turn.role)[:40]!r}. "
            "Use system, user, assistant or tool."
        )
    if not turn.content and turn.fields.keys() & OTHER_TEXT_KEYS:
        raise BadRow("a turn has its text under another key than 'content'. Rename the key.")
    return {**turn.fields, "role": role, "content": turn.content}
