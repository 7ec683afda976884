"""How much to score. Every plan gives a true certificate; this picks one that is worth its time.

It goes by nominal speeds and never by the clock, so that it is the same on every machine.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from boundlm.core.certificate.question import USUAL_DRAWS, Question

_CHEAP_SECONDS, _NEARLY_ALL_SECONDS, _CENSUS_SECONDS = 25, 90, 200
_CENSUS_SECONDS_PER_TOKEN = 6e-6
_MOST_DRAWS = 200_000
_SECONDS_PER_VALUE = 2e-7
"""To soften one value at every shift. A draw's value takes about 12 times as long."""


class Cost(NamedTuple):
    seconds_per_token: float
    values_per_document: float = 0

    def seconds(self, documents: float, mean_length: float, drawn: bool = False) -> float:
        softening = self.values_per_document * _SECONDS_PER_VALUE * (12 if drawn else 1)
        return documents * (mean_length * self.seconds_per_token + softening)


@dataclass(frozen=True)
class Plan:
    draws: int | None
    """None to score every document."""
    parts_in_full: int = 0
    seconds: float = 0.0


def choose_plan(
    question: Question,
    whole: Cost,
    leading: Sequence[Cost],
    documents: int,
    tokens: int,
    minutes: float = 0,
) -> Plan:
    """`whole` is the cost of all lines; `leading[k]`, of the gains of the first k + 1 parts.

    A run of many `minutes` can spare more for scoring.
    """
    draws, length = question.draws(documents), tokens / documents
    everything = whole.seconds(documents, length)
    allowed = max(_CHEAP_SECONDS, 6 * minutes)
    if documents <= 2 * USUAL_DRAWS:
        allowed = max(_NEARLY_ALL_SECONDS, 30 * minutes)
    if draws is None or (question.samples is None and everything <= allowed):
        return Plan(None, seconds=everything)
    quick = [cost for cost in leading if cost.seconds_per_token <= _CENSUS_SECONDS_PER_TOKEN]
    times = [cost.seconds(documents, length) for cost in quick]
    afforded = [seconds for seconds in times if seconds <= max(_CENSUS_SECONDS, 20 * minutes)]
    if question.samples is None and len(afforded) < len(times):
        affordable = int(_CHEAP_SECONDS / whole.seconds(1, length, drawn=True))
        draws = max(draws, min(affordable, _MOST_DRAWS, documents - 1))
    distinct = -documents * math.expm1(-draws / documents)
    seconds = whole.seconds(distinct, length, drawn=True) + max(afforded, default=0)
    return Plan(draws, len(afforded), seconds)
