"""A result's folder, and its table by document, which holds users' ids and is no part of it."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
from pyarrow import csv, parquet

from boundlm.api.evaluating.options import ByDocument
from boundlm.api.options import Execution
from boundlm.api.run_folder import REPORT, SCORES, result_folder
from boundlm.core.certificate.comparison import Comparison, Ranking
from boundlm.core.certificate.record import CERTIFICATE, Certificate
from boundlm.core.certificate.sharing import SharedWork, pack
from boundlm.core.claims.scores import Scores, needed
from boundlm.corpus.store import Corpus
from boundlm.predictors.processes import join_processes
from boundlm.report.page import render_page
from boundlm.support.errors import InputError
from boundlm.support.files import write_atomically
from boundlm.support.output import OutputFolder, check_file

_Result = TypeVar("_Result", Certificate, Comparison, Ranking)
_Named = Mapping[str, Any]
_FORMULA = re.compile(r"(?!-\d+\Z)\s*[-=+@]")


def _table(corpus: Corpus, scores: Scores, figures: _Named) -> pa.Table:
    """In the corpus's order. `document` is the index that scores.npz has."""
    documents = needed(scores.documents)
    unknown = {name: [None] * len(documents) for name in ("file", "row", "id")}
    origins = unknown if corpus.origins is None else corpus.origins.table(documents)
    known = {name: column for name, column in figures.items() if column is not None}
    return pa.table({"document": documents, **origins, "tokens": scores.lengths, **known})


def _as_csv(table: pa.Table) -> bytes:
    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    columns = {inert(name): list(map(inert, cells)) for name, cells in table.to_pydict().items()}
    csv.write_csv(pa.table(columns), sink := pa.BufferOutputStream())
    content = sink.getvalue().to_pybytes()
    # Without the mark, Excel misreads UTF-8.
    return content if content.isascii() else "\ufeff".encode() + content


def _as_parquet(table: pa.Table) -> bytes:
    with parquet.ParquetWriter(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"boundlm.by_document": "1"})
    return sink.getvalue().to_pybytes()


def _as_json_lines(table: pa.Table) -> bytes:
    rows = ({k: None if v == math.inf else v for k, v in x.items()} for x in table.to_pylist())
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


_WRITERS = {".csv": _as_csv, ".parquet": _as_parquet, ".jsonl": _as_json_lines}


@dataclass(frozen=True)
class Outputs:
    command: str
    work: SharedWork
    folder: OutputFolder | None
    table_path: Path | None

    def publish(
        self, result: _Result, corpus: Corpus, scores: Scores, figures: _Named, files: _Named
    ) -> _Result:
        """`figures` are the columns of its table by document."""
        table = _table(corpus, scores, figures)
        result = result.with_documents(table)
        if self.work.processes.leads and self.folder:
            page = render_page(result, self.command)
            json_text, arrays = result.to_json(), pack(scores.arrays())
            self.folder.publish({**files, CERTIFICATE: json_text, SCORES: arrays, REPORT: page})
        if self.work.processes.leads and (path := self.table_path):
            check_file(path, force=True)  # The user may have saved a file since the work began.
            write_atomically(path, _WRITERS[path.suffix.lower()](table))
        return result


@contextmanager
def outputs_of(
    command: str,
    out: str | Path | None,
    tables: ByDocument,
    execution: Execution,
    inputs: Iterable[object],
    copies: Iterable[str] = (),
) -> Iterator[Outputs]:
    """Refuses before any work what it could not write. `copies` names the model files."""
    if path := tables.by_document and tables.by_document.expanduser():
        if path.suffix.lower() not in _WRITERS:
            raise InputError(f"--by-document {path} must end in .csv, .parquet or .jsonl.")
        check_file(path, execution.force or execution.resume)
    processes = join_processes(execution.device)
    with result_folder(out, execution, inputs, processes, tuple(copies)) as folder:
        work = SharedWork(processes, folder.unfinished if folder else None)
        yield Outputs(command, work, folder, path)
