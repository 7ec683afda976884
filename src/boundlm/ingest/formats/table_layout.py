"""Finding the delimiter and the header of a CSV or TSV file."""

import csv
import io
import re
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from boundlm.ingest.intake import Intake
from boundlm.ingest.rows.cells import folded, listed
from boundlm.ingest.rows.columns import COLA, SAMPLE_ROWS, TEXT_NAMES
from boundlm.support.errors import InputError

_DELIMITERS = "\t,;|"
_NO_DELIMITER = "\x1f"
_MAX_TITLE_ROWS = 10
_NAME = re.compile(r"[^\W\d][\w.:/-]{0,30}( [\w()-]{1,20})?")
_COLA_ROW = re.compile(r"[a-z][\w-]{1,7}\t[01]\t[*?]*\t[^\t]+\t*")


class TableLayout(NamedTuple):
    delimiter: str
    names: list[str]
    header: list[str]
    """The header's cells as they stand; empty if there is no header."""
    skipped_lines: int = 0
    """The header and any title above it."""

    @property
    def is_spaced(self) -> bool:
        """Whether a space follows each delimiter, as in `text, label`."""
        return len(self.header) > 1 and all(cell.startswith(" ") for cell in self.header[1:])

    @property
    def width(self) -> int:
        return len(self.header or self.names)


class _Row(NamedTuple):
    cells: list[str]
    last_line: int


def find_layout(head: str, path: Path, intake: Intake) -> TableLayout:
    """`head` is the start of the file."""
    asked = {folded(name) for name in intake.reading.text if not name.isdecimal()}
    is_numbered = bool(intake.reading.text) and not asked
    if intake.reading.prompt and not is_numbered:
        asked.update(map(folded, intake.reading.prompt))
    tables = {delimiter: _parse(head, delimiter) for delimiter in _DELIMITERS}
    delimiter = max(tables, key=lambda each: _regularity(tables[each]))
    rows = tables[delimiter]
    if not rows:
        raise InputError(f"{path} holds no documents: all of its cells are empty.")
    # As it comes, CoLA has stray quotes that derail a parser; saved again, it has proper ones.
    as_it_comes = [line for line in head.split("\n")[:SAMPLE_ROWS] if line.strip()]
    saved_again = ["\t".join(row.cells) for row in rows]
    for lines, its_delimiter in (as_it_comes, "\t"), (saved_again, delimiter):
        if lines and all(map(_COLA_ROW.fullmatch, lines)):
            intake.note(f"the file has CoLA's columns: {', '.join(COLA)}")
            return TableLayout(its_delimiter, list(COLA), [])
    found = _named_header(tables, asked) or _named_header(tables, set(TEXT_NAMES))
    if is_numbered and not {*TEXT_NAMES, *COLA}.intersection(map(folded, rows[0].cells)):
        intake.note("the file has no header, so its first row is a document too")
        width = mode(len(row.cells) for row in rows)
        names = [str(number + 1) for number in range(width)]
        return TableLayout(delimiter if width > 1 else _NO_DELIMITER, names, [])
    delimiter, header = found or (delimiter, _plausible_header(rows, path, bool(asked)))
    if header != tables[delimiter][0]:
        intake.note(f"the header is on line {header.last_line}; what is above it is not read")
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    for name in (*(asked or TEXT_NAMES), intake.reading.label, intake.reading.group):
        if name and [*map(folded, names)].count(folded(name)) > 1:
            raise InputError(f"{path} has several columns named {name!r}. Rename all but one.")
    names = [name or f"column {number}" for number, name in enumerate(names, 1)]
    if len(header.cells) == 1:
        delimiter = "\t" if ".tsv" in path.name.lower() else _NO_DELIMITER
    return TableLayout(delimiter, names, header.cells, header.last_line)


def _parse(head: str, delimiter: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(head), delimiter=delimiter)
    filled = (_Row(cells, reader.line_num) for cells in reader if any(map(str.strip, cells)))
    return list(islice(filled, SAMPLE_ROWS))


def _regularity(rows: list[_Row]) -> float:
    """The share of rows that have the usual number of cells, if that is more than one."""
    widths = [len(row.cells) for row in rows]
    return widths.count(mode(widths)) / len(widths) if widths and mode(widths) > 1 else 0


def _named_header(tables: dict[str, list[_Row]], wanted: set[str]) -> tuple[str, _Row] | None:
    """An early row that names a wanted column, unless another header comes before it."""
    found = []
    for delimiter, rows in tables.items():
        usual_width = mode([len(row.cells) for row in rows] or [0])
        for index, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
            is_alone = index > 0 and row.last_line > rows[index - 1].last_line + 1
            if wanted.intersection(map(folded, row.cells)) and (
                is_alone or not any(_could_head(above, row) for above in rows[:index])
            ):
                fits = len(row.cells) == usual_width > 1
                found.append(((fits, -row.last_line, len(row.cells)), delimiter, row))
    return max(found)[1:] if found else None


def _could_head(above: _Row, row: _Row) -> bool:
    names = [cell for cell in above.cells if cell.strip()]
    # Merged cells over a full row of names are a band of headings.
    is_band = not all(above.cells[1:-1]) and all(row.cells) and _are_names(row)
    fits = len(above.cells) == len(row.cells) and len(names) > 1
    return fits and _are_names(above) and not is_band


def _are_names(row: _Row) -> bool:
    return all(_NAME.fullmatch(cell.strip()) for cell in row.cells if cell.strip())


def _is_indexed(row: _Row) -> bool:
    """pandas leaves the name of its index column empty."""
    return not row.cells[0] and all(row.cells[1:])


def _plausible_header(rows: list[_Row], path: Path, is_text_named: bool) -> _Row:
    """The first full row, if it reads like names: a document must not pass for the header."""
    width = mode(len(row.cells) for row in rows)
    # A title fills one cell, and a band of headings above the header at most half of them.
    full = (
        row
        for row in rows[: _MAX_TITLE_ROWS + 1]
        if len(row.cells) == width and (2 * sum(map(bool, row.cells)) > width or _is_indexed(row))
    )
    header = next(full, rows[0])
    if is_text_named or _are_names(header):
        return header
    raise InputError(
        f"{path} has no column named 'text', and line {header.last_line} may not be a header: "
        f"{listed(header.cells)}. Name the column with --text NAME or, if there is no header, "
        "number it with --text N, counting from 1."
    )
