"""CSV and TSV. Every cell is text: "NA" and "007" mean themselves."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from boundlm.corpus.limits import MAX_LINE_CHARACTERS, MAX_VALUES
from boundlm.ingest.formats.table_layout import Layout, find_layout
from boundlm.ingest.intake import Intake, Part, lines_of
from boundlm.ingest.rows.cells import Row
from boundlm.ingest.rows.table import documents_of
from boundlm.ingest.warnings import Footer
from boundlm.support.errors import InputError

_PREVIEW_CHARACTERS = 2**18
_REPEATED_HEADER = "repeats of the header are not documents"
_QUOTED_START = re.compile(r'"(?:[^"]++|"")*+"')


def read(paths: Sequence[Path], intake: Intake) -> Iterator[Part]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    for path in paths:
        with intake.open_text(path, is_preview=True) as file:
            head = file.read(_PREVIEW_CHARACTERS)
        if not head.strip():
            continue
        layout = find_layout(head, path, intake)
        is_quoted = layout.delimiter != "\t" or _uses_quotes(path, layout, intake)
        with intake.open_text(path) as file:
            rows, footer = _rows(file, path, layout, is_quoted, intake), Footer()
            yield from documents_of(rows, path, "line", intake, is_whole=True, footer=footer)
        footer.tell(path, intake)


def _uses_quotes(path: Path, layout: Layout, intake: Intake) -> bool:
    """Whether quotes in a TSV wrap cells, as spreadsheets write, or are text, as in GLUE.

    This takes the whole file: one stray quote, read wrongly, would swallow the rows after it.
    """
    is_row_per_line = True
    unclosed = bare = doubled = False
    with intake.open_text(path, is_preview=True) as file:
        for number, line in enumerate(_lines(file, path, layout.delimiter), 1):
            if number <= layout.skipped_lines or line.isspace():
                continue
            if line.count("\t") + 1 != layout.width:
                is_row_per_line = False
            elif '"' in line:
                for cell in line.removesuffix("\n").split("\t"):
                    if not cell.startswith('"'):
                        bare |= '"' in cell
                    elif not (quoted := _QUOTED_START.match(cell)):
                        unclosed = True
                    elif quoted.end() == len(cell):
                        doubled |= '""' in cell[1:-1]
                    elif is_row_per_line:
                        return False
    if is_row_per_line and layout.width > 1:
        return not (unclosed or (bare and not doubled))
    return True


def _lines(file: TextIO, path: Path, delimiter: str) -> Iterator[str]:
    for line in lines_of(file, path):
        if len(line) > MAX_VALUES and line.count(delimiter) > MAX_VALUES:
            raise InputError(f"{path} has a line with more than the limit of {MAX_VALUES:,} cells.")
        yield line


def _rows(
    file: TextIO, path: Path, layout: Layout, is_quoted: bool, intake: Intake
) -> Iterator[tuple[int, Row]]:
    lines = _lines(file, path, layout.delimiter)
    for _ in range(layout.skipped_lines):
        next(lines, None)
    reader = csv.reader(
        lines,
        delimiter=layout.delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=layout.is_spaced,
        strict=True,
    )
    names, header = layout.names, layout.header
    if layout.is_spaced:
        header = [cell.lstrip(" ") for cell in header]
        intake.note("as in the header, spaces after a delimiter are not part of a cell")
        intake.mend("Version 0.1 kept the space that follows each delimiter.")
    while True:
        number = layout.skipped_lines + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            reason = (
                f"{path}, line {number}: a quoted cell does not end properly ({error}). "
                'Close the quote, and write a quote within a cell as "".'
            )
            # An open quote has swallowed the rows after it, and nobody can count those.
            if layout.skipped_lines + reader.line_num > number:
                raise InputError(reason) from None
            intake.reject(reason)
            continue
        # Files that were joined end to end keep their byte-order marks.
        is_marked = bool(cells) and cells[0].startswith("\ufeff")
        if is_marked and [cells[0].strip('\ufeff"'), *cells[1:]] == header:
            intake.mend("Version 0.1 read a header that follows a byte-order mark as a row.")
            intake.note(_REPEATED_HEADER)
        elif not any(map(str.strip, cells)):
            yield number, {}
        elif cells == header and layout.width > 1:
            intake.note(_REPEATED_HEADER)
        elif len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
            intake.reject(
                f"{path}, line {number}: expected {len(names)} cells but found {len(cells)}. "
                f"Repair the row; a cell that holds {layout.delimiter!r} needs double quotes."
            )
        else:
            if cells == header:
                intake.note("a row that repeats the name of the only column is a document")
            yield number, dict(zip(names, cells, strict=False))
