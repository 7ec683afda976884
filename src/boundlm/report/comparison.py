"""What a comparison or a ranking says, in words."""

from string import ascii_uppercase

from boundlm.core.certificate.comparison import Comparison, Ranking
from boundlm.core.certificate.outcome import Interval
from boundlm.core.forecast import TRY_AGAIN
from boundlm.report import wording
from boundlm.report.differences import Terms, histogram, interval, on_typical, paired_summary
from boundlm.report.figures import at_most, confidence, least_share, measured, title
from boundlm.report.summary import Picture, Summary

_VISIBLE = 5e-4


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
