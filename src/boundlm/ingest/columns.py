"""From rows with named columns to documents: which column is which, and what a cell spells."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from boundlm.errors import InputError
from boundlm.ingest import chat
from boundlm.ingest.intake import Document, Intake

TEXT_NAMES = ("text", "messages", "conversations")
"""Columns that are the text without being asked for, best first."""
SAMPLE_ROWS = 100

_QQP = {"id", "qid1", "qid2", "question1", "question2", "is_duplicate"}
COLA = ("source", "label", "mark", "sentence")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d([eE][-+]?\d+)?\s*")

Row = Mapping[str, Any]


class Columns(NamedTuple):
    """The chosen columns, spelled as in the file."""

    text: tuple[str, ...]
    label: str | None
    group: str | None


class SpelledFloat(float):
    """A number from a text file, which keeps its spelling: 1.10 is not the text 1.1."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


def folded(name: object) -> str:
    return str(name).strip().casefold().replace(" ", "_")


def is_number(cell: Any) -> bool:
    return not isinstance(cell, str) or _NUMBER.fullmatch(cell) is not None


def documents_of(
    rows: Iterable[tuple[int, Row]], source: object, unit: str, intake: Intake
) -> Iterator[Document]:
    """Read numbered rows; `unit` says whether the numbers count lines or rows."""
    rows = iter(rows)
    for first in rows:
        if first[1]:
            break
        intake.empty_rows += 1
    else:
        return
    sample = [first, *islice(rows, SAMPLE_ROWS)]
    names = list(dict.fromkeys(name for _, row in sample for name in row))
    columns = choose(names, [row for _, row in sample], source, intake)
    yield from extract(chain(sample, rows), columns, source, unit, intake)


def choose(names: Sequence[str], sample: Sequence[Row], source: object, intake: Intake) -> Columns:
    reading = intake.reading
    known = {folded(name): name for name in reversed(names)}
    if known.keys() >= _QQP:
        known.setdefault("label", known["is_duplicate"])
    if tuple(names) == COLA:
        known |= {str(number): name for number, name in enumerate(COLA, 1)}

    def find(option: str, wanted: str | None) -> str | None:
        if wanted is None or wanted in names:
            return wanted
        if folded(wanted) in known:
            return known[folded(wanted)]
        if intake.drops(option):
            return known.get("label") if option == "label" else None
        raise InputError(
            f"{source} has no column {wanted!r} for --{option}. Its columns are {listed(names)}."
        )

    label, group = find("label", reading.label), find("group", reading.group)
    text = tuple(name for wanted in reading.text if (name := find("text", wanted)) is not None)
    if not text or len(text) < len(reading.text):
        others = [name for name in names if name not in (label, group)]
        text = _evident_text(others, known, sample, source)
    if label in text:
        raise InputError(f"{source}: the column {label!r} cannot be both --text and --label.")
    intake.one_document_per("row")
    intake.note(f"the text is in column {' followed by '.join(map(repr, text))}")
    return Columns(text, label, group)


def _evident_text(
    names: list[str], known: Mapping[str, str], sample: Sequence[Row], source: object
) -> tuple[str, ...]:
    for name in TEXT_NAMES:
        if known.get(name) in names:
            return (known[name],)
    if known.keys() >= _QQP:
        return known["question1"], known["question2"]
    if known.keys() >= set(COLA):
        return (known["sentence"],)
    candidates = [name for name in names if any(_is_text(row.get(name)) for row in sample)]
    if not names:
        raise InputError(f"{source} has no column of text beside those for --label and --group.")
    if len(candidates) == 1 or len(names) == 1:
        return ((candidates or names)[0],)
    raise InputError(
        f"{source} has no column named 'text'. Choose among {listed(candidates or names)} "
        "with --text COLUMN; repeat --text to join several."
    )


def _is_text(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(cell.strip()) and not is_number(cell)
    return chat.is_conversation(cell) and bool(cell)


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(str(name)[:40]) for name in names[:20])
    return f"{shown} and {len(names) - 20:,} more" if len(names) > 20 else shown


def extract(
    rows: Iterable[tuple[int, Row]], columns: Columns, source: object, unit: str, intake: Intake
) -> Iterator[Document]:
    def cell(number: int, row: Row, column: str) -> str:
        try:
            value = row[column] if column in row else _in_other_case(row, column)
            return value if type(value) is str else _spelled(value, intake)
        except ValueError as error:
            raise InputError(f"{source}, {unit} {number}: column {column!r} {error}") from None

    def name(number: int, row: Row, column: str | None) -> str | None:
        if column is None:
            return None
        if not (value := cell(number, row, column).strip()):
            raise InputError(
                f"{source}, {unit} {number}: column {column!r} is empty. "
                "Fill it in or remove the row."
            )
        intake.check_text(value, source, f"{unit} {number}")
        # Spreadsheets and data frames turn the class 1 into 1.0.
        return value[:-2] if value.endswith(".0") and value[:-2].lstrip("-").isdecimal() else value

    for number, row in rows:
        text = "\n".join([cell(number, row, column) for column in columns.text]) if row else ""
        if not text or text.isspace():
            intake.empty_rows += 1
            continue
        intake.check_text(text, source, f"{unit} {number}")
        yield Document(text, name(number, row, columns.label), name(number, row, columns.group))


def _in_other_case(row: Row, column: str) -> Any:
    for name, value in row.items():
        if folded(name) == folded(column):
            return value
    raise ValueError(f"is missing. This row has {listed(list(row))}.")


def _spelled(value: Any, intake: Intake) -> str:
    if isinstance(value, SpelledFloat):
        return value.spelling
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if chat.is_conversation(value):
        intake.note("each conversation is read as 'role: content' turns, all of them scored")
        return chat.render(value)
    if isinstance(value, bytes):
        try:
            return value.decode(intake.reading.encoding or "utf-8")
        except UnicodeError:
            raise ValueError("holds bytes in another encoding. Name it with --encoding.") from None
    if isinstance(value, Iterable) and not isinstance(value, str):
        raise ValueError(
            "holds neither text nor a conversation (a list of turns with a role). "
            "Choose another column with --text."
        )
    return str(value)
