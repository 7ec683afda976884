"""`certify_scores`: bounds from the per-example scores of any other system."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, SkipValidation

from boundlm.bounds.betting import Floats
from boundlm.bounds.checks import check_delta
from boundlm.bounds.gaffke import gaffke_lower_bound, gaffke_upper_bound
from boundlm.bounds.rounding import round_down, round_up
from boundlm.core.certificate.outcome import Difference, Interval, Side, Verdict, Wins, outcome_of
from boundlm.core.certificate.record import Typical
from boundlm.core.claims.paired import paired_shares
from boundlm.core.gate import gated
from boundlm.report.differences import Terms, mean_summary, paired_summary
from boundlm.report.figures import measured
from boundlm.report.summary import Summary
from boundlm.report.terminal import laid_out
from boundlm.support.errors import InputError
from boundlm.support.records import Record

FILL_IN = "Give a failure the worst score: to leave it out would bias the rest."
_ASSUMPTIONS = (
    "Assumes that the {things} are independent draws from one source, and that their number and "
    "the range of the scores were fixed in advance.",
    "Assumes that no system saw them or was chosen on them, unless delta was divided among those.",
    "Assumes that the scores are right: boundlm cannot recompute them, so `verify` does not apply.",
)
_IF_CHARGED = (
    "Assumes that all that was learned from them is in {bits:,} bits of a prefix-free code, and "
    "that what was scored was decoded from those. The module, its starting weights or their seed, "
    "and the way of scoring must have been fixed without these {things}."
)


class ScoreBounds(Record):
    """With probability `1 - delta`, all of this holds on fresh examples, under `assumptions`."""

    delta: float
    shares: dict[str, float]
    examples: int
    """The independent ones: where examples are grouped, the groups."""
    bits: int
    """Charged in every line, for having been trained on these examples."""
    low: float
    high: float
    means: tuple[float, ...]
    """Measured, for each system."""
    mean: Interval | None = None
    """Of the one system's score. A pair gets the fields below instead."""
    difference: Difference | None = None
    """Positive when the first system, A, is better."""
    typical: Typical | None = None
    wins: dict[Side, Wins] | None = None
    verdict: Verdict | None = None
    wins_most: Side | None = None
    documents_needed: int | None = None
    assumptions: tuple[str, ...]
    summary: SkipValidation[Summary | None] = Field(default=None, exclude=True, repr=False)

    def __str__(self) -> str:
        return laid_out(self.summary) if self.summary else repr(self)


def bounds_of(
    systems: Sequence[Floats],
    low: float,
    high: float,
    is_gain: bool,
    delta: float,
    terms: Terms,
    bits: float = 0,
) -> ScoreBounds:
    """From one or two arrays of scores in the range. With `is_gain`, higher is better."""
    check_delta(delta)
    if not (math.isfinite(high - low) and low < high):
        raise InputError("`low` and `high` must be finite numbers, with `low` the smaller.")
    if isinstance(bits, bool) or not (isinstance(bits, Real) and 0 <= bits < 2**53):
        raise InputError("`bits` must be a number from 0 up, such as 8 * len(data).")
    first, means, bits = systems[0], tuple(float(x.mean()) for x in systems), math.ceil(bits)
    here = f"{len(first):,} (measured: {' against '.join(map(measured, means))})"
    terms = terms._replace(where=f"fresh {terms.things} like these {here}")
    if len(systems) == 1:
        shares = {"lower": delta / 2, "upper": delta / 2}
        lower = round_down(gaffke_lower_bound(first, low, delta / 2, bits))
        upper = round_up(gaffke_upper_bound(first, high, delta / 2, bits))
        mean = Interval(lower=lower, upper=upper, empirical=means[0], deviation=first.std())
        found, summary = dict[str, Any](mean=mean), mean_summary(mean, delta, terms)
    else:
        pair, shares = (
            np.column_stack(systems),
            paired_shares("charged" if bits else "scores", delta),
        )
        losses = high - pair if is_gain else pair - low
        outcome = outcome_of(losses, high - low, "points", delta, bits)
        # Of right or wrong answers, the most extreme may be all that differ.
        shown = outcome.changed(typical=None) if np.isin(pair, (low, high)).all() else outcome
        found, summary = dict(outcome), paired_summary(shown, delta, terms, np.diff(losses)[:, 0])
    stated = (_ASSUMPTIONS[0], _IF_CHARGED, _ASSUMPTIONS[2]) if bits else _ASSUMPTIONS
    assumptions = tuple(x.format(things=terms.things, bits=bits) for x in stated)
    found |= {"assumptions": assumptions, "summary": summary._replace(conditions=assumptions)}
    found |= {"examples": len(first), "bits": bits, "means": means}
    return ScoreBounds(delta=delta, shares=shares, low=low, high=high, **found)


def _checked(name: str, scores: ArrayLike, low: float, high: float) -> Floats:
    if np.ma.is_masked(scores):
        raise InputError(f"`{name}` has masked entries. {FILL_IN}")
    if hasattr(scores, "detach"):  # A tensor, on any device and of any type.
        scores = scores.tolist()  # type: ignore[union-attr]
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


@gated
def certify_scores(
    scores: ArrayLike,
    other: ArrayLike | None = None,
    *,
    low: float = 0.0,
    high: float = 1.0,
    higher_is_better: bool = True,
    delta: float = 0.05,
    bits: float = 0,
) -> ScoreBounds:
    """Bound a system's mean score from both sides; with `other`, compare two on the same examples.

    Every score that an example could get must lie from `low` to `high`. A system that was
    trained on these examples needs its `bits`: 8 for each byte of `encode`, summed over a pair.
    """
    systems = [_checked("scores", scores, low, high)]
    systems += [] if other is None else [_checked("other", other, low, high)]
    if len(systems[0]) != len(systems[-1]):
        raise InputError(
            f"`scores` has {len(systems[0]):,} examples and `other` {len(systems[-1]):,}. "
            "Give both systems' scores on the same examples, in the same order."
        )
    terms = Terms(("", ""), "mean score", things="examples")
    return bounds_of(systems, low, high, higher_is_better, delta, terms, bits)
