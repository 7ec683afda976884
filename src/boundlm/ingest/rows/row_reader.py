"""One row as one document: plain text, a prompt with its answer, a conversation, or token ids."""

import re
from typing import Any

from boundlm.ingest import labels
from boundlm.ingest.intake import BadRow, Document, Intake, Part, Piece, check_text
from boundlm.ingest.rows import id_rows, json_values
from boundlm.ingest.rows.cells import Row, cell_at, folded, is_ids, spelled
from boundlm.ingest.rows.columns import Columns
from boundlm.ingest.tokenizing import chat
from boundlm.ingest.tokenizing.chat_template import ChatTemplate
from boundlm.support.errors import InputError

_ANSWERING = ("assistant", "gpt", "chatgpt", "bot", "model")
_CHAT_NAMES = ("messages", "conversations", "conversation", "chat", "chosen", "rejected")
_WIKITEXT_HEADING = re.compile(r" ?(= )+[^=\n]+( =)+ ?\n?")


class RowReader:
    def __init__(self, chosen: Columns, intake: Intake) -> None:
        self._chosen, self._intake = chosen, intake
        self.characters = 0
        """How much text has been read."""
        self._names_ids = [*map(folded, chosen.text)] == ["input_ids"]
        self._template = ChatTemplate(intake) if intake.reading.score == "assistant" else None

    def part(self, cells: list[Any], row: Row) -> Part | None:
        """`cells` are those of the text. None if the row is left out, and counted."""
        chosen, intake = self._chosen, self._intake
        is_spelled = self._names_ids and isinstance(cells[0], str) and cells[0].startswith("[")
        if is_spelled and intake.mends(2, "read a list of ids that is stored as a string as text"):
            cells = [json_values.parse(cells[0])]
        if len(cells) == 1 and is_ids(cells[0]):
            intake.needs_tokenizer(column := f"The column {chosen.text[0]!r}")
            if chosen.label or chosen.group or chosen.prompt or self._template:
                raise InputError(f"{column} has no text for --label, --group, --prompt or --score.")
            self.characters += 4 * len(cells[0])
            return id_rows.read(cells[0], row, intake)
        document = self._conversation(cells, row) if self._template else self._document(cells, row)
        if document is None:
            return None
        self.characters += len(document.text)
        if chosen.label is None and chosen.group is None:
            return document
        label, group = self._name(row, chosen.label), self._name(row, chosen.group)
        if label and intake.reading.doubtful_labels == "skip" and labels.looks_missing(label):
            intake.unlabelled_rows += 1
            return None
        return document._replace(label=label, group=group)

    def _text(self, column: str, cell: Any) -> str:
        if type(cell) is str and not chat.is_spelled_out(cell):
            return cell
        try:
            text = spelled(cell, self._intake, column)
        except BadRow as error:
            raise BadRow(f"column {column!r} {error}") from None
        if text is cell and folded(column) in _CHAT_NAMES and not self._intake.is_recheck:
            raise BadRow(
                f"column {column!r} holds a conversation that is not valid JSON or lacks content."
            )
        return text

    def _name(self, row: Row, column: str | None) -> str | None:
        if column is None:
            return None
        if isinstance(cell := cell_at(row, column), list):
            raise BadRow(f"column {column!r} holds a list, where one value is needed.")
        if not (value := self._text(column, cell).strip()):
            raise BadRow(f"column {column!r} is empty. Fill it in or remove the row.")
        check_text(value)
        # Spreadsheets and data frames turn the class 1 into 1.0.
        return value[:-2] if value.endswith(".0") and value[:-2].lstrip("-").isdecimal() else value

    def _document(self, cells: list[Any], row: Row) -> Document | None:
        chosen, intake = self._chosen, self._intake
        text = "\n".join(map(self._text, chosen.text, cells))
        prompts = [self._text(column, cell_at(row, column)) for column in chosen.prompt]
        prompt = "\n".join(filter(None, prompts))
        if not (whole := prompt + text) or whole.isspace():
            intake.empty_rows += 1
            return None
        check_text(whole)
        if not chosen.prompt:
            if "= " in text[:3] and _WIKITEXT_HEADING.fullmatch(text) and not chosen.group:
                intake.warn_of_cuts("The rows are the lines of articles, as in WikiText")
            return Document(text)
        if not text:
            intake.note("where the text is empty, only its end is scored")
        end = intake.tokenizer.end_of_text
        pieces: list[Piece] = [(prompt + "\n", False), (text, True), (end, True)]
        return Document(whole, pieces=pieces, sides=(prompt, text))

    def _conversation(self, cells: list[Any], row: Row) -> Document | None:
        chosen, intake = self._chosen, self._intake
        system = cell_at(row, "system") if "system" in chosen.beside else None
        turns = self._turns("system", system, "system")
        follows_plain = False  # Neighbouring columns of plain text make one turn.
        for column in chosen.prompt:
            cell, is_system = cell_at(row, column), folded(column) == "system"
            role = "system" if is_system and len(chosen.prompt) > 1 else "user"
            if new := self._turns(column, cell, role):
                is_plain = role == "user" and chat.turns_of(cell, intake) is None
                if is_plain and follows_plain:
                    new = [chat.Turn(role, f"{turns.pop().content}\n{new[0].content}", {})]
                turns, follows_plain = turns + new, is_plain
        given_turns = len(turns)
        if chosen.prompt and not any(chat.turns_of(cell, intake) for cell in cells):
            answer = "\n".join(map(self._text, chosen.text, cells))
            turns.append(chat.Turn("assistant", answer, {}))
        else:
            for column, cell in zip(chosen.text, cells, strict=True):
                who = "assistant" if len(turns) > given_turns else None
                turns += self._turns(column, cell, "system" if folded(column) == "system" else who)
        if not any(turn.content or turn.fields for turn in turns):
            intake.empty_rows += 1
            return None
        assert self._template is not None
        if not (pieces := self._template.pieces(turns, given_turns, cell_at(row, "tools"))):
            intake.unscored_documents += 1
            return None
        intake.note("the assistant's turns are scored, under the tokenizer's chat template")
        check_text(text := "".join(piece for piece, _ in pieces if isinstance(piece, str)))
        answers = [turn for turn in turns[given_turns:] if folded(turn.role) in _ANSWERING]
        given = chat.render([turn for turn in turns if turn not in answers])
        return Document(text, pieces=pieces, sides=(given, chat.render(answers)))

    def _turns(self, column: str, cell: Any, role: str | None) -> list[chat.Turn]:
        """A cell's conversation, or its text as one turn of `role`."""
        if (turns := chat.turns_of(cell, self._intake)) is not None:
            return turns
        text = self._text(column, cell)
        if text and role is None:
            raise BadRow(
                f"column {column!r} holds no conversation, which --score assistant needs. "
                "For questions and answers, name both: --prompt COLUMN --text COLUMN."
            )
        return [chat.Turn(role, text, {})] if text else []
