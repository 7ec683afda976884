"""What paired scores prove, whoever gave them."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from boundlm.bounds.checks import Floats
from boundlm.bounds.rounding import round_down, round_up
from boundlm.bounds.typical import typical_interval
from boundlm.core.certificate.fields import Informative, Part, Proved
from boundlm.core.certificate.record import Typical
from boundlm.core.claims.gaffke_sample import GaffkeSample
from boundlm.core.claims.paired import NoWin, Shortfall, paired_shares
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import Scores
from boundlm.core.forecast import draws_needed

Side = Literal["A", "B"]
Verdict = Side | Literal["undecided"]


class Interval(Part):
    lower: Proved[float]
    upper: Proved[float]
    empirical: Proved[float]
    deviation: Informative[float | None] = None
    """The standard deviation over the documents, for forecasts."""

    @property
    def verdict(self) -> Verdict:
        return "A" if self.lower > 0 else "B" if self.upper < 0 else "undecided"


class Difference(Interval):
    """Positive when A is better."""

    unit: Proved[str]
    cap: Proved[float]
    """Each document's loss counts for at most this."""


class Wins(Part):
    """The share of documents on which one model is strictly better."""

    lower: Proved[float]
    empirical: Proved[float]


def _decided(difference: Difference, wins: Mapping[Side, Wins]) -> dict[str, Any]:
    most = next((side for side, won in wins.items() if won.lower > 0.5), None)
    return {"verdict": difference.verdict, "wins_most": most}


class Outcome(Part):
    difference: Proved[Difference]
    typical: Proved[Typical | None] = None
    """The difference on typical documents. Absent where bits are charged."""
    wins: Proved[dict[Side, Wins]]
    verdict: Proved[Verdict]
    """Which is proved better on average."""
    wins_most: Proved[Side | None]
    """Which is proved better on more than half of all documents."""
    documents_needed: Informative[int | None]
    """If undecided: about how many documents like these would decide. It is a forecast."""

    def decided(self) -> dict[str, Any]:
        return _decided(self.difference, self.wins)


def typical_of(
    values: Floats, shares: Mapping[str, float], line: str = "typical"
) -> Typical | None:
    if line not in shares or len(values) < 3:
        return None
    lower, upper, left_out = typical_interval(values, shares[line] / 2, shares[f"{line}_left_out"])
    return Typical(
        lower=round_down(lower),
        upper=round_up(upper),
        left_out=round_up(left_out),
        empirical=np.sort(values)[1:-1].mean(),
    )


def pair_of(losses: Floats) -> GaffkeSample:
    """From a row for each document, with A's loss and B's."""
    return GaffkeSample.of(Scores(np.ones(len(losses)), rival_losses=losses))


def lead_of(sample: Sample, cap: float, end_delta: float, bits: int) -> Interval:
    """By how much A's capped loss is below B's."""
    behind, ahead = (Shortfall(end_delta, bits, side, cap) for side in (0, 1))
    leads = ahead.values(sample.scores)
    return Interval(
        lower=round_down(-behind.decompose(sample).bound),
        upper=round_up(ahead.decompose(sample).bound),
        empirical=leads.mean(),
        deviation=leads.std(),
    )


def _wins(line: NoWin, sample: Sample) -> Wins:
    lower = round_down(1 - line.decompose(sample).bound)
    return Wins(lower=lower, empirical=(1 - line.values(sample.scores)).mean())


def outcome_of(
    losses: Floats, cap: float, unit: str, delta: float, bits: int = 0, kind: str = "scores"
) -> Outcome:
    """`losses` has a row for each independent document: A's and B's, from 0, and capped here."""
    shares = paired_shares("charged" if bits else kind, delta)
    return outcome_on(pair_of(losses), cap, unit, shares, bits)


def outcome_on(
    sample: Sample, cap: float, unit: str, shares: Mapping[str, float], bits: int
) -> Outcome:
    lead = lead_of(sample, cap, shares["shortfall_a"], bits)
    difference = Difference(**dict(lead), unit=unit, cap=cap)
    wins: dict[Side, Wins] = {
        "A": _wins(NoWin(shares["no_win_a"], bits, 0), sample),
        "B": _wins(NoWin(shares["no_win_b"], bits, 1), sample),
    }
    forecast = abs(lead.empirical), lead.deviation or 0, -cap, 0, shares["shortfall_a"], bits
    return Outcome(
        difference=difference,
        typical=typical_of(Shortfall(0, 0, 1, cap).values(sample.scores), shares),
        wins=wins,
        documents_needed=draws_needed(*forecast) if lead.verdict == "undecided" else None,
        **_decided(difference, wins),
    )
