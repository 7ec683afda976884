"""The difference between two systems, in words and in pictures."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.core.certificate.outcome import Interval, Outcome
from boundlm.core.certificate.record import Typical
from boundlm.core.forecast import TRY_AGAIN
from boundlm.report.figures import at_least, at_most, confidence, least_share, measured
from boundlm.report.summary import Bar, Ink, Picture, Summary

_MOST_LEFT_OUT, _LEAST_WINS = 0.1, 0.05
_BINS_A_SIDE = 4
_KINDS: dict[int, Ink] = {1: "measured", 0: "baseline", -1: "worse"}


def lead(found: Interval | Typical, a: str, b: str, unit: str) -> str:
    """Positive figures favour `a`. `unit` is empty, or has a space before it."""
    low, high = found.lower, found.upper
    if high < 0:
        a, b, low, high = b, a, -high, -low
    if low > 0:
        return f"{a} is better than {b} by {at_least(low)} to {at_most(high)}{unit}"
    return f"{a} is between {at_most(-low)}{unit} worse and {at_most(high)} better than {b}"


def on_typical(found: Typical, claim: str, things: str = "documents") -> list[str]:
    """It never stands without the share that it leaves out, nor where that is large."""
    aside = f"leaving out the most extreme, at most {at_most(found.left_out, 'error')}"
    return [f"On typical {things} ({aside}), {claim}."] * (found.left_out <= _MOST_LEFT_OUT)


def interval(label: str, found: Interval) -> Bar:
    figure = f"{at_least(found.lower)} to {at_most(found.upper)}"
    return Bar(label, figure, "proved", found.upper, found.lower)


def histogram(leads: Floats, unit: str, names: Sequence[str] = "AB") -> Picture:
    """Bins of one width, but for the outermost. Each is named by what it holds."""
    sizes = np.abs(leads[leads != 0])
    width = np.quantile(sizes, 0.95) / _BINS_A_SIDE if len(sizes) else math.inf
    bins = np.sign(leads) * np.ceil(np.abs(leads) / width).clip(max=_BINS_A_SIDE + 1)
    bars = []
    for number in np.unique(bins)[::-1]:
        held = np.abs(leads[bins == number])
        span = " to ".join(dict.fromkeys(map(measured, (held.min(), held.max()))))
        label = f"{names[int(number < 0)]} better by {span}" if number else "level"
        bars.append(Bar(label, f"{len(held):,}", _KINDS[int(np.sign(number))], len(held)))
    return Picture(
        f"The {len(leads):,} that were scored, by the difference{unit and ' in'}{unit}", bars
    )


class Terms(NamedTuple):
    """The words in which a difference is told."""

    names: Sequence[str]
    quantity: str
    where: str = ""
    unit: str = ""
    things: str = "documents"


def paired_summary(found: Outcome, delta: float, terms: Terms, leads: Floats | None) -> Summary:
    gap, (names, quantity, where, unit, things) = found.difference, terms
    a, b = (side + f" ({x})" * bool(x) for side, x in zip("AB", names, strict=True))
    said = f"{confidence(delta)} confidence, {lead(gap, a, b, unit)} in {quantity}, on {where}."
    most = at_most(max(gap.upper, -gap.lower)) + unit
    heading, answer = f"{found.verdict} is better", f"With {said}"
    advice = [f"Choose {found.verdict}, unless the other is worth losing up to {most}."]
    if found.verdict == "undecided":
        heading, answer = "Neither is proved better on average", f"Undecided: with {said}"
        advice = [f"If you can bear a difference of {most}, either will do."]
        if needed := found.documents_needed:
            advice.append(f"About {needed:,} {things} would tell which is better. {TRY_AGAIN}")
    seen = Bar("measured", measured(gap.empirical), "measured", gap.empirical)
    pictures = [] if leads is None else [histogram(leads, unit)]
    pictures += [Picture("A's average lead; above 0, A is better", [interval("proved", gap), seen])]
    typical = found.typical
    findings = on_typical(typical, lead(typical, "A", "B", unit), things) if typical else []
    for side, won in found.wins.items():
        said = f"{side} is the better on at least {least_share(won.lower)} of fresh {things}."
        findings += [said] * (won.lower >= _LEAST_WINS)
    return Summary(heading, answer, advice, pictures, findings, ())


def mean_summary(mean: Interval, delta: float, terms: Terms) -> Summary:
    span = f"from {at_least(mean.lower)} to {at_most(mean.upper)}"
    said = f"With {confidence(delta)} confidence, the {terms.quantity} is {span}"
    advice = [f"Quote this interval. Four times as many {terms.things} would about halve it."]
    return Summary(span, f"{said}, on {terms.where}.", advice, (), (), ())
