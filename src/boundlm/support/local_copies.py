"""Local models and tokenizers. Shared files know one by its folder's name and its hash alone.

Where it lies is noted in the user's own cache, so that this machine finds it again.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath

from platformdirs import user_cache_path

from boundlm.support.errors import InputError
from boundlm.support.files import write_atomically

_PREFIX = "local:"


def is_local(name: str) -> bool:
    """Formats 1 and 2 held absolute paths."""
    paths = PurePosixPath(name), PureWindowsPath(name)
    return name.startswith(_PREFIX) or any(path.is_absolute() for path in paths)


def _note(sha256: str) -> Path:
    # The hash may come from a stranger's file, so it is not used as a file name.
    return user_cache_path("boundlm") / "copies" / hashlib.sha256(sha256.encode()).hexdigest()


def named(path: str | Path, sha256: str) -> str:
    """The name that is shared for what the user gave as `path`, which `found` then knows."""
    path = Path(os.path.abspath(os.path.expanduser(path)))
    with suppress(OSError):  # Without the note, the user is asked for the path.
        write_atomically(_note(sha256), os.fsencode(path))
    return _PREFIX + path.name


def found(sha256: str) -> Path | None:
    """Where this user last gave a copy with this hash, if that place still exists."""
    with suppress(OSError):
        if (path := Path(os.fsdecode(_note(sha256).read_bytes()))).exists():
            return path
    return None


def locate(name: str, sha256: str, flag: str) -> str:
    """What to open for a name that a stranger may have written. It is never opened as a path."""
    if is_local(name):
        if (path := found(sha256)) is None:
            raise InputError(f"This needs {name}, which is not public. Give its copy with {flag}.")
        return str(path)
    if os.path.exists(os.path.expanduser(name)):
        raise InputError(
            f"{name} is given as a public name, but here that is a local path. "
            f"Work in another folder or, if you trust that copy, name it with {flag}."
        )
    return name
