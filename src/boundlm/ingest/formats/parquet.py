"""Parquet, streamed a batch at a time and only in the chosen columns."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from boundlm.errors import InputError
from boundlm.ingest import columns
from boundlm.ingest.intake import Document, Intake


def read(paths: Sequence[Path], intake: Intake) -> Iterator[Document]:
    import pyarrow
    import pyarrow.parquet

    for path in paths:
        with intake.open_bytes(path) as file:
            try:
                table = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
                yield from _documents(table, path, intake)
            except (pyarrow.ArrowException, UnicodeError) as error:
                raise InputError(f"{path} cannot be read as Parquet: {error}") from None


def _documents(table: Any, path: Path, intake: Intake) -> Iterator[Document]:
    first = next(table.iter_batches(columns.SAMPLE_ROWS, use_threads=False), None)
    if first is None:
        return
    chosen = columns.choose(first.schema.names, first.to_pylist(), path, intake)
    names = {*chosen.text, chosen.label, chosen.group} - {None}
    batches = table.iter_batches(1024, columns=list(names), use_threads=False)
    rows = (row for batch in batches for row in batch.to_pylist())
    yield from columns.extract(enumerate(rows, 1), chosen, path, "row", intake)
