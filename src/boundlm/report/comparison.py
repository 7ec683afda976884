"""What a comparison or a ranking says, in words."""

from string import ascii_uppercase

from boundlm.core.certificate.comparison import Comparison
from boundlm.core.certificate.outcome import Interval
from boundlm.core.certificate.ranking import Ranking
from boundlm.report import wording
from boundlm.report.differences import Terms, histogram, interval, on_typical, paired_summary
from boundlm.report.figures import at_most, confidence, least_share, measured, title
from boundlm.report.forecast import TRY_AGAIN
from boundlm.report.summary import Picture, Summary


def _shared(
    result: Comparison | Ranking, unit: str, cap: float
) -> tuple[Terms, list[str], list[str]]:
    """The terms, advice and conditions of a result about several models."""
    corpus, models = result.corpora[0], result.models
    where, is_bytes = wording.fresh_documents(corpus), wording.reads_bytes(models[0])
    if unseen := [ascii_uppercase[place] for place, x in enumerate(models) if x.name]:
        where += f", if {wording.listed(unseen)} never saw these"
    unit = " bits per byte" if is_bytes else f" {title(unit)}"
    terms = Terms([*map(wording.name_of, models)], "capped loss", where, unit)
    advice = ["Only some documents were scored: --samples all narrows this."] * result.subsampled
    if bits := sum(x.bits for x in models):
        advice.append(f"A model file's bits ({bits:,} here) are charged, which widens intervals.")
    capped = (
        f"Each document's loss is capped at random guessing's, {measured(cap)}. Without the cap, "
        f"the models measured {wording.listed(map(measured, result.losses))}{terms.unit}."
    )
    return terms, advice, [*result.assumptions, capped, wording.counts(result, corpus)]


def comparison_summary(result: Comparison) -> Summary:
    gap, (own_a, own_b), table = result.difference, result.losses, result.by_document
    terms, advice, conditions = _shared(result, gap.unit, gap.cap)
    told = paired_summary(result, result.delta, terms, table and table["difference"].to_numpy())
    answer, findings = told.answer, [*told.findings]
    if abs(own_b - own_a - gap.empirical) > 5e-4:
        answer = f"{answer[:-1]} (uncapped, A measured {measured(own_a)} and B {measured(own_b)})."
    if result.agreement and result.agreement.lower >= 0.01:
        share = least_share(result.agreement.lower)
        findings.append(f"On average, both rank the same token first at least {share} of the time.")
    if result.kl:
        kl = f"the KL divergence from B to A is at most {at_most(result.kl.upper)} bits per token"
        findings += on_typical(result.kl, kl)
    return told._replace(
        answer=answer, advice=[*told.advice, *advice], findings=findings, conditions=conditions
    )


def ranking_summary(result: Ranking) -> Summary:
    terms, advice, conditions = _shared(result, result.unit, result.cap)
    letters = dict(zip(result.names, ascii_uppercase, strict=False))
    full = {x: f"{letters[x]} ({name})" for x, name in zip(letters, terms.names, strict=True)}
    # By name, how far each other model lies behind that one.
    leads = {name: dict[str, Interval]() for name in letters}
    for pair in result.pairs:
        gap = leads[pair.a][pair.b] = pair.difference
        leads[pair.b][pair.a] = gap.changed(
            lower=-gap.upper, upper=-gap.lower, empirical=-gap.empirical
        )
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
        own, other = (table[x].to_numpy().clip(0, result.cap) for x in (first, second))
        pictures.append(histogram(other - own, (letters[first], letters[second])))
    findings = [
        f"{letters[name]} is better than {wording.listed(beaten)}."
        for name in [first, *dict(behind)]
        if (beaten := [letters[x] for x, gap in leads[name].items() if gap.lower > 0])
    ]
    heading = f"The best is {best}" if len(result.unbeaten) < len(letters) else "Undecided"
    return Summary(heading, answer, [*said, *advice], pictures, findings, conditions)
