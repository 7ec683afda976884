"""A comparison in plain words."""

from typing import TYPE_CHECKING

from boundlm.certificate.outcome import Outcome, Side
from boundlm.report.figures import at_least, at_most, confidence, measured, title

if TYPE_CHECKING:
    from boundlm.certificate.comparison import Comparison

_OTHER: dict[Side, Side] = {"A": "B", "B": "A"}


def names_of(comparison: "Comparison") -> dict[Side, str]:
    first, second = (x.name or f"the model file {x.sha256[:8]}" for x in comparison.models)
    return {"A": f"A ({first})", "B": f"B ({second})"}


def outcome_sentences(found: Outcome, delta: float, names: dict[Side, str]) -> list[str]:
    gap, start = found.difference, f"With {confidence(delta)} confidence"
    unit = title(gap.unit)
    if found.verdict == "undecided":
        said = [
            f"Undecided: neither {names['A']} nor {names['B']} is proved better on average. "
            f"{start}, A's lead on fresh documents is from {at_least(gap.lower)} to "
            f"{at_most(gap.upper)} {unit} (measured: {measured(gap.empirical)})."
        ]
        if found.documents_needed is None:
            said.append("They are level on these documents, so no number of such would decide it.")
        else:
            said.append(f"About {found.documents_needed:,} documents like these would decide it.")
    else:
        sign = 1 if found.verdict == "A" else -1
        least, most = sorted([sign * gap.lower, sign * gap.upper])
        said = [
            f"{start}, {names[found.verdict]} is better than {names[_OTHER[found.verdict]]} on "
            f"fresh documents, by {at_least(least)} to {at_most(most)} {unit} "
            f"(measured: {measured(sign * gap.empirical)})."
        ]
    shares = [
        f"{side} wins at least {int(1000 * won.lower) / 10}% of fresh documents "
        f"(measured: {won.empirical:.1%})"
        for side, won in found.wins.items()
    ]
    most_often = f" So {found.wins_most} is better on most documents." * bool(found.wins_most)
    return [*said, f"{shares[0]}, and {shares[1]}.{most_often}"]


def sentences(comparison: "Comparison") -> list[str]:
    said = outcome_sentences(comparison, comparison.delta, names_of(comparison))
    if unseen := [side for side, x in zip("AB", comparison.models, strict=True) if x.name]:
        said.insert(0, f"This assumes that {' and '.join(unseen)} never saw these documents.")
    cap = measured(comparison.difference.cap)
    return [*said, f"The difference is of losses capped at {cap}, which is random guessing."]
