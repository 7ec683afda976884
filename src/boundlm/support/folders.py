"""Folders that one command writes at a time, and whose files change all together or not at all.

New files are written to a draft. One rename turns it into a journal, which whoever next takes the
folder's lock carries out. Where the system can exchange two folders in one step, all that happens
out of sight, and a reader never meets a journal: see `_behind_a_twin`.
"""

import ctypes
import glob
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

from filelock import FileLock, Timeout

from boundlm.support.errors import InputError
from boundlm.support.progress import remark

_LOCK, _DRAFT, _JOURNAL = ".boundlm-lock", ".boundlm-draft", ".boundlm-journal"
_NEW, _GONE = "new", "gone"
_MOST_LINKS = 2000
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


class FolderInUseError(InputError):
    def __init__(self, folder: Path) -> None:
        super().__init__(
            f"Another boundlm command is writing to {folder}. Wait for it, or choose another --out."
        )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. The system frees the lock of a killed process."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise FolderInUseError(folder) from None
    try:
        _recover(folder.resolve())
        yield
    finally:
        # Before the release, so that nobody holds a lock whose file is then taken away.
        with suppress(OSError):
            (folder / _LOCK).unlink()
        lock.release()
        for path in made:
            with suppress(OSError):
                path.rmdir()


def refuse_unsettled(folder: Path) -> None:
    """For a sceptic: a stranger's journal could swap files after they have been looked at."""
    if os.path.lexists(folder / _JOURNAL):
        raise InputError(
            f"{folder} holds {_JOURNAL}, a replacement of its files that was cut short. If the "
            "folder is yours, finish it by repeating the command that wrote there; a run takes "
            "--resume."
        )


def settle(folder: Path) -> None:
    """For readers: finish the replacing that a killed command began, if there is any."""
    with suppress(OSError):
        if (folder / _JOURNAL).exists():
            with locked(folder):
                pass


@contextmanager
def replacing(folder: Path, stale: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder whose files replace their namesakes, and `stale`, if all ends well.

    The caller holds the lock. `stale` is read when the block ends. Other entries are left alone.
    """
    folder = folder.resolve()
    draft = folder / _DRAFT
    try:
        for part in (_NEW, _GONE):
            (draft / part).mkdir(parents=True)
        yield draft / _NEW
        new = set(os.listdir(draft / _NEW))
        for name in new:
            if (folder / name).is_dir():
                raise InputError(f"{folder / name} is a folder. Move it, or choose another --out.")
        for name in set(stale) - new:
            (draft / _GONE / name).touch()
        with _behind_a_twin(folder) as original:
            (original / _DRAFT).rename(original / _JOURNAL)
            _carry_out(original)
    except BaseException:
        with suppress(OSError):
            _recover(folder)
        raise


@contextmanager
def folder_atomically(path: Path, stale: Iterable[str] = ()) -> Iterator[Path]:
    """Yield an empty folder whose files all move into `path`, as by `replacing`."""
    if path.exists():
        with locked(path), replacing(path, stale) as draft:
            yield draft
    else:
        path.absolute().parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(path.absolute().parent) as draft:
            yield draft
            draft.rename(path)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """An empty folder for the block. Those that killed processes left in `parent` are removed."""
    prefix = ".boundlm-scratch-"
    # Not by the lock's file, which its owner makes a moment before it holds the lock.
    for used in parent.glob(f"{prefix}*/{_NEW}"):
        if not used.parent.is_symlink():
            with suppress(OSError), FileLock(used.parent / _LOCK, timeout=0):
                shutil.rmtree(used.parent)
    home = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    with FileLock(home / _LOCK):
        try:
            (home / _NEW).mkdir()
            yield home / _NEW
        finally:
            shutil.rmtree(home / _NEW, ignore_errors=True)
            # Windows cannot remove a mapped file. The lock's file stays, for a later sweep.
            if not (home / _NEW).exists():
                shutil.rmtree(home, ignore_errors=True)


def _entries(journal: Path, part: str) -> list[Path]:
    # A folder may come from a stranger, whose links must not reach outside it.
    is_linked = journal.is_symlink() or (journal / part).is_symlink()
    return [] if is_linked else sorted((journal / part).glob("*"))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def _carry_out(folder: Path) -> None:
    """It can be cut short and begun again. All old files go before a new one comes."""
    new, gone = (_entries(folder / _JOURNAL, part) for part in (_NEW, _GONE))
    for entry in (*gone, *new):
        _remove(folder / entry.name)
    for entry in new:
        entry.rename(folder / entry.name)
    _remove(folder / _JOURNAL)


def _twin_prefix(folder: Path) -> str:
    return f".{folder.name}.boundlm-twin-"


def _recover(folder: Path) -> None:
    _carry_out(folder)
    for twin in folder.parent.glob(glob.escape(_twin_prefix(folder)) + "*"):
        if twin.is_dir() and not twin.is_symlink():
            # One with a draft is the folder that was set aside, so its draft has been published.
            with suppress(OSError):
                (twin / _DRAFT).rename(twin / _JOURNAL)
            _carry_out(twin)
            _discard(twin, folder)
    _remove(folder / _DRAFT)  # Last, since an unused twin links to its files.


def _exchange(one: Path, other: Path) -> None:
    swap = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    paths = _AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other)
    if swap is None or swap(*paths, _RENAME_EXCHANGE) != 0:
        raise OSError("This system cannot exchange these folders.")


def _link_into(twin: Path, like: Path, entries: Iterable[Path], allowed: int) -> int:
    """Fill `twin` with hard links, folder by folder. Returns how many more are allowed."""
    twin.mkdir()
    shutil.copymode(like, twin)
    for entry in entries:
        if (allowed := allowed - 1) < 0:
            raise OSError("The folder holds too much to have a twin.")
        if entry.is_dir() and not entry.is_symlink():
            allowed = _link_into(twin / entry.name, entry, entry.iterdir(), allowed)
        else:
            os.link(entry, twin / entry.name, follow_symlinks=False)
    return allowed


@contextmanager
def _behind_a_twin(folder: Path) -> Iterator[Path]:
    """Yield where `folder` is, while a twin that shows the draft's outcome has its name.

    The twin is complete, so after a kill it simply stays. Otherwise the folder itself returns,
    as a shell or a program may be working in it.
    """
    aside = folder.parent / (_twin_prefix(folder) + uuid.uuid4().hex[:8])
    new, gone = (_entries(folder / _DRAFT, part) for part in (_NEW, _GONE))
    replaced = {_DRAFT, *(entry.name for entry in (*new, *gone))}
    kept = [entry for entry in folder.iterdir() if entry.name not in replaced]
    try:
        _link_into(aside, folder, [*kept, *new], _MOST_LINKS)
        _exchange(folder, aside)
    except OSError:
        shutil.rmtree(aside, ignore_errors=True)
        aside = folder
    yield aside
    if aside != folder:
        _exchange(folder, aside)
        _discard(aside, folder)


def _discard(twin: Path, folder: Path) -> None:
    """Remove only second links to the folder's files or its draft's, so that nothing is lost."""
    for inner, _, _ in os.walk(twin, topdown=False):
        for path, home in product(Path(inner).iterdir(), (folder, folder / _DRAFT / _NEW)):
            with suppress(OSError):
                original = home / path.relative_to(twin)
                if path.is_dir() and not path.is_symlink():
                    path.rmdir()
                elif path.name == _LOCK or os.path.samestat(path.lstat(), original.lstat()):
                    path.unlink()
    try:
        twin.rmdir()
    except OSError:
        remark(f"{twin} holds files that {folder} lacks. Keep those that you need, and delete it.")
