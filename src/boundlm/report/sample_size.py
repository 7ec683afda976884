"""What a corpus can and cannot prove, forecast with the certificate's own inequality."""

import math
from collections.abc import Callable

import numpy as np

from boundlm.bounds.betting import Evidence, softened_sum
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.record import CorpusSummary
from boundlm.core.claims.gains import BYTE_VOCABULARY
from boundlm.core.claims.lines import shares_of
from boundlm.core.claims.paired import paired_losses
from boundlm.report.figures import at_least, at_most, confidence, size
from boundlm.report.summary import Section

_DELTA = Question().delta
_KEPT_SHARES = (0.9, 0.5)
_EXAMPLE_ERROR = 0.1
_EXAMPLE_BITS = (100, 400)


def _assured(shares: dict[float, float], documents: int, delta: float, bits: int = 0) -> float:
    """The lower bound on a mean, had each value occurred in its share of the documents."""
    softened = softened_sum(np.array([*shares]), [*shares.values()])
    return Evidence.of_all(softened, documents, delta).lower_bound(bits)


def _least(is_enough: Callable[[float], bool], most: float) -> float | None:
    if not is_enough(most):
        return None
    low, high = 0.0, most
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return high


def least_difference(documents: int, cap: float) -> float | None:
    """What a comparison decides at best: when one model leads by the same on every document."""
    delta = paired_losses(_DELTA, 0, cap)["shortfall_a"].delta
    return _least(lambda lead: _assured({cap + lead: 1}, documents, delta) > cap, cap)


def least_wins(documents: int) -> float | None:
    """The share of the documents that a model must win to be proved better on most."""
    delta = paired_losses(_DELTA, 0, 1)["no_win_a"].delta
    return _least(lambda share: _assured({1: share}, documents, delta) > 1 / 2, 1)


def error_bound(documents: int, error: float, bits: int) -> float:
    return 1 - _assured({1: 1 - error}, documents, shares_of("labels", _DELTA)["error"], bits)


def _for_classifiers(documents: int) -> list[str]:
    small, large = (
        f"{at_most(error_bound(documents, _EXAMPLE_ERROR, bits), 'error')} with {bits} bits"
        for bits in _EXAMPLE_BITS
    )
    return [
        f"A classifier that mislabels {_EXAMPLE_ERROR:.0%} of these documents would be proved to "
        f"err on at most {small} of model, and {large}. One word of a sentence encoder takes "
        "about 18 bits."
    ]


def _for_comparisons(corpus: CorpusSummary) -> list[str]:
    unit = "byte" if corpus.vocabulary == BYTE_VOCABULARY else "token"
    lead = least_difference(corpus.documents, math.log2(corpus.vocabulary))
    if lead is None or (wins := least_wins(corpus.documents)) is None:
        return ["It has too few documents to rank two models."]
    return [
        f"Comparing two models that never saw it cannot decide a difference below "
        f"{at_least(lead)} bits per {unit}, and needs more where the difference varies. A model "
        f"that wins {at_most(wins, 'error')} of the documents is proved better on most."
    ]


def _for_training(corpus: CorpusSummary) -> list[str]:
    most, half = (size(-corpus.documents * math.log2(share)) for share in _KEPT_SHARES)
    return [
        f"A model that is trained on it pays for its size: about {_KEPT_SHARES[0]:.0%} of its gain "
        f"can be proved at {most}, and half at {half}; long documents allow more. A pretrained "
        f"--base is free. With --unit token, which is another claim, half can be proved at "
        f"{size(corpus.scored_tokens or corpus.tokens)}.",
        "A model that you have trained on it already is probably too large for that. Give "
        "`evaluate` and `compare` other documents.",
    ]


def prospects(corpus: CorpusSummary) -> Section:
    points = _for_classifiers(corpus.documents)
    if not corpus.labels:
        points = [*_for_comparisons(corpus), *_for_training(corpus)]
    text = f"These are forecasts, at {confidence(_DELTA)} confidence, with every document scored."
    return Section("What it can and cannot prove", text, points=points)
