"""What `verify` says. Every figure that it presents as found was computed by the verifier."""

from boundlm.core.certificate.comparison import Ranking
from boundlm.core.certificate.record import Certificate
from boundlm.report.figures import aligned, at_least, at_most, least_share, wrapped
from boundlm.report.lines import line_title, part_of, shown_lines
from boundlm.report.summary import Topic
from boundlm.report.terminal import laid_out, paragraphs, summary_of, written
from boundlm.report.wording import Result, subjects_of


def _claims(claim: Result) -> dict[str, tuple[float, str]]:
    """Each proved mean, signed so that lower is tighter, and as it is printed."""
    found: dict[str, tuple[float, str]] = {}
    if isinstance(claim, Certificate):
        for name, line in shown_lines(claim).items():
            label = line_title(name, claim.model)
            bounds = {label: line.bound}
            # A bound on one part confirms nothing about another.
            bounds |= {f"{label}, {part_of(line.best)}": line.best.bound} if line.best else {}
            bounds |= {f"{label} on {kind!r}": x.bound for kind, x in (line.by_class or {}).items()}
            found |= {key: (bound, at_most(bound, name)) for key, bound in bounds.items()}
        gain = claim.improvement
        return found | ({"improvement": (-gain.bound, at_least(gain.bound))} if gain else {})
    if isinstance(claim, Ranking):
        leads = {f"{x.a!r} over {x.b!r}": x.difference for x in claim.pairs}
    else:
        leads = {"A's lead": claim.difference}
        found = {f"{x} wins": (-won.lower, least_share(won.lower)) for x, won in claim.wins.items()}
    for name, gap in leads.items():
        found[f"{name}, at least"] = -gap.lower, at_least(gap.lower)
        found[f"{name}, at most"] = gap.upper, at_most(gap.upper)
    return found


def _fresh_bounds(stated: Result, found: Result) -> str:
    table, new = [["", "author's", "fresh", ""]], _claims(found)
    for name, (value, text) in _claims(stated).items():
        fresh, shown = new.get(name, (float("inf"), "-"))
        outcome = "confirmed" if fresh <= value else "not confirmed, not refuted"
        table.append([name, text, shown, outcome])
    return f"A fresh bound confirms one that is no tighter:\n{aligned(table, left=(0, 3))}"


def verdict(stated: Result, found: Result) -> str:
    """What to say once `verify` has accepted `stated` and returned `found`."""
    if isinstance(found, Certificate):  # Only the author knows that these were not trained on.
        found = found.changed(bounds={k: x.changed(held_out=None) for k, x in found.bounds.items()})
    new = f"the stated result. This one is new, on {found.scored:,} fresh draws."
    doubt = "An author who tried often could have had lucky draws: `--fresh` makes its own."
    advice = [doubt] * (found.subsampled and not found.fresh)
    said = f"Verified: the model and the corpus give {new if found.fresh else 'this result.'}"
    if [x.bits for x in subjects_of(found)[0]] != [x.bits for x in subjects_of(stated)[0]]:
        said = "Verified, but with looser bounds than the author states. Go by these."
    return paragraphs(
        wrapped(said),
        laid_out(summary_of(found)._replace(advice=advice)),
        _fresh_bounds(stated, found) if found.fresh else "",
        written(Topic("Not checked", found.unchecked or ())),
    )
