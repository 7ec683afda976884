"""The `datasets` library's corpora: `hf:NAME[:CONFIG][@SPLIT]`, streamed, and saved folders."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from boundlm.ingest.intake import Intake, Part
from boundlm.ingest.rows.cells import folded
from boundlm.ingest.rows.table import Numbered, documents_of
from boundlm.support.errors import InputError

PREFIX = "hf:"


def read(names: list[str], intake: Intake) -> Iterator[Part]:
    for name in names:
        intake.source, intake.unit = name, "row"
        yield from documents_of(_rows(name, intake), intake)


def shared_name(name: str) -> str:
    """`datasets` also takes a local folder, whose path stays private."""
    folder = Path(re.split("[:@]", name.removeprefix(PREFIX))[0])
    return PREFIX + folder.name if name.startswith(PREFIX) and folder.exists() else name


def _rows(name: str, intake: Intake) -> Iterator[Numbered]:
    try:
        import datasets
    except ImportError:
        raise InputError(f"Reading {name} needs an extra: pip install '.[datasets]'") from None
    dataset, _, split = name.removeprefix(PREFIX).partition("@")
    dataset, _, config = dataset.partition(":")
    try:
        splits = datasets.load_dataset(dataset, config or None, streaming=True)
        split = split or (next(iter(splits)) if len(splits) == 1 else "train")
        if split not in splits:
            raise ValueError(f"it has no split {split!r}, only {', '.join(splits)}")
        intake.note(f"the dataset's {split} split is read")
        rows = splits[split]
        features = rows.features.to_dict() if rows.features else {}
        rows = rows.decode(False) if features else rows  # Sound and pictures stay bytes.
        yield from with_class_names(enumerate(rows, 1), features, intake.reading.label, intake)
    except Exception as error:  # The library passes on the errors of many others.
        raise InputError(
            f"Cannot read {name}: {error}\nCheck the network and the name, which has the form "
            f"{PREFIX}NAME[:CONFIG][@SPLIT]."
        ) from None


def features_in(schema: Any) -> dict[str, Any]:
    """What `datasets` records in an Arrow file's schema."""
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (ValueError, LookupError, TypeError):
        return {}


def with_class_names(
    rows: Iterator[Numbered], features: dict[str, Any], label: str | None, intake: Intake
) -> Iterator[Numbered]:
    column = next((name for name in features if label and folded(name) == folded(label)), "")
    feature = features.get(column)
    if not isinstance(feature, dict) or feature.get("_type") != "ClassLabel":
        return rows
    if not intake.mends(2, "read a dataset's classes as their numbers"):
        return rows
    names = dict(enumerate(feature["names"]))
    return ((number, {**row, column: names.get(row[column], row[column])}) for number, row in rows)


def saved_files(folder: Path) -> list[Path] | None:
    """The rows' files, if `save_to_disk` wrote this folder. It may also hold cached results."""
    try:
        state = json.loads((folder / "state.json").read_bytes())
        return [folder / Path(file["filename"]).name for file in state["_data_files"]]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
