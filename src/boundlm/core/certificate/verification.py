"""Recompute a certificate from its model and a store, compare, and try to refute its draws."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from boundlm.core.certificate.assumptions import spelt_options
from boundlm.core.certificate.comparison import Comparison, Contender, compare
from boundlm.core.certificate.fields import differences
from boundlm.core.certificate.held_out import also_in
from boundlm.core.certificate.issuing import Issued, issue
from boundlm.core.certificate.plan import Plan
from boundlm.core.certificate.question import USUAL_DRAWS, Question
from boundlm.core.certificate.record import CERTIFICATE, Certificate, Claim, CorpusSummary
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Subject
from boundlm.core.claims.inequalities import REFUTATION_DELTA, least_mean
from boundlm.core.claims.loss import Loss
from boundlm.core.claims.scores import Scores
from boundlm.corpus.reading import FORMAT_1_FIELDS
from boundlm.corpus.splits import split
from boundlm.corpus.store import Corpus, warning_code
from boundlm.legacy.format1 import certificate as v1
from boundlm.predictors.classifier.subject import LabelSubject
from boundlm.predictors.loading import Decoded
from boundlm.predictors.subject import FileSubject, TextSubject
from boundlm.support.errors import InputError, VerificationError

_BINDING_WARNINGS = ("cut-sequences", "cut-text", "altered-answers", "repeated-text")
_MANY_DOCUMENTS = 10


def subject_of(model: Decoded) -> Subject:
    return FileSubject(model) if model.classifier is None else LabelSubject(model)


def _wrong(reasons: list[str]) -> VerificationError:
    return VerificationError("The certificate is wrong: " + "; ".join(reasons[:3]) + ".")


def check_same(stated: Claim, found: Claim) -> None:
    if reasons := list(differences(stated, found)):
        raise _wrong(reasons)


def as_certified(
    stated: CorpusSummary, corpus: Corpus, format: int, is_classified: bool = False
) -> tuple[Corpus, list[str]]:
    """The verifier's copy, with the certificate's warnings; and what it cannot confirm."""
    info, unchecked = corpus.info, []
    if info.sha256 != stated.sha256:
        cause = f" The likely cause: {' '.join(info.mended)}" if format == 1 and info.mended else ""
        raise VerificationError(
            "This is not the corpus that was certified: its documents have another hash. It has "
            f"{info.documents:,} documents, and the certificate covers {stated.documents:,}.{cause}"
        )
    codes = set(stated.warning_codes or map(warning_code, stated.warnings))
    for code, warning in zip(info.warning_codes, info.warnings, strict=False):
        is_binding = warning.startswith(v1.WARNINGS) if format == 1 else code in _BINDING_WARNINGS
        if is_binding and code not in codes:
            raise _wrong([f"it leaves out a warning: {warning.rstrip('.')}"])
    if corpus.is_prepared:
        lengths = np.diff(corpus.offsets)[:-1]
        cut = len(lengths) >= _MANY_DOCUMENTS and not np.ptp(lengths)
        unchecked.append(
            "How the text was divided into documents, and any warning about that: a prepared "
            "store can be edited. To check them, verify on the original files."
            + " Its documents all have one length, as when a single text is cut into pieces."
            * cut
        )
    for option, value in stated.reading:
        is_foreign = corpus.is_prepared and value and value != getattr(info.reading, option)
        if option in info.unapplied or is_foreign:
            unchecked.append(
                f"--{option.replace('_', '-')} {value!r}: the certificate claims it, but this "
                "corpus was not read that way, as it lacks such a column or structure. It may "
                "never have happened."
            )
    # A copy in another format may not show how its documents were cut. Warnings only add up.
    changes = {
        "warnings": tuple(dict.fromkeys([*stated.warnings, *info.warnings])),
        "warning_codes": tuple(dict.fromkeys([*(stated.warning_codes or ()), *info.warning_codes])),
        "reading": stated.reading,
    }
    if stated.bytes_sha256 is None and info.bytes_sha256 is not None:
        corpus = replace(corpus, measured_bytes=None)
        changes["bytes_sha256"] = None
        if info.undecodable and not is_classified:
            unchecked.append(
                f"That the tokens stand for the text: in {info.undecodable:,} documents they do "
                "not spell it, and the certificate does not say so."
            )
    elif stated.bytes_sha256 is not None and info.bytes_sha256 is None:
        raise InputError(
            "This copy has no raw text to check bits per byte on. Give the text files."
        )
    return replace(corpus, info=info.changed(**changes)), unchecked


def question_of(stated: Claim, **asked: object) -> Question:
    samples = stated.samples if stated.format > 1 else stated.scored if stated.subsampled else "all"
    if stated.fresh:
        raise VerificationError(
            "This certificate's draws came from the system's entropy and cannot be repeated. "
            "Verify the one that it was issued from."
        )
    try:
        return Question.checked({**asked, "delta": stated.delta, "samples": samples}, CERTIFICATE)
    except InputError as error:
        raise VerificationError(str(error)) from None


def check_draws(stated: Claim, question: Question, documents: int) -> None:
    """Draws need the half of delta that the question kept for them."""
    asked = question.draws(documents)
    # The published bound divides delta by the number of draws, so that must be as asked.
    may_grow = question.samples is None and question.inequality == "ladder"
    if stated.subsampled and not (
        asked and asked <= stated.scored <= (documents if may_grow else asked)
    ):
        raise _wrong([f"its question does not allow {stated.scored:,} draws"])


def refute(stated: Mapping[str, tuple[float, Loss]], fresh: Scores) -> None:
    """`stated` has each line's upper bound on a loss."""
    reasons = [
        f"{name} is off by at least {least - bound:.4g}"
        for name, (bound, loss) in stated.items()
        if len(loss.values(fresh)) and (least := least_mean(loss, fresh, len(stated))) > bound
    ]
    if reasons:
        raise VerificationError(
            f"Fresh draws refute the certificate: {'; '.join(reasons[:3])}. Its own draws were "
            "chosen, or very unlucky: this befalls an honest certificate with a probability of "
            f"at most its draws' share of delta, plus {REFUTATION_DELTA:g}."
        )


def _stated_lines(old: Issued) -> dict[str, tuple[float, Loss]]:
    lines, bounds = old.lines, old.certificate.bounds
    stated = {name: (bounds[name].bound, loss) for name, loss in lines.plain.items()}
    for name, losses in lines.ranked.items():
        best = bounds[name].best
        assert best is not None
        stated[name] = bounds[name].bound, losses[-1]
        index = lines.rankings.index((best.rung, best.tier, best.bits))
        stated[f"{name}.best"] = best.bound, losses[index]
    if old.certificate.improvement is not None and lines.over_base is not None:
        stated["improvement"] = -old.certificate.improvement.bound, lines.over_base
    for name, line in (bounds["error"].by_class or {} if lines.by_class else {}).items():
        stated[f"the error on {name!r}"] = line.bound, lines.by_class[name]
    return stated


def fresh_draws(stated: Claim, work: SharedWork, samples: int | None) -> tuple[int, bytes]:
    count = samples or max(USUAL_DRAWS, stated.scored)
    return count, work.processes.from_leader(secrets.token_bytes(16))


def _in_its_format(issued: Issued, subject: Subject) -> Certificate:
    if issued.certificate.format != 1:
        return issued.certificate
    counts = issued.sample.census.class_counts
    classes = 0 if counts is None else int(np.count_nonzero(counts))
    return v1.corrected(issued.certificate, classes, subject.handicaps)


def _plan(stated: Certificate, subject: Subject) -> Plan:
    if stated.format == 1:
        return v1.plan_of(stated, subject.names if isinstance(subject, TextSubject) else [])
    if not stated.subsampled:
        return Plan(None)
    most = subject.mixture.parts if isinstance(subject, TextSubject) else 0
    return Plan(stated.scored, min(max(stated.parts_in_full or 0, 0), most))


def recheck(
    stated: Certificate,
    subject: Subject,
    work: SharedWork,
    corpus: Corpus,
    held_out: Corpus | None,
    fresh: bool = False,
    samples: int | None = None,
) -> Certificate:
    """The certificate as it comes out here; with `fresh`, a new one on the verifier's draws."""
    corpus, unchecked = as_certified(
        stated.corpus, corpus, stated.format, isinstance(subject, LabelSubject)
    )
    question = question_of(stated, unit=stated.unit, inequality=stated.inequality)
    if stated.format < subject.first_format:
        raise _wrong([f"format {stated.format} cannot hold a certificate about this model"])
    if stated.format == 1:
        if corpus.marks is not None or set(stated.corpus.reading.model_dump()) - FORMAT_1_FIELDS:
            raise _wrong(["format 1 has no such reading of a corpus"])
        if options := spelt_options(stated.corpus.reading):
            unchecked.append(f"That the author's options make the documents you mean: {options}.")
    if stated.holdout.documents >= len(corpus):
        raise _wrong(["it holds out more documents than there are"])
    check_draws(stated, question, len(corpus) - stated.holdout.documents)
    if stated.holdout.file is not None and held_out is None:
        unchecked.append(
            f"The held-out figures, as {stated.holdout.file} is missing or changed, or a folder."
        )
        without = {name: line.changed(held_out=None) for name, line in stated.bounds.items()}
        stated = stated.changed(bounds=without, holdout=stated.holdout.changed(also_in_corpus=None))
    elif held_out is not None and stated.format == 1:
        certified, _ = split(len(corpus), stated.holdout.documents)
        if count := also_in(held_out, np.arange(len(held_out)), corpus, certified).sum():
            unchecked.append(
                f"That the held-out file is unseen: {count:,} of it are in the corpus."
            )
    plan, asked = (
        _plan(stated, subject),
        (subject, work, corpus, question, stated.holdout, held_out),
    )
    issued = issue(*asked, plan=plan, format=stated.format)
    if stated.format == 1:
        check_same(stated, written := v1.as_written(issued.certificate))
        new = {f"Warning: {warning.rstrip('.')}." for warning in corpus.info.warnings}
        if set(written.assumptions) - new != set(stated.assumptions) - new:
            raise _wrong(["its assumptions are not those that its model and question need"])
    else:
        check_same(stated, issued.certificate)
    if fresh and stated.subsampled:
        count, entropy = fresh_draws(stated, work, samples)
        # Azuma's bound is for fewer draws than tokens.
        count = min(count, issued.sample.units - 1) if issued.sample.unit.is_token else count
        old, plan = _stated_lines(issued), replace(plan, draws=count)
        issued = issue(*asked, plan=plan, format=stated.format, entropy=entropy)
        refute(old, issued.sample.scores)
    return _in_its_format(issued, subject).changed(unchecked=tuple(unchecked) or None)


def recheck_comparison(
    stated: Comparison,
    sides: Sequence[Contender],
    work: SharedWork,
    fresh: bool = False,
    samples: int | None = None,
) -> Comparison:
    """`recheck`, for two models."""
    if stated.corpora[0].reading != stated.corpora[1].reading:
        raise _wrong(["the two models were given different readings of the corpus"])
    copies = [
        as_certified(*pair, 2)
        for pair in zip(stated.corpora, (x.corpus for x in sides), strict=True)
    ]
    sides = [replace(side, corpus=corpus) for side, (corpus, _) in zip(sides, copies, strict=True)]
    question = question_of(stated)
    check_draws(stated, question, len(sides[0].corpus))
    found = compare(sides, work, question, Plan(stated.scored if stated.subsampled else None))
    check_same(stated, found.comparison)
    if fresh and stated.subsampled:
        old, (count, entropy) = found.stated_lines(), fresh_draws(stated, work, samples)
        found = compare(sides, work, question, Plan(count), entropy)
        refute(old, found.scores)
    unchecked = dict.fromkeys(line for _, lines in copies for line in lines)
    return found.comparison.changed(unchecked=tuple(unchecked) or None)
