"""A corpus given as Python objects: a table, strings, (text, label) pairs, or mappings."""

from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any

from boundlm.ingest.intake import Intake, Part
from boundlm.ingest.rows.cells import Row
from boundlm.ingest.rows.columns import Columns
from boundlm.ingest.rows.table import documents_of, parts_of
from boundlm.ingest.tokenizing import chat
from boundlm.support.errors import InputError


def read(items: Any, intake: Intake) -> Iterator[Part]:
    intake.source, intake.unit = "The iterable", "item"
    if hasattr(items, "iloc"):  # pandas
        items = (items if hasattr(items, "columns") else items.to_frame("text")).to_dict("records")
    elif hasattr(items, "to_arrow") or hasattr(items, "to_pylist"):  # Polars, Arrow
        items = (items.to_arrow() if hasattr(items, "to_arrow") else items).to_pylist()
        intake.fills_nulls = True
    items = iter(items)
    head = list(islice(items, 1))
    has_pairs = any(map(_is_pair, head))
    rows = ((n, _row(item, n, has_pairs)) for n, item in enumerate(chain(head, items), 1))
    if any(isinstance(item, Mapping) or _is_chat(item) for item in head):
        return documents_of(rows, intake)
    if not has_pairs:
        intake.without_columns("An iterable of strings")
    elif intake.reading.has_marks:
        raise InputError("Pairs are (text, label). Pass prompts and answers as dictionaries.")
    elif intake.reading.split == "sequence" or (intake.reading.group and not intake.drops("group")):
        raise InputError("(text, label) pairs can be neither grouped nor cut into sequences.")
    intake.one_document_per("item")
    return parts_of(rows, Columns(("text",), "label" if has_pairs else None), intake)


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and not isinstance(item[1], Mapping)


def _is_chat(item: Any) -> bool:
    return chat.is_conversation(item) and bool(item)


def _row(item: Any, number: int, has_pairs: bool) -> Row:
    if isinstance(item, Mapping):
        return item
    if has_pairs and _is_pair(item):
        return {"text": item[0], "label": item[1]}
    # A data frame's missing cell arrives as the float NaN.
    if not has_pairs and (item is None or isinstance(item, str | float) or _is_chat(item)):
        return {"text": item}
    expected = "a (text, label) pair" if has_pairs else "a string"
    raise InputError(
        f"The iterable, item {number}: expected {expected}, not a {type(item).__name__}. "
        "Pass strings, (text, label) pairs or dictionaries, and pass paths in a list."
    )
