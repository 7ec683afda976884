"""Which files boundlm wrote. It replaces and deletes no others.

A folder lists the hashes of what was written there. A file that it does not list, as in a folder
of release 1 or 2, is boundlm's only if its content shows that.
"""

import json
import re
import zipfile
from contextlib import suppress
from pathlib import Path

from boundlm.support.errors import InputError
from boundlm.support.files import file_sha256

LISTING, UNFINISHED = ".boundlm-files.json", "unfinished"

_STARTS = {
    ".blm": rb"\x89BLM",
    ".html": rb"<!doctype html>.{,600}<title>boundlm ",
    ".csv": rb'"name","point","seed","folder",|\xef\xbb\xbf"document","file","row","id","tokens",',
    ".jsonl": rb'\{"stage": [^\n]*"seconds": [\d.]+\}\n'
    rb'|\{"document": \d+, "file": [^\n]*"row": [^\n]*"tokens": ',
}
_KEYS = {
    "certificate.json": {"format", "delta", "scored", "subsampled", "assumptions"},
    "training.json": {"format", "identity", "model_sha256", "corpus_sha256"},
    "store.json": {"format", "corpus"},
    "plan.json": {"study", "corpus_sha256", "grid", "trials"},
    "study.json": {"format", "study", "question", "rows"},
}
_MEMBERS = {"scores.npz": {"documents.npy", "lengths.npy"}, "checkpoint.npz": {"notes.npy"}}
_CHUNK = re.compile(r"([0-9a-f]{16,}/)*([0-9a-f]{24}|(?<=/)\d+\.npz|\.[^/]*\.[0-9a-f]{8}\.tmp)")


def read_listing(folder: Path) -> dict[str, list[str]]:
    """Each file's SHA-256; while it is being replaced, the old one and the new one."""
    path = folder / LISTING
    with suppress(ValueError, TypeError, KeyError, AttributeError):
        files = json.loads(path.read_bytes())["written_by_boundlm"] if path.exists() else {}
        return {name: list(hashes) for name, hashes in files.items()}
    raise InputError(f"{path} is damaged. Delete it, or choose another --out.")


def _fits_its_store(path: Path) -> bool:
    corpus = json.loads(path.with_name("store.json").read_bytes())["corpus"]
    tokens, documents = corpus["tokens"], corpus["documents"]
    size_bytes = {
        "ids.bin": tokens * (2 if corpus["vocabulary"] <= 2**16 else 4),
        "offsets.bin": 8 * (documents + 1),
        "labels.bin": corpus.get("labels") and 4 * documents,
        "marks.bin": corpus.get("scored_tokens") and tokens,
        "bytes.bin": corpus.get("bytes_sha256") and 5 * documents,
    }
    return bool(path.stat().st_size == size_bytes[path.name])


def _is_recognised(path: Path) -> bool:
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError, zipfile.BadZipFile):
        if path.name in _KEYS:
            return _KEYS[path.name] <= json.loads(path.read_bytes()).keys()
        if path.name in _MEMBERS:
            with zipfile.ZipFile(path) as archive:
                is_alike = _MEMBERS[path.name] <= set(archive.namelist())
            is_chunk = path.parent.name == UNFINISHED
            return is_alike and (is_chunk or _is_recognised(path.with_name("certificate.json")))
        if path.suffix.lower() == ".bin":
            return _fits_its_store(path)
        if path.name == "study.png":
            return _is_recognised(path.with_name("study.json"))
        with path.open("rb") as file:
            if path.suffix.lower() == ".parquet":
                file.seek(max(0, path.stat().st_size - 2**16))
                return b"boundlm.by_document" in file.read()
            return re.match(_STARTS[path.suffix.lower()], file.read(1024), re.DOTALL) is not None
    return False


def _is_saved_work(folder: Path, is_listed: bool) -> bool:
    """It changes every few seconds, so it goes by the names in it and not by hashes."""
    files = [path for path in folder.rglob("*") if not path.is_dir()]
    return (is_listed or bool(files)) and all(
        _CHUNK.fullmatch(name := path.relative_to(folder).as_posix())
        or (name in ("checkpoint.npz", "training.jsonl") and (is_listed or _is_recognised(path)))
        for path in files
    )


def is_own(path: Path) -> bool:
    """Whether boundlm wrote this, and nobody has changed it since."""
    if path.is_symlink() or not path.exists():
        return False
    hashes = read_listing(path.parent).get(path.name)
    if not path.is_file():
        return path.name == UNFINISHED and _is_saved_work(path, hashes is not None)
    return _is_recognised(path) if hashes is None else file_sha256(path) in hashes
