"""One row as one document: plain text, a prompt with its answer, a conversation, or token ids."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from boundlm.corpus.store import id_type
from boundlm.ingest import labels
from boundlm.ingest.intake import BadRow, Document, Intake, Part, check_text
from boundlm.ingest.rows import json_values
from boundlm.ingest.rows.cells import ABSENT, Row, cell_at, folded, is_ids, spelled
from boundlm.ingest.rows.columns import Columns
from boundlm.ingest.tokenizing import chat
from boundlm.ingest.tokenizing.chat_template import ChatTemplate
from boundlm.ingest.warnings import doubt_padding
from boundlm.support.errors import InputError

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
        if self._names_ids and isinstance(cells[0], str) and cells[0].startswith("["):
            intake.mend("Version 0.1 read a list of ids that is stored as a string as text.")
            cells = [json_values.parse(cells[0])]
        if len(cells) == 1 and is_ids(cells[0]):
            return self._ids(cells[0], row)
        document = self._conversation(cells, row) if self._template else self._document(cells, row)
        if document is None:
            return None
        self.characters += len(document.text)
        if chosen.label is None and chosen.group is None:
            return document
        label, group = self._name(row, chosen.label), self._name(row, chosen.group)
        if label and intake.reading.doubtful_labels == "skip" and labels.looks_missing(label):
            intake.skip(f"its label is {label!r}")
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

    def _joined(self, columns: Sequence[str], row: Row) -> str:
        """The prompt's columns, each on lines of its own. An empty one takes none."""
        return "\n".join(filter(None, (self._text(name, cell_at(row, name)) for name in columns)))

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
        prompt = self._joined(chosen.prompt, row) if chosen.prompt else ""
        if not (whole := prompt + text) or whole.isspace():
            intake.empty_rows += 1
            return None
        check_text(whole)
        if not chosen.prompt:
            if "= " in text[:3] and _WIKITEXT_HEADING.fullmatch(text) and not chosen.group:
                intake.warn(
                    "cut-text",
                    "The rows are the lines of articles, as in WikiText. Lines of one article are "
                    "not independent, so the bound need not hold for a new text.",
                )
            return Document(text)
        if not text:
            intake.note("where the text is empty, only its end is scored")
        end = intake.tokenizer.end_of_text
        return Document(whole, pieces=[(prompt + "\n", False), (text, True), (end, True)])

    def _conversation(self, cells: list[Any], row: Row) -> Document | None:
        chosen, intake = self._chosen, self._intake
        system = cell_at(row, "system") if "system" in chosen.beside else None
        turns = self._turns("system", system, "system")
        is_typed = False  # Neighbouring columns of plain text make one turn.
        for column in chosen.prompt:
            role: str | None = "user"
            if len(chosen.prompt) > 1 and folded(column) == "system":
                role = "system"
            new = self._turns(column, cell := cell_at(row, column), role)
            is_plain = role == "user" and chat.turns_of(cell, intake) is None
            if new and is_plain and is_typed:
                new = [chat.Turn(role, f"{turns.pop().content}\n{new[0].content}", {})]
            turns, is_typed = turns + new, is_plain if new else is_typed
        given_turns = len(turns)
        if chosen.prompt and not any(chat.turns_of(cell, intake) for cell in cells):
            answer = "\n".join(map(self._text, chosen.text, cells))
            turns.append(chat.Turn("assistant", answer, {}))
        else:
            for column, cell in zip(chosen.text, cells, strict=True):
                role = "assistant" if len(turns) > given_turns else None
                turns += self._turns(column, cell, "system" if folded(column) == "system" else role)
        if not any(turn.content or turn.fields for turn in turns):
            intake.empty_rows += 1
            return None
        tools = cell_at(row, "tools")
        if isinstance(tools, str):
            tools = json_values.parse(tools.strip() or "null")
        tools = chat.plain(tools) if isinstance(tools, list) and tools else None
        assert self._template is not None
        if not (pieces := self._template.pieces(turns, given_turns, tools)):
            intake.unscored_documents += 1
            return None
        intake.note("the assistant's turns are scored, under the tokenizer's chat template")
        check_text(text := "".join(piece for piece, _ in pieces if isinstance(piece, str)))
        return Document(text, pieces=pieces)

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

    def _ids(self, cell: list[Any], row: Row) -> np.ndarray | None:
        chosen, intake = self._chosen, self._intake
        tokenizer, column = intake.tokenizer, chosen.text[0]
        intake.needs_tokenizer(f"The column {column!r}")
        if chosen.label or chosen.group or chosen.prompt or self._template:
            raise InputError(f"--label, --group, --prompt and --score need text, not {column!r}.")
        if not all(type(each) is int and 0 <= each < tokenizer.size for each in cell):
            raise BadRow(
                f"column {column!r} holds something that is not an id of {tokenizer.name}. "
                "Name the tokenizer that made it with --tokenizer."
            )
        ids = np.array(cell, id_type(tokenizer.size))
        self.characters += 4 * len(ids)
        mask = cell_at(row, "attention_mask")
        if isinstance(mask, str) and mask.startswith("["):
            mask = json_values.parse(mask.lower())
        if isinstance(mask, list) and len(mask) == len(ids):
            ids = ids[[each == 1 for each in mask]]
        elif mask is not ABSENT and mask:
            raise BadRow("its 'attention_mask' is not a list with one value for each id.")
        if len(ids):
            doubt_padding(ids, intake)
        is_end = ids == tokenizer.end_of_text
        # The model supplies the opening token, and end-of-text may have served as padding.
        is_end[:1] |= ids[:1] == tokenizer.opening_token
        if is_end.all():
            intake.empty_rows += 1
            return None
        ids, is_end = np.append(ids, ids.dtype.type(tokenizer.end_of_text)), np.append(is_end, True)
        is_kept = ~(is_end & np.append(True, is_end[:-1]))
        if np.count_nonzero(is_end & is_kept) > 1:
            intake.warn(
                "cut-text",
                "Rows of ids were cut at each end-of-text within them. If these are parts of a "
                "longer text, they are not independent, and the bound need not hold for a new one.",
            )
        return ids[is_kept]
