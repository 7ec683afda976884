"""Files of scores: lm-evaluation-harness's samples, Inspect's logs, and tables."""

import csv
import io
import json
import re
import struct
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow
import pyarrow.parquet

from boundlm.ingest.limits import MAX_LINE_CHARACTERS
from boundlm.ingest.unpacking import check_expansion, unpacked
from boundlm.support.errors import InputError

Answer = tuple[dict[str, Any], dict[str, Any]]
"""One row: the fields that say which example it is, and the cells that may be its scores."""

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # Inspect's.
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_DECIMAL_COMMA = re.compile(r"-?(0,\d+|\d+,(\d\d?|\d{4,}))")  # 1,234 could be either.
_NUMERAL = re.compile(r"-?[\d.,]+")
_FOOTERS = ("", "total", "totals", "sum", "mean", "average")
_JSON_LINES = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{")
_ZIP_ZSTD = 93


def folded(name: object) -> str:
    return str(name).strip().casefold().replace(" ", "_")


def number(cell: Any) -> float | None:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        text = str(cell).strip()
    if _DECIMAL_COMMA.fullmatch(text):
        return float(text.replace(",", "."))
    return _GRADES.get(text, _WORDS.get(text.lower()))


def _named(row: dict[Any, Any]) -> dict[str, Any]:
    return {folded(name): cell for name, cell in row.items()}


def _from_harness(row: dict[str, Any]) -> Answer:
    """It has a row for each filter. Its own results name a metric `NAME,FILTER`."""
    after = "" if row["filter"] == "none" else f",{row['filter']}"
    fields = {"id": row["doc_id"], "target": row.get("target"), "doc_hash": row.get("doc_hash")}
    return _named(row.get("doc", {})) | fields, _named(
        {x + after: row.get(x) for x in row["metrics"]}
    )


def _from_inspect(log: dict[str, Any], samples: Iterable[dict[str, Any]]) -> Iterator[Answer]:
    if log.get("status") != "success":
        raise ValueError("its run did not finish, and the samples that did are no fair draw")
    for sample in samples:
        scores, asked = dict[str, Any](), sample.get("input") or ""
        for name, score in (sample.get("scores") or {}).items():
            value = score["value"]
            parts = value.items() if isinstance(value, dict) else ()
            scores |= {f"{name}.{key}": x for key, x in parts} or {name: value}
        # A message has a new id in every run.
        asked = asked if isinstance(asked, str) else [turn["content"] for turn in asked]
        fields = {key: sample[key] for key in ("id", "epoch", "target")} | {"input": asked}
        yield _named(sample.get("metadata") or {}) | fields, _named(scores)


def _from_archive(file: BinaryIO, path: Path) -> Iterator[Answer]:
    def member(name: str) -> Any:
        check_expansion(path, (entry := archive.getinfo(name)).file_size)
        if entry.compress_type != _ZIP_ZSTD:  # zipfile reads that from Python 3.14 on.
            return json.loads(archive.read(name))
        file.seek(entry.header_offset + 26)
        file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)
        packed = file.read(entry.compress_size)
        return json.loads(pyarrow.decompress(packed, entry.file_size, "zstd", asbytes=True))

    with zipfile.ZipFile(file) as archive:
        names = dict.fromkeys(archive.namelist())
        samples = (member(x) for x in names if x.startswith("samples/") and x.endswith(".json"))
        yield from _from_inspect(member("header.json") if "header.json" in names else {}, samples)


def _delimited(text: str) -> Iterator[dict[str, str]]:
    def rows(delimiter: str, text: str) -> Iterator[list[str]]:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter)
        # A lone "" is a missing score, and no empty row.
        return (row for row in reader if "".join(row).strip() or row == [""])

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    shapes = Counter((x, len(row)) for x in "\t;,|" for row in rows(x, text[: 2**16]) if row[1:])
    delimiter, width = max(shapes, key=shapes.__getitem__, default=(",", 1))
    body = rows(delimiter, text)
    # A title fills few cells. pandas leaves the name of its index empty.
    full = (x for x in body if 2 * sum(map(bool, x)) > width or (x[1:] and all(x[1:])))
    names = [folded(name) for name in next(full, ())]
    if len({*names} - {""}) < sum(map(bool, names)) or any(map(_NUMERAL.fullmatch, names)):
        raise ValueError("its first full row must be a header, with a name for each column")
    for row in body:
        if "".join(row[len(names) :]).strip():
            raise ValueError(f"the row {row[:4]} has more cells than the header")
        yield dict(zip(names, row, strict=False))


def _answers(file: BinaryIO, path: Path) -> Iterator[Answer]:
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    if ".eval" in suffixes:
        yield from _from_archive(file, path)
        return
    if (content := unpacked(file, path).read()).startswith(b"PAR1"):
        rows = pyarrow.parquet.read_table(pyarrow.BufferReader(content)).to_pylist()
    elif "\0" in (text := content.decode("utf-8-sig", "surrogateescape").strip("\r\n")):
        raise ValueError("it is not UTF-8 text")
    elif not text.lstrip().startswith(("{", "[")):
        yield from ((row, row) for row in _delimited(text))
        return
    elif _JSON_LINES.match(text):
        rows = [json.loads(line) for line in re.split("[\r\n]", text) if line.strip()]
    elif isinstance(rows := json.loads(text), dict) and "eval" in rows:
        yield from _from_inspect(rows, rows.get("samples") or ())
        return
    for row in rows if isinstance(rows, list) else [rows]:
        is_harness = {"doc_id", "filter", "metrics"} <= row.keys()
        yield _from_harness(row) if is_harness else (row := _named(row), row)


def read_answers(path: Path) -> list[Answer]:
    try:
        with path.open("rb") as file:
            answers = list(_answers(file, path))
        if not answers:
            raise ValueError("it has no examples")
        fields, cells = answers[-1]
        if fields is cells and folded(next(iter(cells.values()))).rstrip(":") in _FOOTERS:
            raise ValueError("its last row looks like a total, which is no example")
    except InputError:
        raise
    except Exception as error:  # Each parser and unpacker has its own types.
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot read scores from {path}: {reason}. Give a samples file of lm-eval's "
            "--log_samples, a log of Inspect, or a table in CSV, JSON Lines or Parquet."
        ) from None
    return answers


def metric_of(path: Path, answers: list[Answer], asked: str | None, others: set[Any]) -> str:
    """The one that is asked for, or the only one. In a table, `others` are no scores."""
    names = {
        name: None
        for fields, cells in answers[:1000] + answers[-1000:]
        for name in cells
        if fields is not cells or (name not in others and number(cells[name]) is not None)
    }
    wanted = asked and folded(asked).removesuffix(",none")
    found = [wanted] if wanted in names else [x for x in names if wanted in (None, x.split(",")[0])]
    if len(found) != 1:
        listed = ", ".join(map(repr, names))
        advice = f"the scores {listed}. Choose one with --metric" if names else "no scores"
        raise InputError(f"{path} has {advice}.")
    return str(found[0])
