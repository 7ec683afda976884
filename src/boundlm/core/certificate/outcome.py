"""What a paired comparison proves, whoever gave the scores."""

from typing import Any, Literal

from boundlm.bounds.rounding import round_down, round_up
from boundlm.core.certificate.fields import Informative, Part, Proved
from boundlm.core.claims.paired import Shortfall
from boundlm.core.claims.sample import Sample

Side = Literal["A", "B"]


class Interval(Part):
    lower: Proved[float]
    upper: Proved[float]
    empirical: Proved[float]


class Difference(Interval):
    """Positive when A is better."""

    unit: Proved[str]
    cap: Proved[float]
    """Each document's loss counts for at most this."""


class Wins(Part):
    """The share of documents on which one model is strictly better."""

    lower: Proved[float]
    empirical: Proved[float]


class Outcome(Part):
    difference: Proved[Difference]
    wins: Proved[dict[Side, Wins]]
    verdict: Proved[Side | Literal["undecided"]]
    """Which is proved better on average."""
    wins_most: Proved[Side | None]
    """Which is proved better on more than half of all documents."""
    documents_needed: Informative[int | None]
    """If undecided: about how many documents like these would decide. It is a forecast."""


def outcome(losses: dict[str, Any], sample: Sample, unit: str) -> dict[str, Any]:
    """The fields of `Outcome`, from `paired_losses`."""
    bounds = {name: loss.decompose(sample).bound for name, loss in losses.items()}
    means = {name: float(sample.mean(loss.values(sample.scores))) for name, loss in losses.items()}
    ahead: Shortfall = losses["shortfall_a" if means["shortfall_a"] < 0 else "shortfall_b"]
    difference = Difference(
        lower=round_down(-bounds["shortfall_a"]),
        upper=round_up(bounds["shortfall_b"]),
        empirical=means["shortfall_b"],
        unit=unit,
        cap=ahead.cap,
    )
    wins = {
        side: Wins(lower=round_down(1 - bounds[name]), empirical=1 - means[name])
        for side, name in (("A", "no_win_a"), ("B", "no_win_b"))
    }
    verdict = "A" if difference.lower > 0 else "B" if difference.upper < 0 else "undecided"
    return {
        "difference": difference,
        "wins": wins,
        "verdict": verdict,
        "wins_most": next((side for side, won in wins.items() if won.lower > 0.5), None),
        "documents_needed": ahead.documents_needed(sample.scores)
        if verdict == "undecided"
        else None,
    }
