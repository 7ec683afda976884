"""A conversation under a tokenizer's chat template, with only the assistant's turns scored."""

from contextlib import suppress
from typing import Any

from jinja2 import TemplateError

from boundlm.ingest.intake import TOO_LONG, BadRow, Intake, Piece
from boundlm.ingest.limits import MAX_DOCUMENT_CHARACTERS, MAX_TURNS
from boundlm.ingest.tokenizing import messages as forms
from boundlm.ingest.tokenizing.chat import Turn
from boundlm.ingest.tokenizing.messages import Message
from boundlm.ingest.tokenizing.sandbox import ALTERNATIVE
from boundlm.ingest.tokenizing.special_tokens import AFRESH, SpecialTokens
from boundlm.support.errors import InputError
from boundlm.support.progress import remark

_QUESTION = {"role": "user", "content": "Well?"}
_ANSWER = {"role": "assistant", "content": "Quite so."}


class ChatTemplate:
    def __init__(self, intake: Intake) -> None:
        tokenizer, (self._sources, roles, _) = intake.tokenizer, intake.conventions
        self._intake, self._specials = intake, SpecialTokens(tokenizer)
        self._name = f"The chat template of {tokenizer.name}"
        self._tried_fields = {"role", "content", "weight"}
        if "default" not in self._sources:
            raise InputError(
                f"The tokenizer {tokenizer.name} has no chat template, which --score assistant "
                "needs. Name a chat model, or its tokenizer with --tokenizer; or use --prompt."
            )
        self._constants = {**roles, "eos_token": tokenizer.end_name, "documents": None}
        try:
            prompt = self._render([_QUESTION], None, is_prompt=True)
            before, _, after = self._render([_QUESTION, _ANSWER], None).partition("Quite so.")
        except BadRow as error:
            raise InputError(f"{self._name} does not run: {error} {ALTERNATIVE}") from None
        if not (marker := self._specials.pattern.search(after)):
            raise InputError(
                f"{self._name} closes no answer with a special token, so where one ends could not "
                f"be scored. {ALTERNATIVE}"
            )
        self._marker = marker[0]
        self._spaces = " " * before.endswith(" "), " " * after.startswith(" ")  # As Llama 2's.
        added = before[len(prompt) :] if before.startswith(prompt) else ""
        self._empty_reasoning = added if forms.END_OF_REASONING.search(added) else ""

    def pieces(self, turns: list[Turn], given_turns: int, tools: Any) -> list[Piece]:
        """Up to the end of the last answer; none if there is no answer after the given turns."""
        if len(turns) > MAX_TURNS:
            raise BadRow(f"the conversation has more than the limit of {MAX_TURNS:,} turns.")
        if sum(len(turn.content) for turn in turns) > MAX_DOCUMENT_CHARACTERS:
            raise BadRow(TOO_LONG)
        intake, hidden = self._intake, self._specials.hidden
        messages = [forms.message_of(turn) for turn in turns]
        tools, parsed = hidden(forms.tools_of(tools, intake)), forms.with_parsed_arguments(messages)
        if tools and intake.format < 3 and "tool_use" in intake.tokenizer.conventions.templates:
            intake.mends(3, "did not choose the template for tools")
        if parsed != messages and intake.mends(3, "wrote arguments in a JSON string as a string"):
            with suppress(BadRow):  # Some templates can write nothing but strings.
                return self._pieces(hidden(parsed), given_turns, tools)
        return self._pieces(hidden(messages), given_turns, tools)

    def _pieces(self, messages: list[Message], given_turns: int, tools: Any) -> list[Piece]:
        intake, split = self._intake, self._specials.split_rendered
        pieces, written, answered, characters = [AFRESH], "", 0, 0
        if messages[0]["role"] == "assistant":
            intake.note("an assistant's turn that opens a conversation is not scored")
        for index in range(max(given_turns, 1), len(messages)):
            if (message := messages[index])["role"] != "assistant":
                continue
            if forms.is_masked(message) and intake.mends(3, "scored turns of weight 0"):
                intake.note("an assistant's turn of weight 0 is not scored")
                continue
            prompt, answer = self._exchange(messages[:index], message, tools)
            if not prompt.startswith(written):
                self._allow_rewriting()
                pieces, written = [*pieces, AFRESH], ""
            characters += len(prompt + answer) - len(written)
            if characters > MAX_DOCUMENT_CHARACTERS:
                raise BadRow(TOO_LONG)
            if not forms.is_spelled_by(message, answer, self._spaces):
                intake.warn(
                    "altered-answers",
                    "The chat template drops, alters or adds to some answers, so what is scored "
                    "is not just the corpus's text.",
                )
            pieces += split(prompt[len(written) :], is_scored=False)
            pieces += split(answer + self._marker, is_scored=True)
            written, answered = prompt + answer + self._marker, index + 1
        if not answered:
            return []
        self._name_what_is_left_out(messages[:answered], tools, written)
        if answered < len(messages):
            intake.note("turns after the last answer are not read")
        return pieces

    def _exchange(self, earlier: list[Message], message: Message, tools: Any) -> tuple[str, str]:
        """The prompt, which is written before the template has seen the answer, and the answer."""
        prompt = start = self._render(earlier, tools, is_prompt=True)
        if not (whole := self._render([*earlier, message], tools)).startswith(prompt):
            self._allow_rewriting()
            start = self._render([*earlier, _ANSWER], tools).rpartition(_ANSWER["content"])[0]
            start = start if prompt.endswith(" ") else start.removesuffix(" ")
        answer, marker, _ = whole.removeprefix(start).partition(self._marker)
        if not (marker and start and whole.startswith(start)):
            raise BadRow(
                f"{self._name} does not write turn {len(earlier) + 1} between the turns before it "
                f"and {self._marker}. {ALTERNATIVE}"
            )
        if forms.reasons(message):
            # Some templates open the reasoning in the prompt, and never write any back.
            tag = forms.REASONING_TAG.match(text := message["content"])
            if tag and start != prompt and prompt.rstrip().endswith(tag[0]):
                answer = text[tag.end() :].removeprefix(prompt.rpartition(tag[0])[2])
        elif self._empty_reasoning and self._intake.mends(3, "scored empty reasoning blocks"):
            # The data says whether to reason, as a request does. A template could leak the answer.
            self._intake.note("an answer without reasoning is scored after an empty block of it")
            return prompt + self._empty_reasoning, answer.removeprefix(self._empty_reasoning)
        return prompt, answer

    def _allow_rewriting(self) -> None:
        if not self._intake.mends(3, "refused conversations whose template rewrites earlier turns"):
            raise BadRow(f"{self._name} rewrites earlier turns.")

    def _render(self, messages: list[Message], tools: Any, *, is_prompt: bool = False) -> str:
        source = self._sources.get("tool_use" if tools else "default", self._sources["default"])
        variables = {"messages": messages, "tools": tools, "add_generation_prompt": is_prompt}
        try:
            text = self._intake.sandbox.render(source, self._constants | variables)
        except TemplateError as error:
            raise BadRow(f"the chat template refuses it ({error}).") from None
        if len(text) > MAX_DOCUMENT_CHARACTERS:
            raise BadRow(TOO_LONG)
        return text

    def _name_what_is_left_out(self, messages: list[Message], tools: Any, written: str) -> None:
        position = 0
        for role, text in ((x["role"], x["content"]) for x in messages if x["role"] != "assistant"):
            if (found := written.find(text.strip(), position)) < 0:
                self._intake.note(f"the chat template drops or alters some of the {role}'s text")
            position = max(position, found)
        fields = {key for message in messages for key in message} | ({"tools"} if tools else set())
        for field in sorted(fields - self._tried_fields):
            self._tried_fields.add(field)
            without = [{k: v for k, v in message.items() if k != field} for message in messages]
            with suppress(BadRow):  # The template needs the field.
                if self._render(without, None if field == "tools" else tools).startswith(written):
                    self._intake.note("the chat template omits some fields, which are not read")
                    remark(f"The chat template omits {field[:40]!r}, so it is not read.")
