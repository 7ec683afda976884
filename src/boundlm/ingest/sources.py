"""What a user can name as a corpus: files, globs, folders, datasets and Python objects."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import groupby
from pathlib import Path
from typing import Any

from boundlm.corpus.reading import Name, Paths
from boundlm.corpus.store import is_store
from boundlm.ingest import formats, hub
from boundlm.ingest.formats import text, token_index
from boundlm.ingest.intake import Document, Intake, Part
from boundlm.support.errors import InputError

__all__ = ["Paths"]

DEMO = "demo"
BUNDLED = Path(__file__).parent / "bundled" / "wordnet.txt.xz"

Origin = Path | str
"""A file, or the name of the bundled corpus or of a dataset."""

_FEW = 16
_PATH_LIKE = re.compile(r"\S*[/\\*]\S*|\S*\.[a-z]\w{0,7}")
_ABOUT_THE_DATA = ("readme", "license", "licence", "dataset_info", "dataset_infos", "dataset_dict")
_NOT_TEXT = (".xlsx", ".xls", ".ods", ".docx", ".pdf", ".zip", ".tar", ".tgz", ".npy")


def names_in(source: Any) -> list[Name] | None:
    """The paths that `source` names, or None if it holds the documents themselves."""
    if isinstance(source, str | os.PathLike):
        return [source]
    is_table = isinstance(source, Mapping) or hasattr(source, "columns")
    if is_table or isinstance(source, bytes | Set) or not hasattr(source, "__iter__"):
        raise InputError(
            f"A {type(source).__name__} is not a corpus. Pass a path, or an ordered iterable of "
            "strings, of (text, label) pairs or of rows as dictionaries."
        )
    if not isinstance(source, list | tuple) or not source:
        return None
    if not all(isinstance(item, str | os.PathLike) for item in source):
        return None
    if isinstance(source, Paths) or any(isinstance(item, os.PathLike) for item in source):
        return list(source)
    like_paths = [item for item in source if _is_like_path(item)]
    if len(source) in (1, len(like_paths)):
        return list(source)
    if like_paths and (len(source) <= _FEW or 2 * len(like_paths) >= len(source)):
        raise InputError(
            f"Is this a list of paths or of documents? {like_paths[0]!r} looks like a path, and "
            "other items do not. Pass pathlib.Path objects for paths, or iter(...) for documents."
        )
    return None


def _is_like_path(item: str) -> bool:
    if len(item) > 1024 or "\n" in item:
        return False
    return (
        item == DEMO
        or item.startswith(hub.PREFIX)
        or _PATH_LIKE.fullmatch(item) is not None
        or ("." in item[-9:-1] and formats.reader_of(Path(item)) is not None)
        or os.path.exists(item)
    )


def origins_of(names: Iterable[Name], intake: Intake) -> list[Origin]:
    """Expand globs and folders, in an order that is the same on every machine."""
    origins: dict[Origin, Origin] = {}
    for origin in (origin for name in names for origin in _expanded(name, intake)):
        identity = origin.resolve() if isinstance(origin, Path) else origin
        if identity in origins:
            raise InputError(f"{origin} is named twice, which would count its documents twice.")
        origins[identity] = origin
    files = [origin for origin in origins.values() if isinstance(origin, Path)]
    plain = [file for file in files if formats.reader_of(file) in (None, text.read)]
    if 0 < len(plain) < len(files):
        intake.warn(
            "mixed-files",
            f"Plain text, such as {plain[0].name!r}, is read beside files of another format. "
            "If it only describes them, name those files alone.",
        )
    return list(origins.values())


def _expanded(name: Name, intake: Intake) -> list[Origin]:
    if isinstance(name, str) and (name == DEMO or name.startswith(hub.PREFIX)):
        return [name]
    pattern = os.path.expanduser(name)
    is_literal = os.path.exists(pattern) or "\0" in pattern
    matches = [pattern] if is_literal else glob.glob(pattern, recursive=True)
    paths = sorted((Path(match) for match in matches if os.path.exists(match)), key=_order)
    if not paths:
        raise InputError(
            f"There is no file or folder {pattern[:200]!r}. A corpus is a path, a glob, "
            f"'{DEMO}' or {hub.PREFIX}DATASET; in Python, documents can be passed as iter([...])."
        )
    if "**" in pattern and not is_literal:
        paths = [path for path in paths if not path.is_dir()]
    return [file for path in paths for file in _files_at(path, intake)]


def _order(path: Path) -> tuple[str, ...]:
    return path.parts


def _files_at(path: Path, intake: Intake) -> list[Path]:
    if is_store(path) or is_store(path.parent):
        raise InputError(f"{path} is or is in a prepared corpus. Name that folder, and it alone.")
    if path.is_dir():
        return _files_in(path, intake)
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save its content to a file first.")
    if (suffix := formats.suffix_of(path)) in _NOT_TEXT:
        raise InputError(
            f"{path}: {suffix} files cannot be read. Unpack it, or save it as CSV, JSON Lines, "
            "Parquet or plain text."
        )
    if path.name == "state.json" and hub.saved_files(path.parent):
        raise InputError(f"{path} describes a saved dataset. Name that folder, and it alone.")
    if suffix in token_index.SUFFIXES:
        raise InputError(f"{path} is an index. Name only the token file beside it.")
    return [path]


def _files_in(folder: Path, intake: Intake) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}")

    files: list[Path] = []
    others: list[str] = []
    unread_bytes: dict[Path, int] = {}
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        stores = [name for name in folders if is_store(Path(parent, name))]
        folders[:] = [name for name in folders if name[0] != "." and name not in stores]
        others += stores
        if (saved := hub.saved_files(Path(parent))) is not None:
            intake.mend("Version 0.1 read a saved dataset's state.json, and not its rows.")
            files += saved
            continue
        for path in (Path(parent, name) for name in names if name[0] != "."):
            is_about_the_data = path.stem.lower() in _ABOUT_THE_DATA
            if formats.reader_of(path) and not is_about_the_data:
                files.append(path)
            elif path.suffix not in token_index.SUFFIXES:
                others.append(path.name)
                unread_bytes[path] = 0 if is_about_the_data else size_bytes([path]) or 0
    if not files:
        raise InputError(
            f"The folder {folder} holds no file of a known format. To read other files as plain "
            f"text, name them with a glob such as '{folder}/*.py'."
        )
    if others:
        examples = ", ".join(map(repr, sorted(others)[:3]))
        intake.note(f"not read, as they are not corpus files: {examples} ({len(others):,} in all)")
    if sum(unread_bytes.values()) > (size_bytes(files) or 0):
        largest = max(sorted(unread_bytes), key=unread_bytes.__getitem__).name
        intake.warn(
            "unread-files",
            f"Most of the folder lies in files that were not read, such as {largest!r}. "
            "If they hold the text, unpack them or name them.",
        )
    files.sort(key=_order)
    if len(files) > 1:
        examples = ", ".join(repr(file.relative_to(folder).as_posix()) for file in files[:3])
        intake.note(f"the folder's files are read as one: {examples} ({len(files):,} in all)")
    return files


def display_name(names: Sequence[Name], origins: Sequence[Origin]) -> str:
    """Without the path that leads there, which is no business of a certificate's readers."""
    folder = Path(os.path.expanduser(names[0]))
    if len(names) == 1 and isinstance(origins[0], Path) and folder.is_dir():
        origins = [folder.resolve()]
    first = [each.name if isinstance(each, Path) else each for each in origins[:2]]
    name = " and ".join(first) if len(origins) <= 2 else f"{first[0]} and {len(origins) - 1:,} more"
    return name.encode(errors="replace").decode()


def size_bytes(origins: Iterable[Origin]) -> int | None:
    files = [BUNDLED if origin == DEMO else origin for origin in origins]
    if any(isinstance(file, str) for file in files):
        return None
    return sum(os.path.getsize(file) for file in files if os.path.exists(file))


def read_origins(origins: Iterable[Origin], intake: Intake) -> Iterator[Part]:
    def reader(origin: Origin) -> formats.Reader | None:
        return (formats.reader_of(origin) or text.read) if isinstance(origin, Path) else None

    for read, run in groupby(origins, reader):
        if read:
            yield from read([Path(origin) for origin in run], intake)
            continue
        for name in map(str, run):
            yield from _read_bundled(intake) if name == DEMO else hub.read(name, intake)


def _read_bundled(intake: Intake) -> Iterator[Document]:
    intake.without_columns("The bundled corpus")
    intake.one_document_per("WordNet entry")
    with intake.open_bytes(BUNDLED) as file:
        yield from map(Document, file.read().decode().splitlines())
