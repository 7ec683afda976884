"""Draw, score and bound: the one path that `certify`, `evaluate` and `verify` all take."""

from dataclasses import dataclass, replace

import numpy as np

from boundlm.bounds.rounding import round_up
from boundlm.core.certificate import assumptions
from boundlm.core.certificate.precision import Precision
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.record import Best, Bound, Certificate, CorpusSummary, Gap, Holdout
from boundlm.core.certificate.rules import TODAY, Plan, Rules
from boundlm.core.certificate.sharing import Arrays, SharedWork
from boundlm.core.certificate.subject import Setting, Subject, with_bytes
from boundlm.core.claims.asked import Asked, Lines
from boundlm.core.claims.loss import Loss, by_terms
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import Census, Scores
from boundlm.corpus.batches import Batch, lengths_of
from boundlm.corpus.store import Corpus
from boundlm.support.errors import InputError


@dataclass(frozen=True)
class Issued:
    certificate: Certificate
    lines: Lines
    sample: Sample
    rankings: dict[str, list[Best]]
    """Each error rate's bound for every ranking."""
    precisions: dict[str, Precision]
    """Of the figures on the `scored` and on any `held_out` documents."""

    @property
    def arrays(self) -> Arrays:
        """The content of scores.npz."""
        return {**self.sample.scores.arrays(), **self.sample.census.arrays()}


def _bounds(
    inequality: str, lines: Lines, sample: Sample, held_out: Sample | None
) -> tuple[dict[str, Bound], dict[str, list[Best]]]:
    """An error rate's line is the top ranking's, and names the tightest of all."""
    prove = by_terms
    if inequality == "hoeffding":
        from boundlm.core.claims.smoothed import by_hoeffding as prove

    def bound_of(loss: Loss) -> Bound:
        proved, message, subsampling = prove(loss, sample)
        bound, empirical = round_up(proved), float(sample.mean(loss.values(sample.scores)))
        luck = bound - empirical - message - subsampling
        return Bound(
            bound=bound,
            empirical=empirical,
            held_out=float(held_out.mean(loss.values(held_out.scores))) if held_out else None,
            random_guess=loss.guess,
            vacuous=bound >= loss.guess,
            gap=Gap(message=message, subsampling=subsampling, confidence=luck),
            bits=loss.bits,
        )

    bounds = {name: bound_of(loss) for name, loss in lines.plain.items()}
    rankings = {}
    for name, losses in lines.ranked.items():
        each = [bound_of(loss) for loss in losses]
        rankings[name] = [
            Best(rung=rung, tier=tier, bound=line.bound, empirical=line.empirical, bits=bits)
            for (rung, tier, bits), line in zip(lines.rankings, each, strict=True)
        ]
        bounds[name] = each[-1].changed(best=min(rankings[name], key=lambda best: best.bound))
    return bounds, rankings


def _scored(
    title: str, subject: Subject, work: SharedWork, setting: Setting, seconds: float
) -> tuple[Scores, Precision]:
    corpus, documents, asked = setting
    subject.check_fit(corpus, asked)

    def score(batch: Batch) -> Arrays:
        return subject.score(batch, corpus, asked).arrays()

    def ties(batch: Batch) -> Arrays:
        return {"ties": subject.near_ties(batch, corpus)}

    def count_ties() -> np.ndarray:
        return work.per_document("Counting near ties", corpus, documents, ties, seconds)["ties"]

    arrays = work.per_document(title, corpus, documents, score, seconds) | {"documents": documents}
    scores = with_bytes(Scores.of(arrays), corpus, documents)
    if scores.byte_lengths is not None:  # An end marker that is not scored is no byte either.
        unscored = corpus.scored_lengths[documents] - scores.lengths
        scores = replace(scores, byte_lengths=np.maximum(scores.byte_lengths - unscored, 1))
    return scores, Precision(subject.tolerance_bits, scores.lengths, count_ties)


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
    rules: Rules = TODAY,
    entropy: bytes | None = None,
) -> Issued:
    """`entropy` replaces the hashes as the source of the draws."""
    unit, info, is_distinct = question.unit, corpus.info, rules.draws_distinct(subject)
    has_marks, has_bytes = corpus.marks is not None, info.bytes_sha256 is not None
    asked = Asked(unit, question.inequality, question.delta, has_marks, has_bytes)
    subject.check_fit(corpus, asked)
    certified, set_aside = rules.split(corpus, holdout.documents)
    if (part := subject.certifying(corpus)) is not None:
        certified, plan, is_distinct = np.sort(part), Plan(None), True
    setting = Setting(corpus, certified, asked)
    lengths, tokens = corpus.scored_lengths[certified], int(lengths_of(corpus, certified).sum())
    cost, leading = subject.costs(setting, tokens / len(certified))
    if plan is None and is_distinct:
        plan = Plan(question.distinct_draws(len(certified)))
    elif plan is None:
        from boundlm.core.certificate.plan import choose_plan

        plan = choose_plan(question, cost, leading, len(certified), tokens, minutes)

    is_drawn, drawn = plan.draws is not None, setting
    if is_distinct:
        if plan.draws is not None:  # The draws stand in for the corpus.
            from boundlm.corpus.splits import first_documents

            setting = drawn = Setting(corpus, first_documents(corpus, plan.draws, entropy), asked)
        units, asked_draws = len(drawn.documents), None
    else:
        sizes = lengths if unit == "token" else np.ones_like(lengths)
        if plan.draws is not None:
            from boundlm.core.certificate.plan import draw, seed_of

            seed = entropy or seed_of(subject.pins["sha256"], info.sha256)
            drawn = Setting(corpus, certified[draw(seed, sizes, plan.draws)], asked)
        units, asked_draws = int(sizes.sum()), plan.draws or question.draws(len(certified))

    work, seconds, precisions = work.on((subject.key, unit)), cost.seconds_per_token, {}
    scores, precisions["scored"] = _scored("Scoring", subject, work, drawn, seconds)
    census = subject.census(setting, work.on(plan.parts_in_full), plan.parts_in_full)
    has_repeats = is_drawn and not is_distinct
    sample = rules.sample(subject)(scores, census, unit, units, has_repeats, asked_draws)

    held_out, source, unseen = None, corpus, set_aside
    if len(set_aside) or held_out_corpus is not None:
        holdout, source, unseen = rules.held_out(holdout, setting, set_aside, held_out_corpus)
    else:
        holdout = holdout.changed(also_in_corpus=None)
        if part is not None and holdout.file is None:
            held_out = sample  # Training saw none of these either.
    if len(unseen):
        if asked.has_byte_lengths and source.byte_lengths is None:
            raise InputError("The held-out documents must be raw text, as the corpus is.")
        apart, precisions["held_out"] = _scored(
            "Scoring held-out", subject, work, Setting(source, unseen, asked), seconds
        )
        held_out = rules.sample(subject)(apart, Census(), unit, len(unseen))

    lines = rules.lines(subject, setting, sample)
    bounds, rankings = _bounds(asked.inequality, lines, sample, held_out)
    found = subject.findings(setting, sample, lines, bounds)
    counts = {"documents": len(certified), "tokens": tokens, "scored_tokens": int(np.sum(lengths))}
    certificate = Certificate(
        format=rules.format,
        **dict(question),
        scored=len(drawn.documents),
        subsampled=is_drawn,
        fresh=entropy is not None,
        parts_in_full=plan.parts_in_full if is_drawn else None,
        shares=dict(lines.shares),
        model=found.model,
        corpus=subject.covered(CorpusSummary.of(info, **counts)),
        holdout=holdout,
        bounds=found.bounds,
        improvement=found.improvement,
        assumptions=(),
    )
    refuted = ""
    if held_out and unit != "token":  # A claim about next tokens says nothing of other documents.
        from boundlm.core.certificate.refuting import refutations, stated_lines

        refuted = refutations(stated_lines(certificate, lines, rankings), held_out.scores)
    assumed = assumptions.as_fields(
        rules.when_refuted(refuted) if refuted else iter(()),
        subject.conditions(found.model),
        assumptions.about_the_corpus(certificate.corpus, unit, bool(found.model.labels)),
        assumptions.about_the_run(certificate),
        assumptions.about_the_question(is_drawn, certificate.fresh),
    )
    return Issued(certificate.changed(**assumed), lines, sample, rankings, precisions)
