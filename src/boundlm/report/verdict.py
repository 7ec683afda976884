"""What `verify` says. Every figure that it presents as found was computed by the verifier."""

from boundlm.certificate.comparison import Comparison
from boundlm.certificate.record import Certificate
from boundlm.report.comparison import sentences
from boundlm.report.explanation import Explanation
from boundlm.report.figures import aligned, at_least, at_most, title, wrapped


def _claims(claim: Certificate | Comparison) -> dict[str, tuple[float, str]]:
    """Each proved figure, signed so that lower is tighter, and as it is printed."""
    if isinstance(claim, Comparison):
        lower, upper = claim.difference.lower, claim.difference.upper
        return {"A's lead, at least": (-lower, at_least(lower)), "at most": (upper, at_most(upper))}
    found = {}
    for name, line in claim.bounds.items():
        found[title(name)] = line.bound, at_most(line.bound, name)
        if line.best is not None:
            found[f"{title(name)}, best"] = line.best.bound, at_most(line.best.bound, name)
    if claim.improvement is not None:
        found["improvement"] = -claim.improvement.bound, at_least(claim.improvement.bound)
    return found


def _fresh_bounds(stated: Certificate | Comparison, found: Certificate | Comparison) -> str:
    table, old = [["", "stated", "fresh", ""]], _claims(stated)
    for name, (value, text) in _claims(found).items():
        outcome = "confirmed" if value <= old[name][0] else "looser: not confirmed, not refuted"
        table.append([name, old[name][1], text, outcome])
    opening = (
        f"These bounds are new, on {found.scored:,} fresh draws that the author could not have "
        "chosen. Only one that is at least as tight confirms the stated one."
    )
    return f"{wrapped(opening)}\n\n{aligned(table, left=(0, 3))}"


def _draws(stated: Certificate | Comparison, found: Certificate | Comparison) -> str:
    if found.fresh:
        return _fresh_bounds(stated, found)
    if not found.subsampled:
        return ""
    return wrapped(
        f"This rests on a subsample of {found.scored:,} draws that follow from the model's hash. "
        "An author who tried many files could have picked lucky ones. To rule that out, run "
        "`boundlm verify --fresh`, which draws its own."
    )


def verdict(stated: Certificate | Comparison, found: Certificate | Comparison) -> str:
    """What to say once `verify` has accepted `stated` and returned `found`."""
    if isinstance(found, Comparison):
        claims = sentences(found)
    else:
        claims = [Explanation(found).claim, *Explanation(found).findings]
    warnings = [line for line in found.assumptions if line.startswith("Warning: ")]
    unchecked = [wrapped(line, "- ") for line in found.unchecked or ()]
    parts = [
        "\n".join(map(wrapped, ["Verified: the model and the corpus give this result.", *claims])),
        "\n".join(wrapped(line, "! ") for line in warnings),
        _draws(stated, found),
        "\n".join(["Not checked:", *unchecked]) if unchecked else "",
    ]
    return "\n\n".join(filter(None, parts))
