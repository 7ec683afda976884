"""The `datasets` library's corpora: `hf:NAME[:CONFIG][@SPLIT]`, streamed, and saved folders."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from boundlm.ingest.intake import Intake, Part
from boundlm.ingest.rows.cells import Row, folded
from boundlm.ingest.rows.table import documents_of
from boundlm.support.errors import InputError

PREFIX = "hf:"
_MEDIA = ("Audio", "Image", "Video", "Pdf", "Nifti")


def read(name: str, intake: Intake) -> Iterator[Part]:
    intake.fills_nulls = True
    yield from documents_of(enumerate(_rows(name, intake), 1), name, "row", intake)
    intake.fills_nulls = False


def shared_name(name: str) -> str:
    """`datasets` also takes a local folder, whose path stays private."""
    folder = Path(re.split("[:@]", name.removeprefix(PREFIX))[0])
    return PREFIX + folder.name if name.startswith(PREFIX) and folder.exists() else name


def _rows(name: str, intake: Intake) -> Iterator[Row]:
    try:
        import datasets
    except ImportError:
        raise InputError(f"Reading {name} needs `pip install 'boundlm[datasets]'`.") from None
    dataset, _, split = name.removeprefix(PREFIX).partition("@")
    dataset, _, config = dataset.partition(":")
    try:
        splits = datasets.load_dataset(dataset, config or None, streaming=True)
        split = split or (next(iter(splits)) if len(splits) == 1 else "train")
        if split not in splits:
            raise ValueError(f"it has no split {split!r}, only {', '.join(splits)}")
        intake.note(f"the dataset's {split} split is read")
        yield from _rows_of(splits[split], intake)
    except Exception as error:  # The library passes on the errors of many others.
        raise InputError(
            f"Cannot read {name}: {error}\nCheck the network and the name, which has the form "
            f"{PREFIX}NAME[:CONFIG][@SPLIT]."
        ) from None


def _rows_of(dataset: Any, intake: Intake) -> Iterator[Row]:
    """With classes by name, and without decoding sound or pictures."""
    features = dataset.features.to_dict() if dataset.features else {}
    media = [
        name
        for name, feature in features.items()
        if any(f'"_type": "{kind}"' in json.dumps(feature, default=str) for kind in _MEDIA)
    ]
    if media:
        intake.note(f"not read, as they hold sound or pictures: {', '.join(map(repr, media))}")
        # A stream decodes a column before it removes it.
        dataset = dataset.decode(False) if hasattr(dataset, "decode") else dataset
        dataset = dataset.remove_columns(media)
    names, label = _class_names(features), folded(intake.reading.label)
    column = next((name for name in names if folded(name) == label), None)
    if column is not None and not intake.mends(2, "read a dataset's classes as their numbers"):
        column = None
    return (with_class_name(row, column, names) for row in dataset)


def class_names(metadata: bytes | None) -> dict[str, list[str]]:
    """By column, from what `datasets` records in an Arrow file's schema."""
    try:
        return _class_names(json.loads(metadata or b"")["info"]["features"])
    except (ValueError, LookupError, TypeError, AttributeError):
        return {}


def _class_names(features: Mapping[str, Any]) -> dict[str, list[str]]:
    return {
        name: list(feature["names"])
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def with_class_name(row: Row, column: str | None, names: Mapping[str, list[str]]) -> Row:
    if column is None or column not in names or type(number := row.get(column)) is not int:
        return row
    return {**row, column: names[column][number]} if 0 <= number < len(names[column]) else row


def saved_files(folder: Path) -> list[Path] | None:
    """The rows' files, if `save_to_disk` wrote this folder. It may also hold cached results."""
    try:
        state = json.loads((folder / "state.json").read_bytes())
        return [folder / Path(file["filename"]).name for file in state["_data_files"]]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
