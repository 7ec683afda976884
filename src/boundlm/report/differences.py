"""How systems differ, in words and in pictures: a pair of them, or a ranking."""

import math
from collections.abc import Sequence
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.core.certificate.comparison import Comparison, Ranking
from boundlm.core.certificate.outcome import Interval, Outcome
from boundlm.core.certificate.record import Typical
from boundlm.core.forecast import TRY_AGAIN
from boundlm.report import wording
from boundlm.report.figures import at_least, at_most, confidence, least_share, measured, title
from boundlm.report.summary import Bar, Ink, Picture, Summary

_MOST_LEFT_OUT, _LEAST_WINS = 0.1, 0.05
_BINS_A_SIDE = 4
_KINDS: dict[int, Ink] = {1: "measured", 0: "baseline", -1: "worse"}
_VISIBLE = 5e-4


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


def _terms(result: Comparison | Ranking, unit: str, is_capped: bool) -> Terms:
    """`is_capped` says that the cap changed what was measured."""
    where = wording.fresh_documents(result.corpora[0])
    if unseen := [ascii_uppercase[place] for place, x in enumerate(result.models) if x.name]:
        where += f", if {wording.listed(unseen)} never saw these"
    if is_capped:
        where += f" (uncapped, they measured {wording.listed(map(measured, result.losses))})"
    unit = " bits per byte" if wording.reads_bytes(result.models[0]) else f" {title(unit)}"
    return Terms([*map(wording.name_of, result.models)], "capped loss", where, unit)


def _completed(told: Summary, result: Comparison | Ranking, cap: float) -> Summary:
    advice = [*told.advice, "To see which documents differ most, add --by-document FILE.csv."]
    if bits := sum(x.bits for x in result.models):
        advice.append(f"A model file's bits ({bits:,} here) are charged, which widens intervals.")
    capped = (
        f"Each document's loss is capped at random guessing's, {measured(cap)}. Without the cap, "
        f"the models measured {wording.listed(map(measured, result.losses))}."
    )
    conditions = [*wording.conditions_of(result), capped]
    if result.counts_end is False:
        conditions.append("End markers are left out: the models share none that all can score.")
    return told._replace(advice=advice, conditions=conditions)


def comparison_summary(result: Comparison) -> Summary:
    gap, (own_a, own_b), table = result.difference, result.losses, result.by_document
    terms = _terms(result, gap.unit, abs(own_b - own_a - gap.empirical) > _VISIBLE)
    told = paired_summary(result, result.delta, terms, table and table["difference"].to_numpy())
    findings = [*told.findings]
    if result.agreement and result.agreement.lower >= 0.01:
        share = least_share(result.agreement.lower)
        findings.append(f"On average, both rank the same token first at least {share} of the time.")
    if result.kl:
        kl = f"the KL divergence from B to A is at most {at_most(result.kl.upper)} bits per token"
        findings += on_typical(result.kl, kl)
    return _completed(told._replace(findings=findings), result, gap.cap)


def ranking_summary(result: Ranking) -> Summary:
    own = dict(zip(result.names, result.losses, strict=True))
    moved = max(abs(own[x.b] - own[x.a] - x.difference.empirical) for x in result.pairs)
    terms = _terms(result, result.unit, moved > _VISIBLE)
    letters = dict(zip(result.names, ascii_uppercase, strict=False))
    full = {x: f"{letters[x]} ({name})" for x, name in zip(letters, terms.names, strict=True)}
    # By name, how far each other model lies behind that one.
    leads = {name: dict[str, Interval]() for name in letters}
    for pair in result.pairs:
        gap = leads[pair.a][pair.b] = pair.difference
        turned = Interval(lower=-gap.upper, upper=-gap.lower, empirical=-gap.empirical)
        leads[pair.b][pair.a] = turned
    first = max(leads, key=lambda name: min(x.empirical for x in leads[name].values()))
    behind = sorted(leads[first].items(), key=lambda pair: pair[1].empirical)
    best, second = wording.listed((letters[x] for x in result.unbeaten), "or"), behind[0][0]
    named = wording.listed((full[x] for x in result.unbeaten), "or")
    answer = f"With {confidence(result.delta)} confidence, the best of {len(letters)} models is"
    answer += f" {named}, in {terms.quantity}, on {terms.where}."
    said = [f"Choose {best}."]
    if len(result.unbeaten) > 1:
        most = at_most(max(x.upper for name, x in behind if name in result.unbeaten))
        said = [f"Choose {letters[first]}. Any other of those loses at most {most}{terms.unit}."]
        said += [f"More documents, or `boundlm compare` on two, may decide. {TRY_AGAIN}"]
    caption = f"How far each is proved to lie behind {full[first]}, in{terms.unit}"
    pictures = [Picture(caption, [interval(full[name], gap) for name, gap in behind])]
    if (table := result.by_document) is not None:
        best_loss, other = (table[x].to_numpy().clip(0, result.cap) for x in (first, second))
        pictures.append(histogram(other - best_loss, terms.unit, (letters[first], letters[second])))
    findings = [
        f"{letters[name]} is better than {wording.listed(beaten)}."
        for name in [first, *dict(behind)]
        if (beaten := [letters[x] for x, gap in leads[name].items() if gap.lower > 0])
    ]
    heading = f"The best is {best}" if len(result.unbeaten) < len(letters) else "Undecided"
    return _completed(Summary(heading, answer, said, pictures, findings, ()), result, result.cap)
