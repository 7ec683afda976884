"""How many of a model file's documents to score, and their draws with replacement.

Every plan gives a true certificate. The choice goes by nominal speeds and never by the clock, so
that it is the same on every machine.
"""

import hashlib
import math
from collections.abc import Sequence

import numpy as np

from boundlm.core.certificate.question import USUAL_DRAWS, Question
from boundlm.core.certificate.rules import Plan
from boundlm.core.certificate.subject import Cost
from boundlm.corpus.batches import Ints
from boundlm.corpus.seeded import Stream

_CHEAP_SECONDS, _NEARLY_ALL_SECONDS, _CENSUS_SECONDS = 25, 90, 200
_CENSUS_SECONDS_PER_TOKEN = 6e-6
_MOST_DRAWS = 200_000
_SECONDS_PER_VALUE = 2e-7
"""To soften one value at every shift. A draw's value takes about 12 times as long."""


def seconds_for(cost: Cost, documents: float, mean_length: float, drawn: bool = False) -> float:
    softening = cost.values_per_document * _SECONDS_PER_VALUE * (12 if drawn else 1)
    return documents * (mean_length * cost.seconds_per_token + softening)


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
    everything = seconds_for(whole, documents, length)
    allowed = max(_CHEAP_SECONDS, 6 * minutes)
    if documents <= 2 * USUAL_DRAWS:
        allowed = max(_NEARLY_ALL_SECONDS, 30 * minutes)
    if draws is None or (question.samples is None and everything <= allowed):
        return Plan(None, seconds=everything)
    quick = [cost for cost in leading if cost.seconds_per_token <= _CENSUS_SECONDS_PER_TOKEN]
    times = [seconds_for(cost, documents, length) for cost in quick]
    afforded = [time for time in times if time <= max(_CENSUS_SECONDS, 20 * minutes)]
    if question.samples is None and len(afforded) < len(times):
        affordable = int(_CHEAP_SECONDS / seconds_for(whole, 1, length, drawn=True))
        draws = max(draws, min(affordable, _MOST_DRAWS, documents - 1))
    distinct = -documents * math.expm1(-draws / documents)
    total = seconds_for(whole, distinct, length, drawn=True) + max(afforded, default=0)
    return Plan(draws, len(afforded), total)


def seed_of(*hashes: str) -> bytes:
    return hashlib.sha256(bytes.fromhex("".join(hashes))).digest()


def draw(seed: bytes, sizes: Ints, count: int) -> Ints:
    """Documents, with replacement, in proportion to how many units each holds."""
    stream = Stream(int.from_bytes(seed[:8]), int.from_bytes(seed[8:16]))
    return np.searchsorted(np.cumsum(sizes), stream.below(int(sizes.sum()), count), side="right")
