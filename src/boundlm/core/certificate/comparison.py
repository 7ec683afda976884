"""Which of two models is better on fresh documents: the record, and how it is issued."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from boundlm.core.certificate import assumptions
from boundlm.core.certificate.fields import Part, Proved
from boundlm.core.certificate.issuing import draw, seed_of
from boundlm.core.certificate.outcome import Outcome, outcome
from boundlm.core.certificate.plan import Cost, Plan, choose_plan
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.record import Claim, CorpusSummary, ModelSummary, Typical
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Setting
from boundlm.core.claims.gains import BYTE_VOCABULARY
from boundlm.core.claims.inequalities import Betting
from boundlm.core.claims.lines import Asked
from boundlm.core.claims.loss import Loss
from boundlm.core.claims.paired import paired_losses
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import Census, Scores, needed
from boundlm.core.claims.units import UNITS
from boundlm.corpus.batches import Ints
from boundlm.corpus.store import Corpus
from boundlm.predictors.subject import TextSubject
from boundlm.support.errors import InputError


class Agreement(Part):
    """A document's share of scored positions at which both models rank the same token first."""

    lower: Proved[float]
    empirical: Proved[float]


class Comparison(Outcome, Claim):
    """With probability `1 - delta`, all of its bounds hold, under `assumptions`."""

    kind: Proved[Literal["comparison"]]
    models: Proved[tuple[ModelSummary, ModelSummary]]
    corpora: Proved[tuple[CorpusSummary, CorpusSummary]]
    """The same documents in each model's tokens."""
    losses: Proved[tuple[float, float]]
    """Measured. Only a document that a model's tokens cannot spell is capped here."""
    counts_end: Proved[bool | None] = None
    """Whether the losses include the end marker. In format 2 they always do."""
    agreement: Proved[Agreement | None] = None
    kl: Proved[Typical | None] = None
    """A document's mean of `sum p_B log2(p_B / p_A)`. Its `empirical` is over all documents."""


@dataclass(frozen=True)
class Contender:
    subject: TextSubject
    corpus: Corpus

    def losses(self, work: SharedWork, asked: Asked, documents: Ints, in_bytes: bool) -> np.ndarray:
        subject, corpus = self.subject, self.corpus
        subject.check_fit(corpus, asked)
        losses = work.on((subject.pins, corpus.info.sha256)).per_document(
            "Scoring",
            corpus,
            documents,
            lambda batch: {"losses": subject.own_losses(batch, corpus, asked)},
            subject.mixture.nominal_seconds(ranked=False),
        )["losses"]
        if not in_bytes:
            return losses
        losses = losses * corpus.scored_lengths[documents] / needed(corpus.byte_lengths)[documents]
        # Tokens that spell another text give this one no probability.
        return np.where(needed(corpus.decodes_back)[documents], losses, np.inf)


@dataclass(frozen=True)
class Compared:
    comparison: Comparison
    losses: dict[str, Any]
    scores: Scores

    def stated_lines(self) -> dict[str, tuple[float, Loss]]:
        """Each claim as an upper bound on a loss."""
        found, losses = self.comparison, self.losses
        return {
            "difference.lower": (-found.difference.lower, losses["shortfall_a"]),
            "difference.upper": (found.difference.upper, losses["shortfall_b"]),
            "wins.A": (1 - found.wins["A"].lower, losses["no_win_a"]),
            "wins.B": (1 - found.wins["B"].lower, losses["no_win_b"]),
        }


def _needs_bytes(first: Corpus, second: Corpus) -> bool:
    if all(
        getattr(first.info, key) == getattr(second.info, key)
        for key in ("sha256", "tokenizer_sha256")
    ):
        return False
    if first.byte_lengths is None or second.byte_lengths is None:
        raise InputError(
            "The models have different tokens, so they are compared in bytes. That needs the "
            "corpus as raw text, in whole documents."
        )
    if not np.array_equal(first.byte_lengths, second.byte_lengths):
        raise InputError(
            "The two models would be scored on different text, so they cannot be compared."
        )
    return True


def compare(
    sides: Sequence[Contender],
    work: SharedWork,
    question: Question,
    plan: Plan | None = None,
    entropy: bytes | None = None,
) -> Compared:
    first, second = sides
    in_bytes, unit = _needs_bytes(first.corpus, second.corpus), UNITS["document"]
    asked, drawn = Asked(unit, Betting(), question.delta), np.arange(len(first.corpus))
    documents, tokens = len(drawn), first.corpus.info.tokens
    costs = [x.subject.costs(Setting(x.corpus, drawn, asked), tokens / documents)[0] for x in sides]
    whole = Cost(sum(cost.seconds_per_token for cost in costs), 4)
    plan = plan or choose_plan(question, whole, [], documents, tokens)
    if plan.draws is not None:
        hashes = sorted(x.subject.sha256 + x.corpus.info.sha256 for x in sides)
        drawn = draw(entropy or seed_of(*hashes), unit, drawn, plan.draws)
    work = work.on((plan, entropy))
    own = np.column_stack([side.losses(work, asked, drawn, in_bytes) for side in sides])
    scores = Scores(first.corpus.scored_lengths[drawn], documents=drawn, rival_losses=own)
    asked_draws = plan.draws or question.draws(documents)
    sample = Sample(scores, Census(), unit, documents, plan.draws is not None, asked_draws)
    cap = math.log2(BYTE_VOCABULARY if in_bytes else first.subject.vocabulary)
    bits = sum(side.subject.mixture.charges.flat().rung_bits[-1] for side in sides)
    losses = paired_losses(question.delta, bits, cap)
    models = [side.subject.identity for side in sides]
    corpora = [CorpusSummary.of(side.corpus.info) for side in sides]
    assumed = assumptions.as_fields(
        *(
            assumptions.about_the_model(
                x.subject.identity, x.subject.is_enforced, x.subject.handicaps
            )
            for x in sides
        ),
        *map(assumptions.about_the_corpus, corpora),
        assumptions.about_the_question(sample.is_drawn, entropy is not None),
    )
    comparison = Comparison(
        format=2,
        kind="comparison",
        delta=question.delta,
        samples=question.samples,
        scored=len(drawn),
        subsampled=sample.is_drawn,
        fresh=entropy is not None,
        shares={name: loss.delta for name, loss in losses.items()},
        models=(models[0], models[1]),
        corpora=(corpora[0], corpora[1]),
        losses=np.nan_to_num(own, posinf=cap).mean(axis=0).tolist(),
        **outcome(losses, sample, "bits_per_byte" if in_bytes else "bits_per_token"),
        **assumed,
    )
    return Compared(comparison, losses, scores)
