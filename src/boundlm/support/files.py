"""Atomic writes: a reader sees the old file or the new one, never a part."""

import hashlib
import os
import uuid
from pathlib import Path


def write_atomically(path: Path, content: bytes | memoryview | str) -> None:
    """Replace `path` with `content`; text is written as UTF-8."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        error.filename = str(path)  # A failed write names no file, and so no disk.
        raise
    finally:
        draft.unlink(missing_ok=True)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
