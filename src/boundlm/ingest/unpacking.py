"""A file's content: decompressed within a limit, and not a pointer to the real file."""

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from boundlm.ingest.limits import FREE_EXPANSION_BYTES, MAX_EXPANSION
from boundlm.support.errors import InputError

_BUFFER_BYTES = 2**18
_SMALL_FILE_BYTES = 2**17
_IMPOSTORS = {
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`",
    rb"((\.\./)*\.git)?/annex/objects/": "a git-annex pointer. Fetch the file with `git annex get`",
    rb"outs:\s+- (md5|hash): ": "a DVC pointer. Fetch the file with `dvc pull`",
    b"PK\x03\x04": "a zip archive, as Excel and torch write. Save it as CSV or as a flat array",
}


def _open_zstd(file: BinaryIO) -> Any:
    import pyarrow

    # Arrow reports a stream that was cut short, where `zstandard` just stops reading.
    return pyarrow.CompressedInputStream(file, "zstd")


DECOMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip.open,
    ".xz": lzma.open,
    ".bz2": bz2.open,
    ".zst": _open_zstd,
    ".zstd": _open_zstd,
}


def check_expansion(path: Path, content_bytes: int) -> None:
    if content_bytes > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise InputError(
            f"{path} expands to more than {MAX_EXPANSION:,} times its size, which is the limit: "
            "it holds little but repeats. If that is meant, save it as uncompressed JSON Lines."
        )


class _Expanding(io.RawIOBase):
    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._stream = DECOMPRESSORS[path.suffix.lower()](file)
        self._path, self._content_bytes = path, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = int(self._stream.readinto(buffer))
        self._content_bytes += count
        check_expansion(self._path, self._content_bytes)
        return count


def unpacked(file: BinaryIO, path: Path) -> BinaryIO:
    head = file.read(64).lstrip(b"\xef\xbb\xbf")
    file.seek(0)
    is_compressed = path.suffix.lower() in DECOMPRESSORS
    gzipped = {} if is_compressed else {b"\x1f\x8b\x08": "compressed. Add .gz to its name"}
    for start, cause in (_IMPOSTORS | gzipped).items():
        if re.match(start, head):
            raise InputError(f"{path} is not what its name says, but {cause}.")
    if not is_compressed:
        return file
    if path.stat().st_size < _SMALL_FILE_BYTES:
        # Refuse before parsing, which is a hundred times slower.
        with path.open("rb") as again:
            trial = _Expanding(again, path)
            while trial.read(_BUFFER_BYTES):
                pass
    return io.BufferedReader(_Expanding(file, path), _BUFFER_BYTES)
