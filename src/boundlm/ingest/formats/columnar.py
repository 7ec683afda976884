"""Parquet and Arrow, streamed a batch at a time and only in the chosen columns."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow
from pyarrow import compute, ipc, parquet

from boundlm.ingest.formats import hub
from boundlm.ingest.intake import Intake, Part
from boundlm.ingest.limits import MAX_LINE_CHARACTERS, MAX_VALUES
from boundlm.ingest.rows import columns
from boundlm.ingest.rows.cells import is_within, text_sizes
from boundlm.ingest.rows.table import Numbered, parts_of
from boundlm.ingest.unpacking import DECOMPRESSORS, check_expansion
from boundlm.support.errors import InputError

_BATCH_BYTES = 2**24
_BATCH_ROWS = 1024
_MEASURED_CHUNK_BYTES = 2**26
_UNREADABLE = (pyarrow.ArrowException, ValueError, OverflowError, KeyError)


def read(paths: Sequence[Path], intake: Intake) -> Iterator[Part]:
    for path in paths:
        with intake.open_bytes(path) as file, ExitStack() as stack:
            if path.suffix.lower() in DECOMPRESSORS:  # Both formats need to seek.
                packed, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(packed, file)
            try:
                if _magic(file) != b"PAR1":
                    yield from _documents(_Arrow(file, path), intake)
                elif parquet.read_metadata(file).num_rows:
                    yield from _documents(_Parquet(file, path), intake)
            except InputError:
                raise
            except _UNREADABLE as error:
                raise InputError(f"{path} cannot be read as Parquet or Arrow: {error}") from None


def _magic(file: BinaryIO) -> bytes:
    file.seek(0)
    magic = file.read(4)
    file.seek(0)
    return magic


class _Parquet:
    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._table = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        self._path, self.schema = path, self._table.schema_arrow.remove_metadata()
        self._leaves = [column.path for column in self._table.schema]
        self._encoded = parquet.ParquetFile(file, read_dictionary=self._leaves, pre_buffer=False)

    def batches(self, names: list[str], rows: int) -> Iterator[Any]:
        starts, before = tuple(f"{name}." for name in names), 0
        leaves = [i for i, leaf in enumerate(self._leaves) if f"{leaf}.".startswith(starts)]
        for index in range(self._table.num_row_groups):
            group = self._table.metadata.row_group(index)
            chunks = [group.column(leaf) for leaf in leaves]
            values, longest = sum(chunk.num_values for chunk in chunks), 1
            size = values + sum(chunk.total_uncompressed_size for chunk in chunks)
            _check_size(self._path, before, size, group.num_rows, values)
            # A dictionary stores a text once, however many rows repeat it.
            if size <= _MEASURED_CHUNK_BYTES and any(c.has_dictionary_page for c in chunks):
                for batch in self._encoded.iter_batches(2**18, [index], names, use_threads=False):
                    for texts_bytes, longest_bytes in map(_repeats, batch.columns):
                        size, longest = size + texts_bytes, max(longest, longest_bytes)
                _check_size(self._path, before, size, group.num_rows)
            before += size
            row_bytes = max(longest, (size + 32 * values) // max(group.num_rows, 1))
            step = max(1, min(rows, _BATCH_BYTES // row_bytes))
            yield from self._table.iter_batches(step, [index], names, use_threads=False)


class _Arrow:
    """As a stream, which `datasets` saves, or as a Feather file."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path = file, path
        self.schema = self._open().schema

    def _open(self) -> Any:
        return (ipc.open_file if _magic(self._file) == b"ARRO" else ipc.open_stream)(self._file)

    def batches(self, names: list[str], rows: int) -> Iterator[Any]:
        reader, before = self._open(), 0
        if hasattr(reader, "get_batch"):
            reader = map(reader.get_batch, range(reader.num_record_batches))
        for batch in (whole.select(names) for whole in reader):
            size = batch.nbytes + sum(_repeats(column)[0] for column in batch.columns)
            _check_size(self._path, before, size, len(batch))
            before += size
            step = max(1, min(rows, _BATCH_BYTES * len(batch) // max(size, 1)))
            yield from (batch.slice(start, step) for start in range(0, len(batch), step))


def _repeats(array: Any) -> tuple[int, int]:
    """The bytes that an array's dictionaries stand for, and the longest text among them."""
    if isinstance(array, pyarrow.ExtensionArray):
        return _repeats(array.storage)
    if isinstance(array, pyarrow.DictionaryArray) and _holds_text(array.dictionary.type):
        lengths = compute.binary_length(array.dictionary).take(array.indices)
        return compute.sum(lengths).as_py() or 0, compute.max(lengths).as_py() or 0
    if isinstance(array, pyarrow.StructArray):
        sizes = [(0, 0), *map(_repeats, array.flatten())]
        return sum(size for size, _ in sizes), max(longest for _, longest in sizes)
    return _repeats(array.values) if hasattr(array, "values") else (0, 0)


def _holds_text(kind: Any) -> bool:
    return any(word in str(kind) for word in ("string", "binary", "json"))


def _check_size(path: Path, before_bytes: int, size_bytes: int, rows: int, values: int = 0) -> None:
    check_expansion(path, before_bytes + size_bytes)
    if size_bytes > MAX_LINE_CHARACTERS * max(rows, 1) or values > MAX_VALUES * max(rows, 1):
        raise InputError(
            f"{path} has rows beyond the limit of {MAX_LINE_CHARACTERS:,} bytes or "
            f"{MAX_VALUES:,} values. Save it with smaller rows."
        )


def _documents(source: _Parquet | _Arrow, intake: Intake) -> Iterator[Part]:
    fields = {field.name: field for field in source.schema}
    samples = zip_longest(*(_sample(source, field) for field in fields.values()))
    sample = [dict(zip(fields, cells, strict=True)) for cells in samples]
    chosen = columns.choose(list(fields), sample, intake, is_whole=True)
    wanted = [name for name in fields if any(is_within(read, [name]) for read in chosen.read)]
    others = text_sizes(sample, wanted)
    intake.unread.update(others)
    if chosen.is_guessed:  # The guess is weighed against all the other text.
        wanted += [name for name in fields if any(is_within(other, [name]) for other in others)]
    rows = _rows(source.batches(wanted, _BATCH_ROWS), 0, intake)
    rows = hub.with_class_names(rows, hub.features_in(source.schema), chosen.label, intake)
    return parts_of(rows, chosen, intake)


def _sample(source: _Parquet | _Arrow, field: Any) -> list[Any]:
    """A column's first cells after any empty start: joined tables fill a column only from some
    row on. One that cannot be text, or cannot be read, must not stop us."""
    is_media = pyarrow.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0
    empty = (None, "") if str(field.type) in ("string", "large_string") else (None,)
    cells, size_bytes = list[Any](), 0
    if not is_media and (_holds_text(field.type) or "int" in str(field.type)):
        with suppress(OSError, *_UNREADABLE):
            for batch in source.batches([field.name], columns.SAMPLE_ROWS):
                new = batch.column(0).to_pylist()
                if cells or any(cell not in empty for cell in new):
                    cells, size_bytes = cells + new, size_bytes + batch.nbytes
                if len(cells) >= columns.SAMPLE_ROWS or size_bytes >= _BATCH_BYTES // 2:
                    break
    return cells


def _rows(batches: Any, before: int, intake: Intake) -> Iterator[Numbered]:
    for batch in batches:
        try:
            yield from enumerate(batch.to_pylist(), before + 1)
        except UnicodeError:
            if len(batch) > 1:
                singles = (batch.slice(index, 1) for index in range(len(batch)))
                yield from _rows(singles, before, intake)
            else:
                intake.reject(before + 1, "its text is not UTF-8. Repair it.")
        before += len(batch)
