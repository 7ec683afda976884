"""The files of a result's folder, and what a run's folder tells of its training."""

import fnmatch
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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
CHECKPOINT = "checkpoint.npz"  # As in training/, which would load torch.
Log = list[dict[str, Any]]
RUN_FILES = (CERTIFICATE, SCORES, REPORT, MODEL, TRAINING, LOG, UNFINISHED)


@contextmanager
def result_folder(
    out: str | Path | None,
    execution: Execution,
    inputs: Iterable[object],
    processes: Processes | None = None,
    also: tuple[str, ...] = (),
) -> Iterator[OutputFolder | None]:
    """For a claim about models that lie elsewhere. A compared model file is copied as `?.blm`."""
    if out is None:
        yield None
        return
    if Path(out, MODEL).exists() or Path(out, UNFINISHED, CHECKPOINT).exists():
        raise InputError(f"{out} holds a model of its own. Choose another --out.")
    copies = {"a.blm", "b.blm", *fnmatch.filter(read_listing(Path(out)), "?.blm")}
    names = (CERTIFICATE, SCORES, REPORT, *copies, UNFINISHED, *also)
    force, resume = execution.force, execution.resume
    with output_folder(
        out, names, force=force, resume=resume, inputs=inputs, processes=processes
    ) as folder:
        yield folder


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


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def unfinished(self) -> Path:
        return self.path / UNFINISHED

    @property
    def has_checkpoint(self) -> bool:
        """Whether the unfinished work is training's, and not only a certificate's."""
        return (self.unfinished / CHECKPOINT).exists()

    @property
    def is_finished(self) -> bool:
        return (self.path / CERTIFICATE).exists() and not self.unfinished.exists()

    def training_record(self, model_sha256: str) -> TrainingRecord | None:
        """The record, if it is about this very model."""
        try:
            record = TrainingRecord.checked((self.path / TRAINING).read_bytes(), TRAINING)
        except (OSError, InputError):
            return None
        return record if record.model_sha256 == model_sha256 else None

    def log(self) -> Log:
        try:
            return [json.loads(line) for line in (self.path / LOG).read_bytes().splitlines()]
        except (OSError, ValueError):
            return []
