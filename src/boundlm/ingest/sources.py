"""What a user can name as a corpus: files, globs, folders, datasets and Python objects."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, Sized
from importlib import import_module
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from boundlm.corpus.reading import Name, Paths
from boundlm.corpus.store import is_store
from boundlm.ingest import formats
from boundlm.ingest.formats import hub
from boundlm.ingest.intake import Document, Intake, Part
from boundlm.ingest.rows.cells import listed
from boundlm.support.errors import InputError
from boundlm.support.ownership import is_own
from boundlm.support.progress import remark

DEMO = "demo"
BUNDLED = Path(__file__).parent / "bundled" / "wordnet.txt.xz"

Origin = Path | str
"""A file, or the name of the bundled corpus or of a dataset."""

_FEW = 16
_PARTS = attrgetter("parts")
_PATH_LIKE = re.compile(r"\S*[/\\*]\S*|\S*\.[a-z]\w{0,7}")
_ABOUT_THE_DATA = ("readme", "license", "licence", "dataset_info", "dataset_infos", "dataset_dict")
_NOT_TEXT = (".xlsx", ".xls", ".ods", ".docx", ".pdf", ".zip", ".tar", ".tgz", ".npz")
_INDICES = (".idx", ".index")


def names_in(source: Any) -> list[Name] | None:
    """The paths that `source` names, or None if it holds the documents themselves."""
    if isinstance(source, str | os.PathLike):
        return [source]
    if isinstance(source, Mapping | bytes | Set) or not isinstance(source, Iterable | Sized):
        raise InputError(
            f"A {type(source).__name__} is not a corpus. Pass a path, a table, or an ordered "
            "iterable of strings, of (text, label) pairs or of rows as dictionaries."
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
        or ("." in item[-9:-1] and formats.format_of(Path(item)) is not None)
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
    return list(origins.values())


def _expanded(name: Name, intake: Intake) -> list[Origin]:
    if isinstance(name, str) and (name == DEMO or name.startswith(hub.PREFIX)):
        return [name]
    pattern = os.path.expanduser(name)
    is_literal = os.path.exists(pattern) or "\0" in pattern
    matches = [pattern] if is_literal else glob.glob(pattern, recursive=True)
    paths = sorted((Path(match) for match in matches if os.path.exists(match)), key=_PARTS)
    if not paths:
        raise InputError(
            f"There is no file or folder {pattern[:200]!r}. A corpus is a path, a glob, "
            f"'{DEMO}' or {hub.PREFIX}DATASET; in Python, documents can be passed as iter([...])."
        )
    if not is_literal:
        paths = [x for x in paths if not (_is_output(x) or ("**" in pattern and x.is_dir()))]
    return [file for path in paths for file in _files_at(path, intake)]


def _is_output(path: Path) -> bool:
    """A run may have been written into its corpus's folder."""
    return not is_store(path.parent) and is_own(path)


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
    if suffix in _INDICES or (path.name == "state.json" and hub.saved_files(path.parent)):
        raise InputError(f"{path} only describes the data beside it. Name that, or the folder.")
    return [path]


def _files_in(folder: Path, intake: Intake) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}")

    files: list[Path] = []
    others: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        entries = [Path(parent, name) for name in (*folders, *names) if name[0] != "."]
        others += (skipped := {path for path in entries if is_store(path) or _is_output(path)})
        entries = [path for path in entries if path not in skipped]
        folders[:] = [path.name for path in entries if path.is_dir()]
        saved = hub.saved_files(Path(parent))
        if saved is not None:
            intake.mends(2, "read a saved dataset's state.json, and not its rows")
            files += saved
            continue
        for path in (path for path in entries if not path.is_dir()):
            if formats.format_of(path) and path.stem.lower() not in _ABOUT_THE_DATA:
                files.append(path)
            elif path.suffix not in _INDICES:
                others.append(path)
    # Beside other files, NumPy's arrays are more likely embeddings than ids.
    if not_arrays := [path for path in files if formats.suffix_of(path) != ".npy"]:
        files, others = not_arrays, [*others, *{*files}.difference(not_arrays)]
    if not files:
        raise InputError(
            f"The folder {folder} holds no file of a known format. To read other files as plain "
            f"text, name them with a glob such as '{folder}/*.py'."
        )
    files.sort(key=_PARTS)
    for said, paths_of in ("Files read", files), ("Not read, as they are no corpus files", others):
        if paths_of:
            remark(f"{said}: {listed(sorted(path.name for path in paths_of))}.")
    return files


def display_name(names: Sequence[Name], origins: Sequence[Origin]) -> str:
    """Without the path that leads there, which is no business of a certificate's readers."""
    folder = Path(os.path.expanduser(names[0]))
    if len(names) == 1 and isinstance(origins[0], Path) and folder.is_dir():
        origins = [folder.resolve()]
    first = [each.name if isinstance(each, Path) else hub.shared_name(each) for each in origins[:2]]
    name = " and ".join(first) if len(origins) <= 2 else f"{first[0]} and {len(origins) - 1:,} more"
    return name.encode(errors="replace").decode()


def read_origins(origins: Iterable[Origin], intake: Intake) -> Iterator[Part]:
    def module_of(origin: Origin) -> str:
        if isinstance(origin, Path):
            return formats.format_of(origin) or "text"
        return DEMO if origin == DEMO else "hub"

    for module, run in groupby(origins, module_of):
        intake.fills_nulls = module in ("columnar", "hub")
        if module == DEMO:
            yield from _read_bundled(intake)
        else:
            yield from import_module(f"{formats.__name__}.{module}").read(list(run), intake)


def _read_bundled(intake: Intake) -> Iterator[Document]:
    intake.without_columns("The bundled corpus")
    intake.one_document_per("WordNet entry")
    with intake.open_bytes(BUNDLED) as file:
        for number, line in enumerate(file.read().decode().splitlines(), 1):
            intake.origins.add(BUNDLED, number)
            yield Document(line)
