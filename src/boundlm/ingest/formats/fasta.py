"""FASTA: a record's sequence is a document, and its description line is not read."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TextIO

from boundlm.ingest.intake import TOO_LONG, BadRow, Document, Intake, lines_of
from boundlm.ingest.limits import MAX_DOCUMENT_CHARACTERS


def read(paths: Sequence[Path], intake: Intake) -> Iterator[Document]:
    intake.without_columns(paths[0])
    intake.one_document_per("FASTA sequence")
    for path in paths:
        with intake.open_text(path, has_rows=False) as file:
            for number, name, sequence in _sequences(file):
                if sequence:
                    intake.origins.add(path, number, name)
                    yield Document(sequence)
                else:
                    intake.empty_rows += 1


def _sequences(file: TextIO) -> Iterator[tuple[int, str, str]]:
    """Each record's line, name and sequence."""
    start, name, length, residues = 0, "", 0, list[str]()
    for number, line in enumerate(map(str.strip, chain(lines_of(file), ">")), 1):
        if line.startswith(">"):
            if start:
                yield start, name, "".join(residues)
            start, name, length, residues = number, line[1:].strip().partition(" ")[0], 0, []
        elif line and not line.startswith(";"):
            if not start:
                advice = "For one sequence per line, name the file .txt."
                raise BadRow(f"line {number}: a FASTA record must start with a '>' line. {advice}")
            residues += line.split()
            if (length := length + len(line)) > MAX_DOCUMENT_CHARACTERS:
                raise BadRow(f"line {number}: {TOO_LONG}")
