"""The state of an unfinished training run, its clock and its log."""

import json
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from boundlm.core.certificate.sharing import SharedWork, pack, unpack
from boundlm.support.errors import InputError
from boundlm.support.files import write_atomically

CHECKPOINT = "checkpoint.npz"
SAVE_EVERY_SECONDS = 20


class TrainingCheckpoint:
    """`notes` and `arrays` are what a later attempt gets back."""

    def __init__(self, work: SharedWork, log_path: Path, identity: str, started: float) -> None:
        assert work.saved_in is not None
        self.work, self.processes = work, work.processes
        self._path, self._log_path = work.saved_in / CHECKPOINT, log_path
        self._started, self._saved = started, time.monotonic()
        self.notes: dict[str, Any] = {"identity": identity, "seconds": 0, "log": []}
        self.arrays: dict[str, np.ndarray] = {}
        saved = self._path.read_bytes() if self._path.exists() else b""
        if content := self.processes.from_leader(saved):
            self._restore(content)

    def _restore(self, content: bytes) -> None:
        try:
            self.arrays = unpack(content)
            notes = json.loads(self.arrays.pop("notes").tobytes())
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise InputError(f"{self._path} is damaged. Start again with --force.") from None
        if notes["identity"] != self.notes["identity"]:
            raise InputError(
                "The unfinished run had another corpus, recipe or options. "
                "Give --resume the same ones, or start again with --force."
            )
        self.notes = notes
        self._started -= notes["seconds"]

    @property
    def seconds(self) -> float:
        """Since the run began, earlier attempts included."""
        return time.monotonic() - self._started

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved >= SAVE_EVERY_SECONDS

    def decide(self, name: str, find: Callable[[], Any]) -> Any:
        """The leader's answer, as JSON holds it: found once, for all processes and attempts."""
        if name not in self.notes:
            answer = json.dumps(find() if self.processes.leads else None)
            self.notes[name] = json.loads(self.processes.from_leader(answer.encode()))
            self.save()
        return self.notes[name]

    def log(self, **entry: object) -> None:
        self.notes["log"].append({**entry, "seconds": round(self.seconds, 2)})

    def finish(self, model: bytes) -> None:
        self.arrays = {"model": np.frombuffer(model, np.uint8)}
        self.save()

    def save(self) -> None:
        self._saved, self.notes["seconds"] = time.monotonic(), self.seconds
        if self.processes.leads:
            notes = np.frombuffer(json.dumps(self.notes).encode(), np.uint8)
            write_atomically(self._path, pack({**self.arrays, "notes": notes}))
            lines = (f"{json.dumps(entry)}\n" for entry in self.notes["log"])
            write_atomically(self._log_path, "".join(lines))
