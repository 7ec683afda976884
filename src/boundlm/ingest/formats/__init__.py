"""The file formats. To add one, write a module with a `read` function and list it here."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from boundlm.ingest.formats import columnar, delimited, fasta, json_rows, text, token_files
from boundlm.ingest.intake import Intake, Part
from boundlm.ingest.unpacking import DECOMPRESSORS

Reader = Callable[[Sequence[Path], Intake], Iterator[Part]]
"""Reads consecutive files of one format."""

FORMATS: dict[Reader, tuple[str, ...]] = {
    json_rows.read: (".jsonl", ".ndjson", ".json"),
    delimited.read: (".csv", ".tsv", ".tab"),
    columnar.read_parquet: (".parquet", ".pq"),
    columnar.read_arrow: (".arrow", ".feather"),
    fasta.read: (".fasta", ".fa", ".faa", ".fna", ".fas"),
    token_files.read: (".bin", ".ds", ".npy"),
    text.read: (".txt", ".text", ".md", ".rst", ".raw", ".tokens"),
}


def suffix_of(path: Path) -> str:
    """The suffix that names the format: ".csv" for "Reviews.CSV.gz"."""
    is_compressed = path.suffix.lower() in DECOMPRESSORS
    return (path.with_suffix("") if is_compressed else path).suffix.lower()


def reader_of(path: Path) -> Reader | None:
    suffix = suffix_of(path)
    return next((read for read, suffixes in FORMATS.items() if suffix in suffixes), None)
