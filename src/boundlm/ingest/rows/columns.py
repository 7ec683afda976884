"""Which of a table's columns is which."""

import re
from collections.abc import Iterable, Sequence
from itertools import permutations
from typing import NamedTuple

from boundlm.ingest.intake import Intake
from boundlm.ingest.rows.cells import Row, folded, is_ids, is_within, is_words, listed, text_sizes
from boundlm.ingest.rows.id_rows import MASKS
from boundlm.ingest.tokenizing import chat
from boundlm.support.errors import InputError

TEXT_NAMES = ("text", "messages", "conversations")
"""Columns that are the text without being asked for, best first."""
SAMPLE_ROWS = 100
COLA = ("source", "label", "mark", "sentence")
_QQP = {"id", "qid1", "qid2", "question1", "question2", "is_duplicate"}
_ID_NAMES = ("id", "idx", "uid", "uuid", "guid")
_NUMBER_OR_DATE = re.compile(r"[\d.,:/ +TZ-]*\d[Z ]*")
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
    """Whether the text was chosen only for being the one column of words, and must prove it."""

    @property
    def read(self) -> list[str]:
        names = (*self.text, self.label, self.group, *self.prompt, *self.beside, self.id)
        return [name for name in names if name]


def choose(names: Sequence[str], sample: Sequence[Row], intake: Intake, is_whole: bool) -> Columns:
    """`is_whole` says that `names` are all the columns, so that no later row can bring another."""
    reading, source = intake.reading, intake.source
    known = {folded(name): name for name in reversed(names)}
    if known.keys() >= _QQP:
        known.setdefault("label", known["is_duplicate"])
    if tuple(names) == COLA:
        known |= {str(number): name for number, name in enumerate(COLA, 1)}

    def find(wanted: str) -> str | None:
        if wanted in names:
            return wanted
        return known.get(folded(wanted), wanted if is_within(wanted, names) else None)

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
    # A recheck compares a hash, and has no --text to answer a question with.
    is_guessed = not text and not intake.is_recheck
    text = text or (_only_text(others, sample, source, is_guessed),)
    for name in filter(None, (label, *prompt)):
        if is_within(name, text) or any(is_within(each, [name]) for each in text):
            option = "label" if name == label else "prompt"
            raise InputError(f"{source}: the column {name!r} cannot be both --text and --{option}.")
    if any(is_within(one, [other]) for one, other in permutations(text, 2)):
        intake.warn(
            "repeated-text",
            "--text names the same column more than once, so each document repeats itself, and "
            "is far easier to predict than the column's text.",
        )
    intake.one_document_per("row")
    for role, read in ("prompt", prompt), ("text", text), ("label", [label]), ("group", [group]):
        for name in filter(None, read):  # Where bad rows are skipped, it may hold a stray byte.
            intake.columns[role][str(name).encode(errors="replace").decode()] = None
    has_ids = any(is_ids(row.get(text[0])) for row in sample) or folded(text[0]) == "input_ids"
    masks = MASKS if has_ids else MASKS[:1]
    wanted = ("system", "tools") if reading.score == "assistant" else masks
    beside = tuple(name for name in wanted if name not in map(folded, (*text, *prompt)))
    ids = [known[name] for name in _ID_NAMES if name in known][:1]
    ids = ids or [name for name in names if _NAMED_ID.fullmatch(str(name))]
    only_id = ids[0] if len(ids) == 1 else None
    return Columns(text, label, group, prompt, beside, only_id, is_guessed)


def no_such_column(source: object, wanted: str, option: str, names: Sequence[str]) -> InputError:
    return InputError(
        f"{source} has no column {wanted!r} for --{option}. Its columns are {listed(names)}."
    )


def which_text(source: object, fields: Sequence[str]) -> InputError:
    return InputError(
        f"{source} has no column named 'text', and its text is not evident. Choose among "
        f"{listed(fields)} with --text COLUMN; repeat --text to join several."
    )


def _text_by_name(names: list[str], known: dict[str, str]) -> tuple[str, ...]:
    for name in TEXT_NAMES:
        if known.get(name) in names:
            return (known[name],)
    if known.keys() >= _QQP:
        return known["question1"], known["question2"]
    return (known["sentence"],) if known.keys() >= set(COLA) else ()


def _only_text(names: list[str], sample: Sequence[Row], source: object, is_checked: bool) -> str:
    """The one column of words. It is not evident if it holds ids, dates or little of the text."""
    if not names:
        raise InputError(f"{source} has no column of text beside those that other options name.")
    worded = [name for name in names if any(_is_text(row.get(name)) for row in sample)]
    name, *others = worded or names
    sizes = text_sizes({each: row.get(each) for each in names} for row in sample)
    own = sum(size for field, size in sizes.items() if is_within(field, [name]))
    cells = [cell for row in sample if (cell := str(row.get(name) or "").strip())]
    is_id = folded(name).rpartition("_")[2] in _ID_NAMES
    is_evident = own and 2 * own >= sizes.total() and not is_id and not are_numbers_or_dates(cells)
    if others or (is_checked and cells and not is_evident):
        raise which_text(source, list(sizes) or names)
    return name


def _is_text(cell: object) -> bool:
    return is_words(cell) or (chat.is_conversation(cell) and bool(cell))


def are_numbers_or_dates(cells: Iterable[str]) -> bool:
    return all(map(_NUMBER_OR_DATE.fullmatch, cells))
