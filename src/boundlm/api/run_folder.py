"""The files of a result's folder, and what a run's folder tells of its training."""

import fnmatch
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal

from boundlm.api.options import Execution
from boundlm.codec.container import MODEL
from boundlm.core.certificate.record import CERTIFICATE
from boundlm.corpus.reading import Reading
from boundlm.interop.provenance import SeenDocuments
from boundlm.support.errors import InputError
from boundlm.support.output import OutputFolder, output_folder
from boundlm.support.ownership import UNFINISHED, read_listing
from boundlm.support.processes import Processes
from boundlm.support.records import Record

SCORES, REPORT, LOG, TRAINING = "scores.npz", "report.html", "training.jsonl", "training.json"
RUN_FILES = (CERTIFICATE, SCORES, REPORT, MODEL, TRAINING, LOG, UNFINISHED)


def has_checkpoint(folder: str | Path) -> bool:
    """Whether it holds unfinished training, and not only a certificate's work."""
    return Path(folder, UNFINISHED, "checkpoint.npz").exists()


def is_finished(folder: Path) -> bool:
    return (folder / CERTIFICATE).exists() and not (folder / UNFINISHED).exists()


def writing(
    out: str | Path,
    names: Sequence[str],
    execution: Execution,
    inputs: Iterable[object],
    processes: Processes | None,
    finished: Sequence[str] | None = None,
) -> AbstractContextManager[OutputFolder]:
    ways = execution.model_dump(include={"force", "resume"})
    return output_folder(out, names, inputs=inputs, finished=finished, processes=processes, **ways)


def result_folder(
    out: str | Path | None,
    execution: Execution,
    inputs: Iterable[object],
    processes: Processes | None = None,
    also: tuple[str, ...] = (),
) -> AbstractContextManager[OutputFolder | None]:
    """For a claim about models that lie elsewhere. A compared model file is copied as `?.blm`."""
    if out is None:
        return nullcontext()
    if Path(out, MODEL).exists() or has_checkpoint(out):
        raise InputError(f"{out} holds a model of its own. Choose another --out.")
    copies = {"a.blm", "b.blm", *fnmatch.filter(read_listing(Path(out)), "?.blm")}
    names = (CERTIFICATE, SCORES, REPORT, *copies, UNFINISHED, *also)
    return writing(out, names, execution, inputs, processes)


class TrainingRecord(Record):
    """How a model file came about. No bound depends on it."""

    format: Literal[1, 2] = 2
    """Under format 1, evenly spaced documents were held out, and not today's."""
    identity: str
    """A hash of the corpus, the recipe and the options."""
    model_sha256: str
    corpus_sha256: str
    held_out: int
    recipe: dict[str, Any]
    reading: Reading | None = None
    seen: SeenDocuments | None = None


def training_record(folder: Path, model_sha256: str) -> TrainingRecord | None:
    """The folder's record, if it is about this very model."""
    try:
        record = TrainingRecord.checked((folder / TRAINING).read_bytes(), TRAINING)
    except (OSError, InputError):
        return None
    return record if record.model_sha256 == model_sha256 else None
