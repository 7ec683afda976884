"""Draw, score and bound: the one path that `certify`, `evaluate` and `verify` all take."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from boundlm.bounds.rounding import round_up
from boundlm.core.certificate.assumptions import assumptions
from boundlm.core.certificate.held_out import held_out_documents
from boundlm.core.certificate.plan import Plan, choose_plan
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.record import Best, Bound, Certificate, CorpusSummary, Gap, Holdout
from boundlm.core.certificate.sharing import Arrays, SharedWork
from boundlm.core.certificate.subject import Setting, Subject
from boundlm.core.claims.inequalities import INEQUALITIES, Inequality
from boundlm.core.claims.lines import Asked, Lines
from boundlm.core.claims.loss import Loss
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import Census, Scores
from boundlm.core.claims.units import UNITS, Unit
from boundlm.corpus.batches import Ints, lengths_of
from boundlm.corpus.seeded import Stream
from boundlm.corpus.splits import split
from boundlm.corpus.store import Corpus
from boundlm.legacy.format1.lines import FormatOneSample
from boundlm.predictors.scoring import with_bytes
from boundlm.support.errors import InputError

_SAMPLES: dict[int, type[Sample]] = {1: FormatOneSample, 2: Sample}


@dataclass(frozen=True)
class Issued:
    certificate: Certificate
    lines: Lines
    sample: Sample

    @property
    def arrays(self) -> Arrays:
        """The content of scores.npz."""
        return {**self.sample.scores.arrays(), **self.sample.census.arrays()}


def seed_of(*hashes: str) -> bytes:
    return hashlib.sha256(bytes.fromhex("".join(hashes))).digest()


def draw(seed: bytes, unit: Unit, lengths: Ints, count: int) -> Ints:
    """Documents, with replacement."""
    stream = Stream(int.from_bytes(seed[:8]), int.from_bytes(seed[8:16]))
    return unit.draw(lambda units: stream.below(units, count), lengths)


def bound_of(inequality: Inequality, loss: Loss, sample: Sample, held_out: Sample | None) -> Bound:
    proof, empirical = (
        inequality.prove(loss, sample),
        float(sample.mean(loss.values(sample.scores))),
    )
    bound = round_up(proof.bound)
    luck = bound - empirical - proof.message - proof.subsampling
    return Bound(
        bound=bound,
        empirical=empirical,
        held_out=None if held_out is None else float(held_out.mean(loss.values(held_out.scores))),
        random_guess=loss.guess,
        vacuous=bound >= loss.guess,
        gap=Gap(message=proof.message, subsampling=proof.subsampling, confidence=luck),
        bits=loss.bits,
    )


def _with_best(lines: Lines, bounds: Sequence[Bound]) -> Bound:
    """The top ranking's line, and the tightest of all."""
    index = min(range(len(bounds)), key=lambda index: bounds[index].bound)
    (rung, tier, bits), best = lines.rankings[index], bounds[index]
    named = Best(rung=rung, tier=tier, bound=best.bound, empirical=best.empirical, bits=bits)
    return bounds[-1].changed(best=named)


def issue(
    subject: Subject,
    work: SharedWork,
    corpus: Corpus,
    question: Question,
    holdout: Holdout,
    held_out_corpus: Corpus | None = None,
    *,
    plan: Plan | None = None,
    minutes: float = 0,
    format: int = 2,
    entropy: bytes | None = None,
) -> Issued:
    """`entropy` replaces the hashes as the source of the draws."""
    unit, inequality, info = UNITS[question.unit], INEQUALITIES[question.inequality], corpus.info
    known = corpus.marks is not None, info.bytes_sha256 is not None
    asked = Asked(unit, inequality, question.delta, *known)
    subject.check_fit(corpus, asked)
    certified, set_aside = split(info.documents, holdout.documents)
    setting = Setting(corpus, certified, asked, format)
    lengths, tokens = corpus.scored_lengths[certified], int(lengths_of(corpus, certified).sum())
    cost, leading = subject.costs(setting, tokens / len(certified))
    plan = plan or choose_plan(question, cost, leading, len(certified), tokens, minutes)
    work = work.on((subject.pins, info.sha256, question, holdout, plan, entropy))

    def scored(title: str, source: Corpus, documents: Ints) -> Scores:
        subject.check_fit(source, asked)
        arrays = work.per_document(
            title,
            source,
            documents,
            lambda batch: subject.score(batch, source, asked).arrays(),
            cost.seconds_per_token,
        )
        return with_bytes(replace(Scores.of(arrays), documents=documents), source, documents)

    drawn = certified
    if plan.draws is not None:
        seed = entropy or seed_of(subject.sha256, info.sha256)
        drawn = certified[draw(seed, unit, lengths, plan.draws)]
    scores = scored("Scoring", corpus, drawn)
    census = subject.census(setting, work, plan.parts_in_full)
    asked_draws = plan.draws or question.draws(len(certified))
    is_drawn = plan.draws is not None
    sample = _SAMPLES[format](scores, census, unit, unit.count(lengths), is_drawn, asked_draws)

    held_out = None
    holdout, source, unseen = held_out_documents(holdout, setting, set_aside, held_out_corpus)
    if len(unseen):
        if asked.has_byte_lengths and source.byte_lengths is None:
            raise InputError("The held-out documents must be raw text, as the corpus is.")
        held_out = Sample(scored("Scoring held-out", source, unseen), Census(), unit, len(unseen))

    lines = subject.lines(setting, sample)
    bounds = {name: bound_of(inequality, x, sample, held_out) for name, x in lines.plain.items()}
    for name, losses in lines.ranked.items():
        bounds[name] = _with_best(
            lines, [bound_of(inequality, x, sample, held_out) for x in losses]
        )
    found = subject.findings(setting, sample, lines, bounds)
    counts = {"documents": len(certified), "tokens": tokens, "scored_tokens": int(np.sum(lengths))}
    certificate = Certificate(
        format=2 if format == 2 else 1,
        delta=question.delta,
        unit=question.unit,
        inequality=question.inequality,
        samples=question.samples,
        scored=len(drawn),
        subsampled=is_drawn,
        fresh=entropy is not None,
        parts_in_full=plan.parts_in_full if is_drawn else None,
        shares=dict(lines.shares),
        model=found.model,
        corpus=CorpusSummary.of(info, **counts),
        holdout=holdout,
        bounds=found.bounds,
        improvement=found.improvement,
        assumptions=(),
    )
    assumed = assumptions(certificate, subject.is_enforced, subject.handicaps)
    return Issued(certificate.changed(**assumed), lines, sample)
