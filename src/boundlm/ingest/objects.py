"""A corpus given as Python objects: strings, (text, label) pairs, or rows as mappings."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from boundlm.errors import InputError
from boundlm.ingest import columns
from boundlm.ingest.intake import Document, Intake

_SOURCE = "The iterable"


def read(items: Iterable[Any], intake: Intake) -> Iterator[Document]:
    items = iter(items)
    head = list(islice(items, 1))
    has_pairs = any(map(_is_pair, head))
    rows = (
        (number, _row(item, number, has_pairs)) for number, item in enumerate(chain(head, items), 1)
    )
    if any(isinstance(item, Mapping) for item in head):
        return columns.documents_of(rows, _SOURCE, "item", intake)
    if not has_pairs:
        intake.without_columns("An iterable of strings")
    elif intake.reading.split == "sequence" or (intake.reading.group and not intake.drops("group")):
        raise InputError("(text, label) pairs can be neither grouped nor cut into sequences.")
    intake.one_document_per("item")
    chosen = columns.Columns(("text",), "label" if has_pairs else None, None)
    return columns.extract(rows, chosen, _SOURCE, "item", intake)


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and not isinstance(item[1], Mapping)


def _row(item: Any, number: int, has_pairs: bool) -> columns.Row:
    if isinstance(item, Mapping):
        return item
    if has_pairs and _is_pair(item):
        return {"text": item[0], "label": item[1]}
    # A data frame's missing cell arrives as the float NaN.
    if not has_pairs and (item is None or isinstance(item, str | float)):
        return {"text": item}
    expected = "a (text, label) pair" if has_pairs else "a string"
    raise InputError(
        f"{_SOURCE}, item {number}: expected {expected}, not a {type(item).__name__}. "
        "Pass strings, (text, label) pairs or dictionaries, and pass paths in a list."
    )
