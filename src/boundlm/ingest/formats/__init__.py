"""The file formats. To add one, write a module with `read(paths, intake)` and list it here."""

from pathlib import Path

from boundlm.ingest.unpacking import DECOMPRESSORS

FORMATS = {
    "json_rows": (".jsonl", ".ndjson", ".json"),
    "delimited": (".csv", ".tsv", ".tab"),
    "columnar": (".parquet", ".pq", ".arrow", ".feather"),
    "fasta": (".fasta", ".fa", ".faa", ".fna", ".fas"),
    "token_files": (".bin", ".ds", ".npy"),
    "text": (".txt", ".text", ".md", ".rst", ".raw", ".tokens"),
}


def suffix_of(path: Path) -> str:
    """The suffix that names the format: ".csv" for "Reviews.CSV.gz"."""
    is_compressed = path.suffix.lower() in DECOMPRESSORS
    return (path.with_suffix("") if is_compressed else path).suffix.lower()


def format_of(path: Path) -> str | None:
    return next((name for name, suffixes in FORMATS.items() if suffix_of(path) in suffixes), None)
