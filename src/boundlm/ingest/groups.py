"""Joining the rows that share a patient, author or thread into one document."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby

from boundlm.corpus.limits import MAX_DOCUMENT_CHARACTERS
from boundlm.ingest.intake import Document, Intake, Part, Piece, too_long
from boundlm.support.errors import InputError

_BETWEEN_ROWS = "\n\n"
_IN_ORDER = """
    SELECT name, text, label, rest FROM rows
    JOIN (SELECT name, min(rowid) AS first FROM rows GROUP BY name) USING (name)
    ORDER BY first, rows.rowid
"""


def joined(parts: Iterable[Part], intake: Intake) -> Iterator[Part]:
    """Groups come in the order of their first rows, and keep their rows in order."""
    # A group's rows can be anywhere in the corpus. A nameless database sorts them on disk.
    with closing(sqlite3.connect("")) as database:
        try:
            database.execute("CREATE TABLE rows (text TEXT, label TEXT, name TEXT, rest TEXT)")
            for part in parts:
                if isinstance(part, Document) and part.group is not None:
                    _, row, file = (intake.origins.places.pop() for _ in range(3))
                    values = (*part[:3], json.dumps([part.pieces or [], part.sides, file, row]))
                    database.execute("INSERT INTO rows VALUES (?, ?, ?, ?)", values)
                else:
                    yield part
            for name, rows in groupby(database.execute(_IN_ORDER), key=lambda row: row[0]):
                intake.note(f"the rows that share a {intake.reading.group!r} are one document")
                yield _document(name, rows, intake)
        except sqlite3.OperationalError as error:
            raise InputError(f"Cannot sort the rows for --group: {error}. Set TMPDIR.") from None


def _document(
    name: str, rows: Iterable[tuple[str, str, str | None, str]], intake: Intake
) -> Document:
    """Rows that are scored in part follow one another directly, each with its end marker."""
    pieces: list[Piece] = []
    texts, sides, labels, characters = list[str](), [], set(), 0
    for _, text, label, rest in rows:
        its_pieces, its_sides, file, row = json.loads(rest)
        if not texts:
            intake.origins.add_place(file, row, name)
        pieces += map(tuple, its_pieces)
        sides.append(its_sides or ("", ""))
        texts.append(text)
        labels.add(label)
        characters += len(text)
        if characters > MAX_DOCUMENT_CHARACTERS:
            raise too_long(f"Group {name!r}")
    if len(labels) > 1:
        raise InputError(
            f"The rows of group {name!r} have different labels, but --group makes them one "
            "document. Give each group one label, or keep one row of each."
        )
    given, answers = map(_BETWEEN_ROWS.join, zip(*sides, strict=True))
    document = Document(_BETWEEN_ROWS.join(texts), labels.pop())
    return document._replace(pieces=pieces, sides=(given, answers)) if pieces else document
