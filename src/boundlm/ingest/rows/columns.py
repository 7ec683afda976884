"""Which of a table's columns is which."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from boundlm.ingest.intake import Intake
from boundlm.ingest.rows.cells import Row, count_text, folded, is_ids, is_words, listed
from boundlm.ingest.rows.id_rows import MASKS
from boundlm.ingest.tokenizing import chat
from boundlm.support.errors import InputError

TEXT_NAMES = ("text", "messages", "conversations")
"""Columns that are the text without being asked for, best first."""
SAMPLE_ROWS = 100
COLA = ("source", "label", "mark", "sentence")
_QQP = {"id", "qid1", "qid2", "question1", "question2", "is_duplicate"}
_ID_NAMES = ("id", "idx", "uid", "uuid", "guid")
_NAMED_ID = re.compile(r".*([_ ][iI][dD]|[a-z]I[dD])")


class Columns(NamedTuple):
    """The chosen columns, spelled as in the file. A dot leads to a field within a column."""

    text: tuple[str, ...]
    label: str | None = None
    group: str | None = None
    prompt: tuple[str, ...] = ()
    beside: tuple[str, ...] = ()
    """Those that belong to the text: `system` and `tools` in a chat, or the masks of ids."""
    id: str | None = None
    is_guessed: bool = False
    """Whether the text was chosen only for being the one column of words."""

    @property
    def read(self) -> list[str]:
        return [
            *filter(None, (*self.text, self.label, self.group, *self.prompt, *self.beside, self.id))
        ]


def choose(
    names: Sequence[str], sample: Sequence[Row], source: object, intake: Intake, *, is_whole: bool
) -> Columns:
    """`is_whole` says that `names` are all the columns, so that no later row can bring another."""
    reading = intake.reading
    known = {folded(name): name for name in reversed(names)}
    if known.keys() >= _QQP:
        known.setdefault("label", known["is_duplicate"])
    if tuple(names) == COLA:
        known |= {str(number): name for number, name in enumerate(COLA, 1)}

    def find(wanted: str) -> str | None:
        if wanted in names:
            return wanted
        is_field = any(folded(wanted).startswith(f"{name}.") for name in known)
        return known.get(folded(wanted), wanted if is_field else None)

    def required(option: str, wanted: str | None) -> str | None:
        if wanted is None:
            return None
        if (name := find(wanted)) is not None:
            return name
        if not intake.drops(option):
            raise no_such_column(source, wanted, option, names)
        return known.get("label") if option == "label" else None

    label, group = required("label", reading.label), required("group", reading.group)
    prompt = tuple(filter(None, (required("prompt", wanted) for wanted in reading.prompt)))
    text = tuple(find(wanted) or wanted for wanted in reading.text)
    if missing := [wanted for wanted in reading.text if find(wanted) is None]:
        may_come = not is_whole and len(missing) < len(text)
        if not may_come or (intake.is_recheck and known.keys() & set(TEXT_NAMES)):
            if not intake.drops("text"):
                raise no_such_column(source, missing[0], "text", names)
            text = ()
    others = [name for name in names if name not in (label, group, *prompt)]
    text = text or _text_by_name(others, known)
    if is_guessed := not text:
        text = (_only_text(others, sample, source, intake),)
    for option, name in ("label", label), *(("prompt", name) for name in prompt):
        if name is not None and any(_overlap(name, other) for other in text):
            raise InputError(f"{source}: the column {name!r} cannot be both --text and --{option}.")
    if any(_overlap(*pair) for pair in combinations(text, 2)):
        intake.warn(
            "repeated-text",
            "--text names the same column more than once, so each document repeats itself, and "
            "is far easier to predict than the column's text.",
        )
    intake.one_document_per("row")
    roles = {"prompt": prompt, "text": text, "label": [label], "group": [group]}
    for role, read in roles.items():
        for name in filter(None, read):
            intake.read_column(role, name)
    has_ids = any(is_ids(row.get(text[0])) for row in sample) or folded(text[0]) == "input_ids"
    wanted = (
        ("system", "tools") if reading.score == "assistant" else MASKS if has_ids else MASKS[:1]
    )
    taken = {folded(name) for name in (*text, *prompt)}
    beside = tuple(name for name in wanted if name not in taken)
    ids = [known[name] for name in _ID_NAMES if name in known][:1]
    ids = ids or [name for name in names if _NAMED_ID.fullmatch(str(name))]
    return Columns(
        text, label, group, prompt, beside, ids[0] if len(ids) == 1 else None, is_guessed
    )


def _overlap(one: str, other: str) -> bool:
    """Whether two names lead to the same cell, or one to a field within the other."""
    first, second = (f"{folded(name)}." for name in (one, other))
    return first.startswith(second) or second.startswith(first)


def no_such_column(source: object, wanted: str, option: str, names: Sequence[str]) -> InputError:
    return InputError(
        f"{source} has no column {wanted!r} for --{option}. Its columns are {listed(names)}."
    )


def which_text(source: object, fields: Sequence[str]) -> InputError:
    return InputError(
        f"{source} has no column named 'text', and its text is not evident. Choose among "
        f"{listed(fields)} with --text COLUMN; repeat --text to join several."
    )


def _text_by_name(names: list[str], known: Mapping[str, str]) -> tuple[str, ...]:
    for name in TEXT_NAMES:
        if known.get(name) in names:
            return (known[name],)
    if known.keys() >= _QQP:
        return known["question1"], known["question2"]
    return (known["sentence"],) if known.keys() >= set(COLA) else ()


def _only_text(names: list[str], sample: Sequence[Row], source: object, intake: Intake) -> str:
    """The one column of words, unless most of the text lies within others."""
    if not names:
        raise InputError(f"{source} has no column of text beside those that other options name.")
    fields: Counter[str] = Counter()
    candidates = []
    for name in names:
        cells = [cell for row in sample if (cell := row.get(name)) is not None]
        if any(is_words(cell) or (chat.is_conversation(cell) and cell) for cell in cells):
            candidates.append(name)
        count_text([None, *cells], name, fields)
    if len(chosen := candidates or names) > 1:
        raise which_text(source, list(fields) or names)
    name = chosen[0]
    is_id = folded(name).rpartition("_")[2] in _ID_NAMES
    is_blank = not any(str(row.get(name) or "").strip() for row in sample)
    own = sum(size for field, size in fields.items() if f"{field}.".startswith(f"{name}."))
    is_evident = is_blank or (own and not is_id and 2 * own >= fields.total())
    # A recheck compares a hash, and has no --text to answer with.
    if not (is_evident or intake.is_recheck):
        raise which_text(source, list(fields) or names)
    return name
