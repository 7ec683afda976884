"""CSV and TSV. Every cell is text: "NA" and "007" mean themselves."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

from boundlm.ingest.formats.table_layout import TableLayout, find_layout
from boundlm.ingest.intake import BadRow, Intake, Part, lines_of
from boundlm.ingest.limits import MAX_LINE_CHARACTERS, MAX_VALUES
from boundlm.ingest.rows.table import Numbered, documents_of

_PREVIEW_CHARACTERS = 2**18
_QUOTED_START = re.compile(r'"(?:[^"]++|"")*+"')
_ESCAPE = re.compile(r'\\(["\\])')


def read(paths: Sequence[Path], intake: Intake) -> Iterator[Part]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    for path in paths:
        with intake.open_text(path) as file:
            head = file.read(_PREVIEW_CHARACTERS)
        if not head.strip():
            continue
        layout = find_layout(head, path, intake)
        is_escaped = _escapes_quotes(head, layout) and intake.mends(3, 'misread \\" in a table')
        is_quoted = is_escaped or layout.delimiter != "\t" or _uses_quotes(path, layout, intake)
        with intake.open_text(path) as file:
            lines = _lines(file, layout.delimiter)
            if is_escaped:
                intake.note("a backslash escapes a quote or a backslash")
                lines = map(_unescaped, lines)
            yield from documents_of(_rows(lines, layout, is_quoted, intake), intake, is_whole=True)


def _unescaped(line: str) -> str:
    return _ESCAPE.sub(lambda found: '""' if found[1] == '"' else "\\", line)


def _escapes_quotes(head: str, layout: TableLayout) -> bool:
    """As Spark, MySQL and R write them: more of the file parses that way than the usual way."""

    def sound_rows(lines: Iterable[str]) -> int:
        count = 0
        with suppress(csv.Error):
            for cells in csv.reader(lines, delimiter=layout.delimiter, strict=True):
                count += len(cells) == layout.width
        return count

    lines = head.split("\n")[layout.skipped_lines :]
    return '\\"' in head and sound_rows(map(_unescaped, lines)) > sound_rows(lines)


def _uses_quotes(path: Path, layout: TableLayout, intake: Intake) -> bool:
    """Whether quotes in a TSV wrap cells, as spreadsheets write, or are text, as in GLUE.

    This takes the whole file: one stray quote, read wrongly, would swallow the rows after it.
    """
    is_row_per_line = True
    unclosed = bare = doubled = False
    with intake.open_text(path) as file:
        for number, line in enumerate(_lines(file, layout.delimiter), 1):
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


def _lines(file: TextIO, delimiter: str) -> Iterator[str]:
    for line in lines_of(file):
        if len(line) > MAX_VALUES and line.count(delimiter) > MAX_VALUES:
            raise BadRow(f"it has a line with more than the limit of {MAX_VALUES:,} cells.")
        yield line


def _rows(
    lines: Iterator[str], layout: TableLayout, is_quoted: bool, intake: Intake
) -> Iterator[Numbered]:
    is_spaced = layout.is_spaced and intake.mends(2, "kept the space after each delimiter")
    last_line = ""
    reader = csv.reader(
        (last_line := line for line in islice(lines, layout.skipped_lines, None)),
        delimiter=layout.delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=is_spaced,
        strict=True,
    )
    names, header = layout.names, layout.header
    if is_spaced:
        header = [cell.lstrip(" ") for cell in header]
        intake.note("as in the header, spaces after a delimiter are not part of a cell")
    while True:
        number = layout.skipped_lines + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if '\\"' in last_line and intake.mends(3, 'left out rows that hold \\"'):
                raise BadRow(
                    f"line {number}: a backslash stands before a quote, but the file's "
                    'start does not escape quotes so. Write each quote within a cell as "".'
                ) from None
            cause = f'a quoted cell does not end ({error}). Close it, and write its quotes as "".'
            # An open quote has swallowed the rows after it, and nobody can count those.
            if layout.skipped_lines + reader.line_num > number:
                raise BadRow(f"line {number}: {cause}") from None
            intake.reject(number, cause)
            continue
        # Files that were joined end to end keep their byte-order marks.
        is_marked = bool(cells) and cells[0].startswith("\ufeff")
        if is_marked and [cells[0].strip('\ufeff"'), *cells[1:]] == header:
            is_header = intake.mends(2, "read a header that follows a byte-order mark as a row")
        else:
            is_header = cells == header and layout.width > 1
        if not any(map(str.strip, cells)):
            yield number, {}
        elif is_header:
            intake.note("repeats of the header are not documents")
        elif len(cells) < len(names) or any(map(str.strip, cells[len(names) :])):
            advice = f"Repair the row; a cell that holds {layout.delimiter!r} needs double quotes."
            intake.reject(number, f"expected {len(names)} cells but found {len(cells)}. {advice}")
        else:
            yield number, dict(zip(names, cells, strict=False))
