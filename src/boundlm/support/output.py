"""The one way to write a result: a folder with `output_folder`, a single file with `check_file`.

New files are finished in a draft, so a full disk costs nothing. Then all the old files go before
any new one comes. The first of a folder's `names` marks it as finished: it goes first and comes
last. Saved work stays until the end, so a command that is killed in between can be resumed.
"""

import errno
import glob
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from boundlm.support.errors import InputError
from boundlm.support.files import file_sha256, write_atomically
from boundlm.support.ownership import LISTING, UNFINISHED, is_own, read_listing
from boundlm.support.processes import Processes

_LOCK, _DRAFT = ".boundlm-lock", ".boundlm-draft"


def _refuse_foreign(path: Path, is_claimed: bool = True) -> None:
    if os.path.lexists(path) and not (is_claimed and is_own(path)):
        raise InputError(
            f"{path} is in the way: boundlm did not write it, or it has been changed since. "
            "Not even --force replaces it. Move it, or choose another --out."
        )


def _refuse_inputs(outputs: Sequence[Path], inputs: Iterable[object]) -> None:
    for given in inputs if outputs else ():
        names = given if isinstance(given, list | tuple) else [given]
        for name in (os.path.expanduser(x) for x in names if isinstance(x, str | os.PathLike)):
            # A long list holds documents, or paths that the shell has expanded.
            paths = [name] if os.path.exists(name) else glob.glob(name) if len(names) < 20 else []
            for path in map(Path, paths):
                if any(path.resolve().is_relative_to(x.resolve()) for x in outputs):
                    raise InputError(f"{path} is an input, which this would replace. Change --out.")


def check_file(path: Path, force: bool) -> None:
    """Before any work, for a single file that `write_atomically` will then write."""
    _refuse_foreign(path)
    if path.exists() and not force:
        raise InputError(f"{path} already exists. Choose another --out, or give --force.")


@dataclass(frozen=True)
class OutputFolder:
    path: Path
    names: Sequence[str]
    """Patterns for all that the command may write or delete."""

    @property
    def unfinished(self) -> Path:
        """For saved work, if `names` has `UNFINISHED`."""
        return self.path / UNFINISHED

    def _found(self, folder: Path) -> list[Path]:
        """In the order of `names`."""
        for path in (folder, *folder.parents):
            if path.exists() and not path.is_dir():
                raise InputError(f"{path} is a file, but the output is a folder. Change --out.")
        entries = sorted(folder.iterdir()) if folder.is_dir() else []
        return list({x: None for name in self.names for x in entries if x.match(name)})

    def check(self, inputs: Iterable[object] = ()) -> list[Path]:
        """What the folder holds under `names`, if all of it is boundlm's and none an input."""
        _refuse_inputs(held := self._found(self.path), inputs)
        for path in held:
            _refuse_foreign(path)
        return held

    def _list(self, entries: dict[str, list[str]]) -> None:
        """Add these to the folder's listing, and strike out the files that are gone."""
        old = read_listing(self.path)
        listing = {name: old[name] for name in os.listdir(self.path) if name in old} | entries
        if not listing:
            (self.path / LISTING).unlink(missing_ok=True)
        elif listing != old:
            content = json.dumps({"written_by_boundlm": listing}, sort_keys=True)
            write_atomically(self.path / LISTING, content)

    def clear(self) -> None:
        """Delete what the folder holds under `names`, and the folder if that is all."""
        for path in self.check():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        with suppress(OSError):
            self._list({})
            self.path.rmdir()

    def _take_from(self, draft: Path, keep: Iterable[str]) -> None:
        new = {path.name: file_sha256(path) for path in [*self._found(draft), *draft.iterdir()]}
        for name in new:  # The user may have saved a file since the work began.
            _refuse_foreign(self.path / name, any(map(Path(name).match, self.names)))
        held = [path for path in self._found(self.path) if path.name not in keep and is_own(path)]
        old = {path.name: file_sha256(path) for path in held if path.is_file()}
        self._list({name: [x[name] for x in (old, new) if name in x] for name in old | new})
        for name, sha256 in old.items():
            # A file that stays the same may be the only copy of the model that was certified.
            if name == self.names[0] or new.get(name) != sha256:
                (self.path / name).unlink()
        for name in reversed(new):
            (draft / name).replace(self.path / name)
        if self.unfinished in held:
            shutil.rmtree(self.unfinished)
        self._list({name: [sha256] for name, sha256 in new.items()})

    @contextmanager
    def draft(self, keep: Iterable[str] = ()) -> Iterator[Path]:
        """An empty folder. If all ends well, its files replace all of `names` but `keep`."""
        (draft := self.path / _DRAFT).mkdir()
        try:
            yield draft
            self._take_from(draft, tuple(keep))
        except Exception as error:
            # safetensors and tokenizers have errors of their own, with the system's words in them.
            if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.path)) from error
            raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def publish(self, files: Mapping[str, bytes | str], keep: Iterable[str] = ()) -> None:
        with self.draft(keep) as draft:
            for name, content in files.items():
                write_atomically(draft / name, content)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The system frees the lock of a killed process."""
        self._found(self.path)  # Refuses a file.
        made = [path for path in (self.path, *self.path.parents) if not path.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            (lock := FileLock(self.path / _LOCK)).acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another boundlm command is writing to {self.path}.") from None
        try:
            shutil.rmtree(self.path / _DRAFT, ignore_errors=True)
            for leftover in self.path.glob(f".{LISTING}.*.tmp"):
                leftover.unlink()
            yield
        finally:
            with suppress(OSError, InputError):
                self._list({})
            # Before the release, so that nobody holds a lock whose file is then taken away.
            with suppress(OSError):
                (self.path / _LOCK).unlink()
            lock.release()
            for path in made:
                with suppress(OSError):
                    path.rmdir()

    def _begin(self, held: list[Path], force: bool, resume: bool, finished: Sequence[str]) -> None:
        if self.unfinished not in held:
            for path in (x for name in finished for x in held if x.match(name) and not force):
                check_file(path, force=False)
        elif force:
            shutil.rmtree(self.unfinished)
        elif not resume:
            raise InputError(f"{self.path} holds an unfinished run. Give --resume or --force.")
        if UNFINISHED in self.names:
            self._list({UNFINISHED: []})


@contextmanager
def output_folder(
    path: str | Path,
    names: Sequence[str],
    *,
    force: bool,
    resume: bool = False,
    inputs: Iterable[object] = (),
    finished: Sequence[str] | None = None,
    processes: Processes | None = None,
) -> Iterator[OutputFolder]:
    """Be the folder's only writer, or refuse before any work. Only the leader may then write.

    `inputs` are the command's arguments: those that are paths or globs must not be replaced.
    `finished` (default: `names`) is what only `force`, or work that is resumed, may replace.
    """
    if resume and force:
        raise InputError("--resume continues and --force starts again. Give one of them.")
    folder, processes, refusal = OutputFolder(Path(path), names), processes or Processes(), b""
    with ExitStack() as stack:
        processes.meet()
        try:
            if processes.leads:
                stack.enter_context(folder._locked())
                protected = names if finished is None else finished
                folder._begin(folder.check(inputs), force, resume, protected)
        except InputError as error:
            refusal = os.fsencode(str(error))
        if refusal := processes.from_leader(refusal):
            raise InputError(os.fsdecode(refusal))
        yield folder
        processes.meet()
