"""Parquet and Arrow, streamed a batch at a time and only in the chosen columns."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from boundlm.corpus.limits import MAX_LINE_CHARACTERS, MAX_VALUES
from boundlm.ingest.formats import hub
from boundlm.ingest.intake import Intake, Part
from boundlm.ingest.rows import columns
from boundlm.ingest.rows.cells import Row, count_text, folded
from boundlm.ingest.rows.table import Table
from boundlm.ingest.unpacking import DECOMPRESSORS, check_expansion
from boundlm.support.errors import InputError

_BATCH_BYTES = 2**24
_BATCH_ROWS = 1024
_MEASURED_CHUNK_BYTES = 2**26
_UNREADABLE = (UnicodeError, ValueError, OverflowError, NotImplementedError, KeyError)


def read_parquet(paths: Sequence[Path], intake: Intake) -> Iterator[Part]:
    for path in paths:
        with _opened(path, "Parquet", intake) as file:
            if (source := _Parquet(file, path)).has_rows:
                yield from _documents(source, path, intake)


def read_arrow(paths: Sequence[Path], intake: Intake) -> Iterator[Part]:
    for path in paths:
        with _opened(path, "Arrow", intake) as file:
            yield from _documents(_Arrow(file, path), path, intake)


@contextmanager
def _opened(path: Path, kind: str, intake: Intake) -> Iterator[BinaryIO]:
    import pyarrow

    with intake.open_bytes(path) as file:
        intake.fills_nulls = True
        try:
            if path.suffix.lower() not in DECOMPRESSORS:
                yield file
                return
            with tempfile.TemporaryFile() as seekable:
                shutil.copyfileobj(file, seekable)
                yield seekable
        except InputError:
            raise
        except (pyarrow.ArrowException, *_UNREADABLE) as error:
            raise InputError(f"{path} cannot be read as {kind}: {error}") from None
        finally:
            intake.fills_nulls = False


class _Parquet:
    def __init__(self, file: BinaryIO, path: Path) -> None:
        from pyarrow.parquet import ParquetFile

        self._table = ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        self._path, self.schema = path, self._table.schema_arrow
        self._leaves = [column.path for column in self._table.schema]
        self._encoded = ParquetFile(file, read_dictionary=self._leaves, pre_buffer=False)
        self.has_rows = self._table.metadata.num_rows > 0
        self.class_names: dict[str, list[str]] = {}

    def batches(self, names: list[str], rows: int = _BATCH_ROWS) -> Iterator[Any]:
        starts, total_bytes = tuple(f"{name}." for name in names), 0
        leaves = [i for i, leaf in enumerate(self._leaves) if f"{leaf}.".startswith(starts)]
        for index in range(self._table.num_row_groups):
            group = self._table.metadata.row_group(index)
            chunks = [group.column(leaf) for leaf in leaves]
            size = sum(chunk.total_uncompressed_size + chunk.num_values for chunk in chunks)
            check_expansion(self._path, total_bytes + size)
            values = sum(chunk.num_values for chunk in chunks)
            _check_rows(self._path, size, values, group.num_rows)
            longest = 0
            # A dictionary stores a text once, however many rows repeat it.
            if size <= _MEASURED_CHUNK_BYTES and any(c.has_dictionary_page for c in chunks):
                for batch in self._encoded.iter_batches(2**18, [index], names, use_threads=False):
                    for texts_bytes, longest_bytes in map(_repeats, batch.columns):
                        size, longest = size + texts_bytes, max(longest, longest_bytes)
                check_expansion(self._path, total_bytes + size)
                _check_rows(self._path, size, values, group.num_rows)
            total_bytes += size
            row_bytes = max(longest, (size + 32 * values) // max(group.num_rows, 1), 1)
            step = max(1, min(rows, _BATCH_BYTES // row_bytes))
            yield from self._table.iter_batches(step, [index], names, use_threads=False)


class _Arrow:
    """As a stream, which `datasets` saves, or as a Feather file."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path = file, path
        self.schema = self._open().schema
        self.class_names = hub.class_names((self.schema.metadata or {}).get(b"huggingface"))

    def _open(self) -> Any:
        from pyarrow import ipc

        self._file.seek(0)
        is_feather = self._file.read(6) == b"ARROW1"
        self._file.seek(0)
        return ipc.open_file(self._file) if is_feather else ipc.open_stream(self._file)

    def batches(self, names: list[str], rows: int = _BATCH_ROWS) -> Iterator[Any]:
        reader, total_bytes = self._open(), 0
        if hasattr(reader, "get_batch"):
            reader = map(reader.get_batch, range(reader.num_record_batches))
        for batch in (whole.select(names) for whole in reader):
            size = batch.nbytes + sum(_repeats(column)[0] for column in batch.columns)
            check_expansion(self._path, total_bytes := total_bytes + size)
            _check_rows(self._path, size, 0, len(batch))
            step = max(1, min(rows, _BATCH_BYTES * len(batch) // max(size, 1)))
            yield from (batch.slice(start, step) for start in range(0, len(batch), step))


def _repeats(array: Any) -> tuple[int, int]:
    """The bytes that an array's dictionaries stand for, and the longest text among them."""
    import pyarrow
    from pyarrow import compute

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


def _check_rows(path: Path, size_bytes: int, values: int, rows: int) -> None:
    if size_bytes > MAX_LINE_CHARACTERS * max(rows, 1) or values > MAX_VALUES * max(rows, 1):
        raise InputError(
            f"{path} has rows beyond the limit of {MAX_LINE_CHARACTERS:,} bytes or "
            f"{MAX_VALUES:,} values. Save it with smaller rows."
        )


def _documents(source: _Parquet | _Arrow, path: Path, intake: Intake) -> Iterator[Part]:
    names = list(dict.fromkeys(source.schema.names))
    found = {name: _sample(source, name) for name in names}
    samples = {name: cells for name, (cells, _) in found.items()}
    count = max(map(len, samples.values()), default=0)
    sample = [{k: v[row] for k, v in samples.items() if row < len(v)} for row in range(count)]
    chosen = columns.choose(names, sample, path, intake, is_whole=True)
    starts = [f"{folded(name)}." for name in chosen.read]
    wanted = [name for name in names if any(x.startswith(f"{folded(name)}.") for x in starts)]
    table, total = Table(chosen, path, "row", intake), 0

    def rows() -> Iterator[tuple[int, Row]]:
        nonlocal total
        for batch in source.batches(wanted):
            for row in _rows(batch, total, path, intake):
                yield row[0], hub.with_class_name(row[1], chosen.label, source.class_names)
            total += len(batch)
        # The other columns are never decoded in full, so their first rows stand for the rest.
        for name in samples.keys() - wanted:
            fields: Counter[str] = Counter()
            count_text([None, *samples[name]], name, fields)
            rest = total - found[name][1]
            table.others.update({k: v * rest // len(samples[name]) for k, v in fields.items()})

    yield from table.parts(rows())


def _sample(source: _Parquet | _Arrow, name: str) -> tuple[list[Any], int]:
    """A column's first cells, and how many empty ones come before: joined tables fill a column
    only from some row on. One that cannot be text, or cannot be read, must not stop us."""
    import pyarrow

    kind = source.schema.field(source.schema.names.index(name)).type
    is_media = pyarrow.types.is_struct(kind) and kind.get_field_index("bytes") >= 0
    cells: list[Any] = []
    empty = size_bytes = 0
    if not is_media and (_holds_text(kind) or "int" in str(kind)):
        with suppress(pyarrow.ArrowException, OSError, *_UNREADABLE):
            for batch in source.batches([name], columns.SAMPLE_ROWS):
                if not cells and _is_empty(batch.column(0)):
                    empty += len(batch)
                    continue
                cells += batch.column(0).to_pylist()
                size_bytes += batch.nbytes
                if len(cells) >= columns.SAMPLE_ROWS or size_bytes >= _BATCH_BYTES // 2:
                    break
    return cells, empty


def _is_empty(array: Any) -> bool:
    from pyarrow import compute

    if str(array.type) in ("string", "large_string"):
        return not compute.max(compute.binary_length(array)).as_py()
    return bool(array.null_count == len(array))


def _rows(batch: Any, before: int, path: Path, intake: Intake) -> Iterator[tuple[int, Row]]:
    try:
        rows = batch.to_pylist()
    except UnicodeError:
        if len(batch) == 1:
            intake.reject(f"{path}, row {before + 1}: its text is not UTF-8. Repair or remove it.")
        for index in range(len(batch) if len(batch) > 1 else 0):
            yield from _rows(batch.slice(index, 1), before + index, path, intake)
    else:
        yield from enumerate(rows, before + 1)
