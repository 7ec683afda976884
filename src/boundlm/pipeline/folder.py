"""A run's folder. Work in progress stays in a subfolder until it can replace what was there."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from boundlm.codec.container import MODEL
from boundlm.errors import InputError
from boundlm.files import refuse_overwrite, write_atomically
from boundlm.pipeline.verifying import CERTIFICATE
from boundlm.records import Record
from boundlm.training.checkpoints import CHECKPOINT

SCORES, REPORT, LOG, TRAINING = "scores.npz", "report.html", "training.jsonl", "training.json"
_OF_A_CERTIFICATE = (CERTIFICATE, SCORES, REPORT)


class TrainingRecord(Record):
    """How a model file came about. No bound depends on it."""

    format: Literal[1] = 1
    identity: str
    """A hash of the corpus, the recipe and the options."""
    model_sha256: str
    corpus_sha256: str
    held_out: int
    recipe: dict[str, Any]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def unfinished(self) -> Path:
        return self.path / "unfinished"

    @property
    def has_checkpoint(self) -> bool:
        """Whether the unfinished work is training's, and not only a certificate's."""
        return (self.unfinished / CHECKPOINT).exists()

    def check_free(self, *names: str, force: bool, resume: bool) -> None:
        """Refuse to start where one of `names`, or unfinished work, would be lost unasked."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, but a run is a folder. Change --out.")
        if resume and force:
            raise InputError("--resume continues and --force starts again. Give one of them.")
        if resume:
            return
        if self.unfinished.exists() and not force:
            raise InputError(
                f"{self.path} holds an unfinished run. Continue it with --resume, "
                "or start again with --force."
            )
        for name in names:
            refuse_overwrite(self.path / name, force)

    def drop_unfinished(self) -> None:
        shutil.rmtree(self.unfinished, ignore_errors=True)

    def training_record(self, model_sha256: str) -> TrainingRecord | None:
        """The record, if it is about this very model."""
        try:
            record = TrainingRecord.checked((self.path / TRAINING).read_bytes(), TRAINING)
        except (OSError, InputError):
            return None
        return record if record.model_sha256 == model_sha256 else None

    def log(self) -> list[dict[str, Any]]:
        try:
            return [json.loads(line) for line in (self.path / LOG).read_bytes().splitlines()]
        except (OSError, ValueError):
            return []

    def publish(self, files: dict[str, bytes | str]) -> None:
        """Write everything aside first, so that a full disk leaves the old run whole."""
        staged = self.unfinished / "staged"
        for name, content in files.items():
            write_atomically(staged / name, content)
        # A certificate is the first to go and the last to come: it never lies beside another model.
        for name in _OF_A_CERTIFICATE:
            (self.path / name).unlink(missing_ok=True)
        for name in sorted(files, key=lambda name: (name == CERTIFICATE, name == MODEL)):
            (staged / name).replace(self.path / name)
        self.drop_unfinished()
