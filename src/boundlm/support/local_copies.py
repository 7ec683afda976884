"""Local models and tokenizers. Shared files know one by its folder's name and its hash alone.

Where it lies is noted in the user's own cache, so that this machine finds it again.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from platformdirs import user_cache_path

from boundlm.support.errors import InputError
from boundlm.support.files import write_atomically

_PREFIX = "local:"
_HUB_NAME = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?", re.ASCII)
SUBFOLDER = re.compile(r"(\w[\w.@+= -]*(/|\Z))*")


def is_local(name: str) -> bool:
    """Formats 1 and 2 held absolute paths. Windows' rule knows those of POSIX too."""
    return name.startswith(_PREFIX) or bool(PureWindowsPath(name).root)


def _note(sha256: str) -> Path:
    # The hash may come from a stranger's file, so it is not used as a file name.
    return user_cache_path("boundlm") / "copies" / hashlib.sha256(sha256.encode()).hexdigest()


def _copies(sha256: str) -> list[str]:
    """Where this user gave a copy with this hash, newest first, if that place still exists."""
    with suppress(OSError):
        return list(filter(os.path.exists, os.fsdecode(_note(sha256).read_bytes()).split("\0")))
    return []


def named(path: str | Path, sha256: str) -> str:
    """The name that is shared for what the user gave as `path`, which `found` then knows."""
    path = os.path.abspath(os.path.expanduser(path))
    paths = dict.fromkeys([path, *_copies(sha256)])
    with suppress(OSError):  # Without the note, the user is asked for the path.
        write_atomically(_note(sha256), os.fsencode("\0".join(paths)))
    return _PREFIX + Path(path).name


def found(sha256: str) -> Path | None:
    return next(map(Path, _copies(sha256)), None)


def locate(name: str, sha256: str, flag: str) -> str:
    """What to open for a name that a stranger may have written. It is never opened as a path."""
    if is_local(name):
        if (path := found(sha256)) is None:
            raise InputError(f"This needs {name}, which is not public. Give its copy with {flag}.")
        return str(path)
    if not _HUB_NAME.fullmatch(name):
        raise InputError(f"{name[:100]!r} is not a public name. Give a copy with {flag}.")
    if os.path.exists(name):
        raise InputError(
            f"{name} is given as a public name, but here that is a local path. "
            f"Work in another folder or, if you trust that copy, name it with {flag}."
        )
    return name
