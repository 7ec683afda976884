"""Reading a table's rows, and keeping count of the text that is left unread."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from boundlm.corpus.store import FOOTER
from boundlm.ingest import labels
from boundlm.ingest.intake import BadRow, Document, Intake, Part
from boundlm.ingest.rows import columns
from boundlm.ingest.rows.cells import ABSENT, Row, cell_at, is_within, listed, text_sizes
from boundlm.ingest.rows.columns import Columns
from boundlm.ingest.rows.row_reader import RowReader

_SAMPLE_CHARACTERS = 2**24
_PATIENCE_ROWS = 100_000
"""A column that none of so many rows has is taken for a misspelling."""
_QUALTRICS = re.compile(r"""\{["']ImportId["']:""")
_LEAST_TYPED_ROWS = 8
_TOTALS = re.compile(r"(?i)\W*((grand |sub)?totals?|sum|summe|gesamt\w*|count|\d+ rows?)[\W\d]*")


def documents_of(
    rows: Iterable[tuple[int, Row]],
    source: object,
    unit: str,
    intake: Intake,
    *,
    is_whole: bool = False,
) -> Iterator[Part]:
    """Read numbered rows. `unit` names what is numbered; `is_whole`, that all have every column."""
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
    sample = _below_the_headers(sample, source, unit, intake, is_whole)
    names = list(dict.fromkeys(name for _, row in sample for name in row))
    chosen = columns.choose(names, [row for _, row in sample], source, intake, is_whole=is_whole)
    table = Table(chosen, source, unit, intake)
    yield from table.parts(chain(sample, rows))
    if is_whole and _TOTALS.fullmatch(next(filter(None, table.last_read.values()), "")[:100]):
        intake.warn("footer", FOOTER)


def _below_the_headers(
    sample: list[tuple[int, Row]], source: object, unit: str, intake: Intake, is_whole: bool
) -> list[tuple[int, Row]]:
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
        intake.reject(
            f"{source}, {unit} {number}: this looks like a second header row, as it has no number "
            f"or date in {listed(typed)}, where the rows below have one. Remove or repair it."
        )
        return others
    return sample


class Table:
    """Reads the chosen columns of one source."""

    def __init__(self, chosen: Columns, source: object, unit: str, intake: Intake) -> None:
        self._chosen, self._source, self._unit, self._intake = chosen, source, unit, intake
        self._reader = RowReader(chosen, intake)
        self._read = set(chosen.read)
        self.last_read: Row = {}
        self._others = Counter[str]()
        """Characters of text in each field outside the chosen columns."""

    def parts(self, rows: Iterable[tuple[int, Row]]) -> Iterator[Part]:
        chosen, unseen, names = self._chosen, set(self._chosen.text), dict[str, None]()
        for count, (number, row) in enumerate(rows):
            try:
                cells = [cell_at(row, name) for name in chosen.text]
                if unseen:
                    unseen = {name for name in unseen if cell_at(row, name) is ABSENT}
                    names.update(dict.fromkeys(row if len(names) < 100 else ()))
                    if unseen and count >= _PATIENCE_ROWS:
                        break
                if cells[0] is ABSENT and all(cell is ABSENT for cell in cells):
                    self._check_has_no_other_text(row)
                part = self._reader.part(cells, row)
            except BadRow as error:
                self._intake.reject(f"{self._source}, {self._unit} {number}: {error}")
                continue
            text_sizes([row], self._read, into=self._others)
            if part is not None:
                self.last_read = row
                self._trace(part, number, row.get(chosen.id) if chosen.id else None)
                yield part
        if unseen and names:
            raise columns.no_such_column(self._source, min(unseen), "text", list(names))
        # The guard behind all special cases: the text that was read, against the text held.
        unread = {k: v for k, v in self._others.items() if not is_within(k, self._read)}
        if chosen.is_guessed and sum(unread.values()) > self._reader.characters:
            raise columns.which_text(self._source, [*chosen.text, *unread])
        self._intake.unread.update(unread)

    def _trace(self, part: Part, number: int, id: object) -> None:
        documents = 1
        if isinstance(part, Document):
            id = part.group or id
        elif isinstance(part, np.ndarray):
            documents = int(np.count_nonzero(part == self._intake.tokenizer.end_of_text))
        for _ in range(documents):
            self._intake.origins.add(self._source, number, id)

    def _check_has_no_other_text(self, row: Row) -> None:
        """An absent column is an empty one, unless the row has its text under another name."""
        fields = text_sizes([row], self._read)
        if fields.keys() - self._others.keys():
            missing = self._chosen.text[0]
            raise BadRow(f"column {missing!r} is missing. This row has {listed(list(fields))}.")
