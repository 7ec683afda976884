"""Reading a table's rows, and keeping count of the text that is left unread."""

import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, islice

import numpy as np

from boundlm.corpus.store import FOOTER
from boundlm.ingest import labels
from boundlm.ingest.intake import BadRow, Document, Intake, Part
from boundlm.ingest.rows import columns
from boundlm.ingest.rows.cells import ABSENT, Row, cell_at, is_within, listed, text_sizes
from boundlm.ingest.rows.columns import Columns
from boundlm.ingest.rows.row_reader import RowReader

Numbered = tuple[int, Row]

_SAMPLE_CHARACTERS = 2**24
_PATIENCE_ROWS = 100_000
"""A column that none of so many rows has is taken for a misspelling."""
_QUALTRICS = re.compile(r"""\{["']ImportId["']:""")
_LEAST_TYPED_ROWS = 8
_TOTALS = re.compile(r"(?i)\W*((grand |sub)?totals?|sum|summe|gesamt\w*|count|\d+ rows?)[\W\d]*")


def documents_of(
    rows: Iterable[Numbered], intake: Intake, is_whole: bool = False
) -> Iterator[Part]:
    """Choose the columns, and read them. `is_whole` says that every row has all of them."""
    rows = iter(rows)
    for first in rows:
        if first[1]:
            break
        intake.empty_rows += 1
    else:
        return
    sample, size = [first], 0
    for number, row in islice(rows, columns.SAMPLE_ROWS):
        sample.append((number, row))
        size += sum(len(cell) for cell in row.values() if isinstance(cell, str | list))
        if size > _SAMPLE_CHARACTERS:
            break
    sample = _below_the_headers(sample, intake, is_whole)
    names = list(dict.fromkeys(name for _, row in sample for name in row))
    chosen = columns.choose(names, [row for _, row in sample], intake, is_whole)
    last_read = yield from parts_of(chain(sample, rows), chosen, intake)
    if is_whole and _TOTALS.fullmatch(next(filter(None, last_read.values()), "")[:100]):
        intake.warn("footer", FOOTER)


def _below_the_headers(sample: list[Numbered], intake: Intake, is_whole: bool) -> list[Numbered]:
    """Surveys and instruments put questions, keys or units in further rows under the header."""
    for index, (_, row) in enumerate(sample[:2]):
        is_keys = any(isinstance(cell, str) and _QUALTRICS.match(cell) for cell in row.values())
        if is_keys and intake.mends(3, "read a survey's extra header rows as documents"):
            intake.note("a Qualtrics survey's extra header rows are not documents")
            return sample[index + 1 :]
    (number, first), *others = sample
    if not is_whole or len(rest := [row for _, row in others if row]) < _LEAST_TYPED_ROWS:
        return sample
    typed = [name for name in first if columns.are_numbers_or_dates(x[name] for x in rest)]
    cells = [first[name].strip() for name in typed]
    is_odd = not any(re.match(r"\W*\d", cell) or labels.looks_missing(cell) for cell in cells)
    is_header = is_odd and (any(cells) or len(cells) > 2)
    if is_header and intake.mends(3, "read a second header as a row"):
        cause = f"it has no number or date in {listed(typed)}, where the rows below have one"
        intake.reject(number, f"this looks like a second header row, as {cause}. Remove it.")
        return others
    return sample


def parts_of(
    rows: Iterable[Numbered], chosen: Columns, intake: Intake
) -> Generator[Part, None, Row]:
    """Read the chosen columns of one source. Returns the last row that gave a document."""
    reader, read, unseen = RowReader(chosen, intake), set(chosen.read), set(chosen.text)
    names = list[str]()
    last_read: Row = {}
    others = Counter[str]()  # Characters of text in each field outside the chosen columns.
    for count, (number, row) in enumerate(rows):
        try:
            cells = [cell_at(row, name) for name in chosen.text]
            if unseen:
                unseen = {name for name in unseen if cell_at(row, name) is ABSENT}
                names = names or list(row)
                if unseen and count >= _PATIENCE_ROWS:
                    break
            # An absent column is an empty one, unless the row has its text under another name.
            is_absent = cells[0] is ABSENT and all(cell is ABSENT for cell in cells)
            if is_absent and (fields := text_sizes([row], read)).keys() - others.keys():
                has = listed(list(fields))
                raise BadRow(f"column {chosen.text[0]!r} is missing. This row has {has}.")
            part = reader.part(cells, row)
        except BadRow as error:
            intake.reject(number, error)
            continue
        text_sizes([row], read, into=others)
        if part is not None:
            last_read = row
            _trace(part, number, row.get(chosen.id) if chosen.id else None, intake)
            yield part
    if unseen and names:
        raise columns.no_such_column(intake.source, min(unseen), "text", names)
    # The guard behind all special cases: the text that was read, against the text held.
    unread = {field: size for field, size in others.items() if not is_within(field, read)}
    if chosen.is_guessed and sum(unread.values()) > reader.characters:
        raise columns.which_text(intake.source, [*chosen.text, *unread])
    intake.unread.update(unread)
    return last_read


def _trace(part: Part, number: int, id: object, intake: Intake) -> None:
    if isinstance(part, Document):
        return intake.origins.add(intake.source, number, part.group or id)
    is_flat = isinstance(part, np.ndarray)  # Such a row of ids may hold several documents.
    for _ in range(np.count_nonzero(part == intake.tokenizer.end_of_text) if is_flat else 1):
        intake.origins.add(intake.source, number, id)
