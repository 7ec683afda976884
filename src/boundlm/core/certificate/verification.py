"""Recompute a certificate from its model and a store, compare, and try to refute its draws."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from boundlm.core.certificate.assumptions import Warned, quoted
from boundlm.core.certificate.fields import differences
from boundlm.core.certificate.issuing import Issued, issue
from boundlm.core.certificate.precision import TOLERANCE
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.record import CERTIFICATE, Certificate, Claim, CorpusSummary
from boundlm.core.certificate.rules import TODAY, Rules
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Subject
from boundlm.corpus.store import Corpus, warning_code
from boundlm.support.errors import InputError, VerificationError

_MANY_DOCUMENTS = 10


def wrong(*reasons: str) -> VerificationError:
    return VerificationError("The certificate is wrong: " + "; ".join(reasons[:3]) + ".")


def check_same(stated: Claim, found: Claim, room: Callable[[str], float]) -> list[str]:
    """`room` is how far precision can move the figure at a place. Returns what stays unchecked."""
    beyond: dict[str, float] = {}

    def explains(place: str, gap: float) -> bool:
        if gap > TOLERANCE:
            beyond[place] = gap
        return gap <= TOLERANCE or gap <= room(place)

    if reasons := list(differences(stated, found, explains)):
        raise wrong(*reasons)
    if not beyond:
        return []
    worst = max(beyond, key=beyond.__getitem__)
    return [
        f"{len(beyond)} stated figures, and any verdict on them. They differ from those here, "
        f"{worst} by {beyond[worst]:.2g}, which precision and near ties can explain. Go by these."
    ]


def charge(subject: Subject, more_bits: int) -> str:
    subject.bits += more_bits
    return f"The author's bounds. Following their close roundings cost {more_bits:,} bits here."


def _warnings(stated: CorpusSummary, corpus: Corpus, rules: Rules) -> Iterator[Warned]:
    """Those of either copy. One in another format may not show how its documents were cut."""
    info, codes = corpus.info, stated.warning_codes or tuple(map(warning_code, stated.warnings))
    for code, warning in zip(info.warning_codes, info.warnings, strict=False):
        if rules.must_state(code, warning) and code not in codes:
            raise wrong(f"it leaves out a warning: {warning.rstrip('.')}")
        yield Warned(code, warning)
    for code in (x for x in codes if x not in info.warning_codes):
        said = f"Its author's copy of the corpus gave a warning that this does not: {quoted(code)}"
        yield Warned(code if code.replace("-", "_").isidentifier() else "unknown", said)
    if info.mended:
        said = f"Format {rules.format} read these files wrongly, and the claim is about that"
        yield Warned("misread", f"{said} reading. {' '.join(info.mended)}")
    for option, value in stated.reading:
        is_foreign = corpus.is_prepared and value and value != getattr(info.reading, option)
        if option in info.unapplied or is_foreign:
            said = f"The certificate claims --{option.replace('_', '-')} {quoted(str(value))}, but"
            doubt = "this corpus was not read that way. It may never have happened"
            yield Warned("reading-unconfirmed", f"{said} {doubt}")


def _unchecked_in_a_store(corpus: Corpus) -> str:
    said = (
        "How the text was divided into documents, and any warning about that: a prepared store "
        "can be edited. To check them, verify on the original files."
    )
    lengths = np.diff(corpus.offsets)[:-1]
    if len(lengths) >= _MANY_DOCUMENTS and not np.ptp(lengths):
        said += " Its documents all have one length, as when a single text is cut into pieces."
    return said


def as_certified(
    stated: CorpusSummary, corpus: Corpus, rules: Rules, is_classified: bool = False
) -> tuple[Corpus, list[str]]:
    """The verifier's copy, with every warning that applies; and what it cannot confirm."""
    if (info := corpus.info).sha256 != stated.sha256:
        raise VerificationError(
            "This is not the corpus that was certified: its documents have another hash. It has "
            f"{info.documents:,} documents, and the certificate covers {stated.documents:,}."
        )
    warnings = list(_warnings(stated, corpus, rules))
    if stated.bytes_sha256 is not None and info.bytes_sha256 is None:
        raise InputError("This copy has no raw text to check bits per byte. Give the text files.")
    if stated.bytes_sha256 is None and info.bytes_sha256 is not None:
        if info.undecodable and not is_classified:
            said = f"The tokens of {info.undecodable:,} documents do not spell their text"
            warnings.append(Warned("undecodable", f"{said}, and the certificate does not say so"))
        corpus, info = replace(corpus, measured_bytes=None), info.changed(bytes_sha256=None)
    codes, sentences = [x.code for x in warnings], [x.sentence for x in warnings]
    info = info.changed(reading=stated.reading, warning_codes=codes, warnings=sentences)
    return replace(corpus, info=info), [_unchecked_in_a_store(corpus)] if corpus.is_prepared else []


def question_of(stated: Claim, **asked: object) -> Question:
    if stated.fresh:
        raise VerificationError(
            "This certificate's draws came from the system's entropy and cannot be repeated. "
            "Verify the one that it was issued from."
        )
    try:
        fields = {**asked, "delta": stated.delta, "samples": stated.samples}
        return Question.checked(fields, CERTIFICATE)
    except InputError as error:
        raise VerificationError(str(error)) from None


def check_draws(stated: Claim, question: Question, documents: int, are_distinct: bool) -> None:
    """Draws with replacement need the half of delta that the question kept for them."""
    if are_distinct:
        is_allowed = stated.scored == (question.distinct_draws(documents) or documents)
    else:
        asked = question.draws(documents)
        # The published bound divides delta by the number of draws, so that must be as asked.
        most = documents if question.samples is None and question.inequality == "ladder" else asked
        is_allowed = not stated.subsampled or bool(asked and asked <= stated.scored <= (most or 0))
    if not is_allowed:
        raise wrong(f"its question does not allow {stated.scored:,} draws")


def _room(issued: Issued, place: str) -> float:
    keys, precisions, found = place.split("."), issued.precisions, issued.certificate
    precision = precisions.get(keys[-1], precisions["scored"])
    room = precision.room(keys[1] if keys[0] == "bounds" else "")
    if ".by_class." in place and (classes := found.bounds["error"].by_class):
        room *= found.corpus.documents / min(each.documents for each in classes.values())
    return room


def _with_stated_best(stated: Certificate, issued: Issued) -> Certificate:
    """Where two rankings are as tight as precision can tell, the author may name either."""
    bounds, precision = dict(issued.certificate.bounds), issued.precisions["scored"]
    for name, rankings in issued.rankings.items():
        named, best = stated.bounds.get(name, bounds[name]).best, min(x.bound for x in rankings)
        for own in rankings:
            is_named = named and (own.rung, own.tier) == (named.rung, named.tier)
            if is_named and (own.bound == best or own.bound - best <= precision.room(name)):
                bounds[name] = bounds[name].changed(best=own)
    return issued.certificate.changed(bounds=bounds)


def recheck(
    stated: Certificate,
    subject: Subject,
    work: SharedWork,
    corpus: Corpus,
    held_out: Corpus | None,
    fresh: bool = False,
    samples: int | None = None,
    rules: Rules = TODAY,
) -> Certificate:
    """The certificate as it comes out here; with `fresh`, a new one on the verifier's draws."""
    if stated.format < subject.first_format:
        raise wrong(f"format {stated.format} cannot hold a certificate about this model")
    corpus, unchecked = as_certified(stated.corpus, corpus, rules, "error" in stated.bounds)
    question = question_of(stated, unit=stated.unit, inequality=stated.inequality)
    documents, are_distinct = len(corpus) - stated.holdout.documents, rules.draws_distinct(subject)
    if documents < 1 or (are_distinct and documents < len(corpus)):
        raise wrong(f"it cannot hold out {stated.holdout.documents:,} documents")
    check_draws(stated, question, documents, are_distinct)
    if stated.holdout.file is not None and held_out is None:
        unchecked.append("The held-out figures. To check them, give that file as --holdout.")
        without = {name: line.changed(held_out=None) for name, line in stated.bounds.items()}
        stated = stated.changed(bounds=without, holdout=stated.holdout.changed(also_in_corpus=None))
    again = partial(issue, subject, work, corpus, question, stated.holdout, held_out, rules=rules)
    more_bits = subject.rebuild(corpus, work)
    issued = again(plan=(plan := rules.plan_of(stated, subject)))
    written = rules.as_written(stated, _with_stated_best(stated, issued))
    unchecked += check_same(stated, written, partial(_room, issued))
    if more_bits:
        unchecked.append(charge(subject, more_bits))
        issued = again(plan=plan)
    if fresh and stated.subsampled:
        from boundlm.core.certificate.refuting import fresh_draws, refute, stated_lines

        count, entropy = fresh_draws(stated, work, samples)
        # Azuma's bound is for fewer draws than tokens.
        count = min(count, issued.sample.units - 1) if stated.unit == "token" else count
        old = stated_lines(issued.certificate, issued.lines, issued.rankings)
        issued = again(plan=replace(plan, draws=count), entropy=entropy)
        refute(old, issued.sample.scores)
    told = rules.as_told(issued.certificate, subject, issued.sample)
    return told.changed(unchecked=tuple(unchecked) or None)
