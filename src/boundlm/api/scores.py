"""`scores`: `certify_scores` on the files that benchmarks write."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from boundlm.api.certify_scores import FILL_IN, ScoreBounds, bounds_of
from boundlm.core.gate import gated
from boundlm.ingest.scores import Answer, folded, metric_of, number, read_answers
from boundlm.report.differences import Terms
from boundlm.support.errors import InputError
from boundlm.support.keywords import public

_IDS = ("id", "doc_id", "sample_id", "example_id", "question_id", "task_id")
_IDENTITY = ("doc_hash", "target", "input", "question")
_LOSS, _GUESS_BITS_PER_BYTE = "bits_per_byte", 8.0
_Examples = dict[str, tuple[dict[str, Any], dict[Any, Any]]]
"""By id: an example's fields, and its score in each epoch."""


def _examples(
    path: Path, answers: list[Answer], metric: str, column: str | None, low: float, high: float
) -> _Examples:
    examples: _Examples = {}
    value: float | None
    for row, (fields, cells) in enumerate(answers, 1):
        key, epoch = str(fields.get(column) if column else row).strip(), str(fields.get("epoch"))
        epochs = examples.setdefault(key, (fields, {}))[1]
        if epochs.setdefault(epoch, None) is not None and metric in cells:
            raise InputError(
                f"{path} repeats the id {key!r}. Give one system's scores on one task, with a "
                "column `epoch` for repeated tries, or name the examples' ids with --id."
            )
        if metric in cells:
            match metric, cells[metric]:
                case "bits_per_byte", [float(log_likelihood), int(size_bytes)]:
                    value = min(-log_likelihood / math.log(2) / max(size_bytes, 1), high)
                case _, cell:
                    value = number(cell)
            if value is None or not low <= value <= high:
                raise InputError(
                    f"{path}, example {key}: its {metric} is {str(cells[metric])[:40]!r}, and no "
                    f"number from {low:g} to {high:g}. Give the range of any score as --low and "
                    f"--high. {FILL_IN}"
                )
            epochs[epoch] = value
    for key, (_, epochs) in examples.items():
        if None in epochs.values():
            raise InputError(f"{path}, example {key}: it has no {metric}. {FILL_IN}")
    return examples


def _check_paired(first: _Examples, second: _Examples, group: str | None) -> None:
    said = "The files are not about the same examples"
    if lone := first.keys() ^ second.keys():
        raise InputError(f"{said}: {len(lone):,} ids are in one only, such as {min(lone)!r}.")
    for key, (fields, _) in first.items():
        for name in fields.keys() & second[key][0].keys() & {*_IDENTITY, group}:
            if str(fields[name]) != str(second[key][0][name]):
                raise InputError(f"{said}: the example {key} has another {name} in each.")


def _units(examples: _Examples, group: str | None) -> list[list[str]]:
    """The ids that make up each independent draw."""
    units = defaultdict(list)
    for key, (fields, _) in examples.items():
        if group and fields.get(group) in (None, ""):
            known = ", ".join(map(repr, fields))
            raise InputError(f"--group: the example {key} has no {group!r}. It has {known}.")
        units[str(fields[group]).strip() if group else key].append(key)
    return list(units.values())


@gated
@public
def scores(
    a: str | Path,
    b: str | Path | None = None,
    *,
    metric: str | Sequence[str] | None = None,
    id: str | None = None,
    group: str | None = None,
    low: float = 0.0,
    high: float | None = None,
    higher_is_better: bool = True,
    delta: float = 0.05,
    bits: int = 0,
) -> ScoreBounds:
    """Bound the mean score in a log or table; with two files, or two metrics, compare them."""
    paths = [Path(x) for x in (a, b) if x is not None]
    asked: Sequence[str | None] = [metric] if isinstance(metric, str) else metric or [None]
    if len(asked) > 2:
        raise InputError("Give --metric once, or twice to compare two columns.")
    shared, read = group and folded(group), {path: read_answers(path) for path in paths}
    systems, metrics = list[_Examples](), list[str]()
    sides = [(paths[0], asked[0]), (paths[-1], asked[-1])]  # One file or metric serves both.
    for path, wanted in sides[: max(len(paths), len(asked))]:
        answers = read[path]
        column = next((x for x in ([folded(id)] if id else _IDS) if x in answers[0][0]), None)
        if column is None and (id or b is not None):
            raise InputError(f"{path} has no column {id or 'id'!r}. Name its ids' with --id.")
        others = {"", "epoch", column, shared, *_IDS, *_IDENTITY}
        metrics.append(metric_of(path, answers, wanted, others))
        most = high if high is not None else _GUESS_BITS_PER_BYTE if _LOSS in metrics else 1.0
        systems.append(_examples(path, answers, metrics[-1], column, low, most))
    if metrics[0] != metrics[-1] and len(asked) < 2:
        raise InputError(f"The scores are {metrics}. To compare these, give --metric for each.")
    if b is not None:
        _check_paired(systems[0], systems[1], shared)
    units = _units(systems[0], shared)
    columns = np.array(
        [[fmean(fmean(x[key][1].values()) for key in unit) for unit in units] for x in systems]
    )
    quantity = "mean capped " if _LOSS in metrics else "mean "
    quantity += metrics[0] if metrics[0] == metrics[-1] else "score"
    if (tries := max(len(epochs) for x in systems for _, epochs in x.values())) > 1:
        quantity += f" (each example's {tries} epochs averaged)"
    names = [x.name for x in paths] if len(paths) == len(systems) else metrics
    terms = Terms(names, quantity, things=f"{group!r} groups" if group else "examples")
    is_gain = higher_is_better and _LOSS not in metrics
    return bounds_of([*columns.clip(low, most)], low, most, is_gain, delta, terms, bits)
