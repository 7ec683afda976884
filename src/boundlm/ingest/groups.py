"""Joining the rows that share a patient, author or thread into one document."""

import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from boundlm.ingest.intake import TOO_LONG, Document, Intake, Part
from boundlm.ingest.limits import MAX_DOCUMENT_CHARACTERS
from boundlm.support.errors import InputError

_BETWEEN_ROWS = "\n\n"


def joined(parts: Iterable[Part], intake: Intake) -> Iterator[Part]:
    """Groups come in the order of their first rows, and keep their rows in order."""
    positions, characters = defaultdict[str, list[int]](list), Counter[str]()
    # A group's rows can be anywhere in the corpus, so they wait on disk.
    with tempfile.TemporaryFile() as file:

        def row_at(position: int) -> Document:
            file.seek(position)
            return Document(*json.loads(file.readline()))

        for part in parts:
            if not isinstance(part, Document) or part.group is None:
                yield part
                continue
            if part.group in positions:
                intake.origins.forget_last()
            characters[part.group] += len(part.text)
            if characters[part.group] > MAX_DOCUMENT_CHARACTERS:
                raise InputError(f"Group {part.group!r}: {TOO_LONG}")
            positions[part.group].append(file.tell())
            file.write(json.dumps(part).encode() + b"\n")
        for group in positions.values():
            intake.note(f"the rows that share a {intake.reading.group!r} are one document")
            yield _document([row_at(position) for position in group])


def _document(rows: list[Document]) -> Document:
    """Rows that are scored in part follow one another directly, each with its end marker."""
    if len({row.label for row in rows}) > 1:
        raise InputError(
            f"The rows of group {rows[0].group!r} have different labels, but --group makes them "
            "one document. Give each group one label, or keep one row of each."
        )
    document = Document(_BETWEEN_ROWS.join(row.text for row in rows), rows[0].label)
    pieces = [(piece, is_scored) for row in rows for piece, is_scored in row.pieces or ()]
    sides = zip(*(row.sides or ("", "") for row in rows), strict=True)
    given, answers = map(_BETWEEN_ROWS.join, sides)
    return document._replace(pieces=pieces, sides=(given, answers)) if pieces else document
