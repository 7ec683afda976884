"""What `verify` says. Every figure that it presents as found was computed by the verifier."""

from boundlm.core.certificate.comparison import Comparison
from boundlm.core.certificate.record import Certificate
from boundlm.report.figures import aligned, at_least, at_most, least_share, wrapped
from boundlm.report.lines import line_title, shown_lines
from boundlm.report.results import summary_of
from boundlm.report.summary import Section
from boundlm.report.terminal import laid_out, paragraphs, written


def _claims(claim: Certificate | Comparison) -> dict[str, tuple[float, str]]:
    """Each proved figure, signed so that lower is tighter, and as it is printed."""
    if isinstance(claim, Comparison):
        lower, upper = claim.difference.lower, claim.difference.upper
        return {
            "A's lead, at least": (-lower, at_least(lower)),
            "A's lead, at most": (upper, at_most(upper)),
            **{f"{x} wins": (-won.lower, least_share(won.lower)) for x, won in claim.wins.items()},
        }
    found = {}
    for name, line in shown_lines(claim).items():
        label = line_title(name, claim.model)
        found[label] = line.bound, at_most(line.bound, name)
        if (best := line.best) is not None:
            # A bound on one part confirms nothing about another.
            part = f"--rung {best.rung}" + f" --tier {best.tier}" * (best.tier is not None)
            found[f"{label}, {part}"] = best.bound, at_most(best.bound, name)
        for kind, own in (line.by_class or {}).items():
            found[f"{label} on {kind!r}"] = own.bound, at_most(own.bound, name)
    if claim.improvement is not None:
        found["improvement"] = -claim.improvement.bound, at_least(claim.improvement.bound)
    return found


def _fresh_bounds(stated: Certificate | Comparison, found: Certificate | Comparison) -> str:
    table, new = [["", "stated", "fresh", ""]], _claims(found)
    for name, (value, text) in _claims(stated).items():
        fresh, shown = new.get(name, (float("inf"), "-"))
        outcome = "confirmed" if fresh <= value else "not confirmed, not refuted"
        table.append([name, text, shown, outcome])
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


def _without_held_out(found: Certificate | Comparison) -> Certificate | Comparison:
    """That those documents were left out of training is the author's word."""
    if isinstance(found, Comparison):
        return found
    return found.changed(
        bounds={name: x.changed(held_out=None) for name, x in found.bounds.items()}
    )


def verdict(stated: Certificate | Comparison, found: Certificate | Comparison) -> str:
    """What to say once `verify` has accepted `stated` and returned `found`."""
    summary, opening = summary_of(_without_held_out(found)), "this result."
    if found.fresh:
        opening = "the stated result. This one is new, on fresh draws."
    return paragraphs(
        f"Verified: the model and the corpus give {opening}",
        laid_out(summary),
        _draws(stated, found),
        written(Section("Not checked", points=found.unchecked)) if found.unchecked else "",
    )
