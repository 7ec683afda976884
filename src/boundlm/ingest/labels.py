"""The classes of a labelled corpus, and the labels that may not be classes at all."""

import math
import re
from collections import Counter

import numpy as np

from boundlm.corpus.store import LABEL_TYPE
from boundlm.ingest.intake import Intake
from boundlm.ingest.rows.cells import listed
from boundlm.support.errors import InputError
from boundlm.support.progress import remark

_MISSING = re.compile(
    r"n[/.]?a\.?|<na>|nan|null|\\n|unlabell?ed|\?|--?|[\u2013\u2014]|-(1|100|99+)(\.0+)?"
    r"|#(n/a|value!|ref!|name\?|div/0!|num!|null!)"
)
_MANY_SCORES = 20
_SHOWN = 10


def looks_missing(label: str) -> bool:
    # "none" is a common class, but "None" is how Python spells a missing one.
    return bool(_MISSING.fullmatch(label.casefold())) or label == "None"


def ranked(labels: list[str], intake: Intake) -> tuple[tuple[str, ...], np.ndarray]:
    """The sorted names, and each label's place among them."""
    counts = Counter(labels)
    names = tuple(sorted(counts))
    classes = ", ".join(f"{name[:40]!r} ({counts[name]:,})" for name in names[:_SHOWN])
    classes += f" and {len(names) - _SHOWN:,} more" * (len(names) > _SHOWN)
    if intake.reading.doubtful_labels != "keep" and not intake.is_recheck:
        _ask_if_doubtful(names, len(labels), classes)
    remark(f"The classes are {classes}.")
    places = {name: place for place, name in enumerate(names)}
    return names, np.array([places[label] for label in labels], LABEL_TYPE)


def _ask_if_doubtful(names: tuple[str, ...], documents: int, classes: str) -> None:
    numbers = [number for number in map(_number, names) if math.isfinite(number)]
    # -1 is a class beside 1 alone, or on a scale that goes further down.
    is_signed = -2 in numbers or (len(names) == 2 and set(numbers) == {-1, 1})
    if missing := [n for n in names if looks_missing(n) and not (is_signed and _number(n) == -1)]:
        raise InputError(
            f"The labels are {classes}. Does {listed(missing)} mean that a row has no label? Leave "
            "such rows out with --doubtful-labels skip, or make them a class with "
            "--doubtful-labels keep."
        )
    has_fractions = any(number % 1 for number in numbers)
    are_all_different = len(numbers) > documents / 2 and (
        has_fractions or documents >= _MANY_SCORES
    )
    if len(numbers) > 2 and (are_all_different or (has_fractions and len(numbers) > _MANY_SCORES)):
        raise InputError(
            f"The labels are {classes}: {len(names):,} different values among {documents:,} "
            "documents, which look like scores and not classes. Round them to a few classes, or "
            "make each value a class with --doubtful-labels keep."
        )


def _number(label: str) -> float:
    try:
        return float(label.replace(",", "."))
    except ValueError:
        return math.nan
