"""`certify_scores`: bounds from the per-example scores of any other system."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from boundlm.bounds.betting import Floats, mean_lower_bound
from boundlm.bounds.checks import check_delta
from boundlm.bounds.rounding import round_down, round_up
from boundlm.core.certificate.outcome import Difference, Interval, Outcome, Side, Wins, outcome
from boundlm.core.claims.paired import paired_losses
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import Census, Scores
from boundlm.core.claims.units import UNITS
from boundlm.report.comparison import outcome_sentences
from boundlm.report.figures import at_least, at_most, confidence, measured
from boundlm.support.errors import InputError
from boundlm.support.records import Record

_ASSUMPTIONS = (
    "The scores were given to boundlm and cannot be recomputed by it, so `verify` does not apply.",
    "The examples are independent draws from one source, and the claim is about fresh ones.",
    "No system saw these examples or was chosen on them, unless delta was divided by the number "
    "tried. The range of the scores was fixed in advance.",
)


class ScoreBounds(Record):
    """With probability `1 - delta`, all of this holds on fresh examples, under `assumptions`."""

    delta: float
    examples: int
    low: float
    high: float
    mean: Interval | None = None
    """Of the one system's score. A pair gets the fields below instead."""
    difference: Difference | None = None
    """Positive when the first system, A, is better."""
    wins: dict[Side, Wins] | None = None
    verdict: Side | Literal["undecided"] | None = None
    wins_most: Side | None = None
    documents_needed: int | None = None
    assumptions: tuple[str, ...] = _ASSUMPTIONS

    def __str__(self) -> str:
        if (mean := self.mean) is not None:
            said = [
                f"With {confidence(self.delta)} confidence, the mean score on fresh examples is "
                f"from {at_least(mean.lower)} to {at_most(mean.upper)} "
                f"(measured on {self.examples:,}: {measured(mean.empirical)})."
            ]
        else:
            found = Outcome(**{name: getattr(self, name) for name in Outcome.model_fields})
            said = outcome_sentences(found, self.delta, {"A": "A", "B": "B"})
        return "\n".join([*said, *self.assumptions])


def _checked(name: str, scores: ArrayLike, low: float, high: float) -> Floats:
    try:
        values = np.asarray(scores, dtype=np.float64)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not len(values):
        raise InputError(f"`{name}` must be a list of numbers, one for each example.")
    if len(outside := np.flatnonzero(~((low <= values) & (values <= high)))):
        raise InputError(
            f"`{name}[{outside[0]}]` is {values[outside[0]]}, outside the range {low} to {high}. "
            "Give the range that any score could have as `low` and `high`; if it has no limit, "
            "cap the scores at one that you fix in advance."
        )
    return values


def certify_scores(
    scores: ArrayLike,
    other: ArrayLike | None = None,
    *,
    low: float = 0.0,
    high: float = 1.0,
    higher_is_better: bool = True,
    delta: float = 0.05,
) -> ScoreBounds:
    """Bound a system's mean score from both sides; with `other`, compare two on the same examples.

    Every score that an example could get must lie from `low` to `high`.
    """
    check_delta(delta)
    if not (math.isfinite(high - low) and low < high):
        raise InputError("`low` and `high` must be finite numbers, with `low` the smaller.")
    first = _checked("scores", scores, low, high)
    asked = ScoreBounds(delta=delta, examples=len(first), low=low, high=high)
    if other is None:
        # The shifts suit values of about 1.
        width, shares = high - low, (first - low) / (high - low)
        lower = low + width * mean_lower_bound(shares, delta=delta / 2)
        upper = high - width * mean_lower_bound(1 - shares, delta=delta / 2)
        mean = Interval(lower=round_down(lower), upper=round_up(upper), empirical=first.mean())
        return asked.changed(mean=mean)
    second = _checked("other", other, low, high)
    if len(first) != len(second):
        raise InputError(
            f"`scores` has {len(first):,} examples and `other` {len(second):,}. "
            "Give both systems' scores on the same examples, in the same order."
        )
    pair = np.column_stack([first, second])
    losses = Scores(
        np.ones(len(pair)), rival_losses=high - pair if higher_is_better else pair - low
    )
    sample = Sample(losses, Census(), UNITS["document"], len(pair))
    return asked.changed(**outcome(paired_losses(delta, 0, high - low), sample, "points"))
