"""A comparison in plain words."""

from typing import TYPE_CHECKING

from boundlm.core.certificate.outcome import Outcome, Side
from boundlm.report import wording
from boundlm.report.figures import at_least, at_most, confidence, least_share, measured, title
from boundlm.report.summary import Bar, Picture, Section, Summary

if TYPE_CHECKING:
    from boundlm.core.certificate.comparison import Comparison

_OTHER: dict[Side, Side] = {"A": "B", "B": "A"}


def _verdict(found: Outcome, delta: float, names: dict[Side, str], unit: str, where: str) -> str:
    gap, start = found.difference, f"With {confidence(delta)} confidence"
    if found.verdict == "undecided":
        return (
            f"Undecided: neither {names['A']} nor {names['B']} is proved better on average. "
            f"{start}, A's lead is from {at_least(gap.lower)} to {at_most(gap.upper)} {unit} "
            f"(measured: {measured(gap.empirical)}) on {where}."
        )
    sign = 1 if found.verdict == "A" else -1
    least, most = sorted([sign * gap.lower, sign * gap.upper])
    return (
        f"{start}, {names[found.verdict]} is better than {names[_OTHER[found.verdict]]} by "
        f"{at_least(least)} to {at_most(most)} {unit} "
        f"(measured: {measured(sign * gap.empirical)}) on {where}."
    )


def _forecast(found: Outcome, things: str) -> list[str]:
    if found.verdict != "undecided":
        return []
    if found.documents_needed is None:
        return [f"They are level on these {things}, so no number of such would decide it."]
    return [f"About {found.documents_needed:,} {things} like these would decide it."]


def _wins(found: Outcome, things: str) -> str:
    first, second = (
        f"{least_share(won.lower)} (measured: {measured(won.empirical, 'error')})"
        for won in (found.wins["A"], found.wins["B"])
    )
    most = f" So {found.wins_most} is proved better on most {things}." * bool(found.wins_most)
    return f"Of fresh {things}, A wins at least {first}, and B at least {second}.{most}"


def outcome_sentences(found: Outcome, delta: float, names: dict[Side, str]) -> list[str]:
    """For the scores of any two systems."""
    verdict = _verdict(found, delta, names, found.difference.unit, "fresh examples")
    return [verdict, *_forecast(found, "examples"), _wins(found, "examples")]


def _premise(comparison: "Comparison") -> str:
    unseen = [side for side, x in zip("AB", comparison.models, strict=True) if x.name]
    return f"This assumes that {' and '.join(unseen)} never saw these documents. " * bool(unseen)


def _pictures(comparison: "Comparison", unit: str) -> list[Picture]:
    gap, span = comparison.difference, comparison.difference.upper
    lead = [
        Bar("proved", f"{at_least(gap.lower)} to {at_most(span)}", "proved", span, gap.lower),
        Bar("measured here", measured(gap.empirical), "measured", gap.empirical),
    ]
    wins = []
    for side, won in comparison.wins.items():
        share = measured(won.empirical, "error")
        wins.append(Bar(f"{side}, proved: at least", least_share(won.lower), "proved", won.lower))
        wins.append(Bar(f"{side}, measured here", share, "measured", won.empirical))
    return [
        Picture(f"A's lead in {unit}; above 0, A is better", lead),
        Picture("Documents on which each is the better", wins, is_share=True),
    ]


def _advice(comparison: "Comparison") -> Section:
    points = ["More documents narrow the interval."]
    if comparison.subsampled:
        points.insert(0, "Only some documents were scored. Raise --samples, or give --samples all.")
    for side, model in zip("AB", comparison.models, strict=True):
        if model.bits:
            points.append(
                f"{side} may have been fitted to these documents, so its {model.bits:,} bits are "
                "charged, which widens the interval."
            )
    return Section("What would tighten it", points=points)


def comparison_summary(comparison: "Comparison") -> Summary:
    (first, second), corpus = comparison.models, comparison.corpora[0]
    a, b = (x.name or f"the model file {x.sha256[:8]}" for x in (first, second))
    unit = "bits per byte" if wording.reads_bytes(first) else title(comparison.difference.unit)
    where = wording.fresh_documents(corpus) + wording.scored_part(corpus)
    names: dict[Side, str] = {"A": f"A ({a})", "B": f"B ({b})"}
    losses = " and ".join(map(measured, comparison.losses))
    capped = (
        f"Each document's loss is capped at {measured(comparison.difference.cap)}, which is random "
        f"guessing. Measured without the cap, and not proved, A and B lose {losses} {unit}."
    )
    if first.tokenizer_sha256 != second.tokenizer_sha256:
        capped += " Their tokens differ, so they are compared in bytes."
    basis = [wording.counts(comparison, corpus), capped, *wording.assumptions_of(comparison)]
    return Summary(
        _premise(comparison) + _verdict(comparison, comparison.delta, names, unit, where),
        [*_forecast(comparison, "documents"), _wins(comparison, "documents")],
        wording.warnings_of(comparison),
        _pictures(comparison, unit),
        [Section("What it rests on", points=basis), _advice(comparison)],
    )
