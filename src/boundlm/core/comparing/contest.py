"""Draw, score and bound several models: the path that `compare`, `rank` and `verify` all take."""

import gc
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations
from typing import Any, Generic, Self, TypeVar

import numpy as np

from boundlm.bounds.gaffke import gaffke_upper_bound
from boundlm.bounds.rounding import round_down, round_up
from boundlm.core.certificate import assumptions
from boundlm.core.certificate.comparison import Agreement, Comparison, Pair, Ranking, unbeaten_among
from boundlm.core.certificate.outcome import lead_of, outcome_on, pair_of, typical_of
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.record import FORMAT, CorpusSummary, Typical
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Subject
from boundlm.core.claims.gaffke_sample import GaffkeSample
from boundlm.core.claims.paired import Disagreement, paired_shares
from boundlm.core.claims.scores import Scores
from boundlm.core.comparing.entrants import Entrant, counts_end, in_one_unit, scored_alone
from boundlm.core.comparing.fidelity import scored_together
from boundlm.core.engine_subject import EngineSubject
from boundlm.corpus.batches import Floats, Ints
from boundlm.corpus.splits import first_documents
from boundlm.corpus.store import Corpus
from boundlm.support.errors import InputError
from boundlm.support.progress import remark

_Claim = TypeVar("_Claim", Comparison, Ranking)
Opener = Callable[[], tuple[Subject, Corpus]]
"""Loads a model, and reads the corpus in its tokens."""


@dataclass(frozen=True)
class Draws:
    question: Question
    is_charged: bool
    """Whether a model file takes part. Its bits are spread over the documents that are scored."""
    fresh: tuple[int, bytes] | None = None
    """A verifier's own number of documents, and entropy."""
    parts: Sequence[Ints] = ()
    """Of each adapter that was trained on this corpus, the documents that can prove it."""

    def beside(self, replayed: Iterable[tuple[Subject, Corpus]]) -> Self:
        found = [(subject.certifying(corpus), corpus.info.sha256) for subject, corpus in replayed]
        own = [(part, sha256) for part, sha256 in found if part is not None]
        parts = [part for part, _ in own]
        if parts and (len({x for _, x in own}) > 1 or not len(reduce(np.intersect1d, parts))):
            raise InputError("The adapters were proved on different documents. Give new ones.")
        return replace(self, parts=parts)

    def of(self, corpus: Corpus) -> Ints:
        if self.parts:
            return np.sort(reduce(np.intersect1d, self.parts))
        count, entropy = self.fresh or (self.question.distinct_draws(len(corpus)), None)
        if count is None or (self.is_charged and self.question.samples is None):
            return np.arange(len(corpus))
        return first_documents(corpus, count, entropy)


@dataclass(frozen=True)
class Contest(Generic[_Claim]):
    claim: _Claim
    scores: Scores
    entrants: Sequence[Entrant]
    near_ties: float = 0.0
    """The share of positions at which precision could turn an agreement."""


def common_fields(
    entrants: Sequence[Entrant], losses: Floats, cap: float, draws: Draws, is_drawn: bool = False
) -> dict[str, Any]:
    """The fields that a comparison and a ranking have in common."""
    corpora = [CorpusSummary.of(each.corpus.info) for each in entrants]
    if draws.parts:
        corpora = [each.changed(documents=len(losses)) for each in corpora]
    is_drawn, is_fresh = is_drawn or len(losses) < corpora[0].documents, draws.fresh is not None
    return {
        "format": FORMAT,
        "delta": draws.question.delta,
        "samples": draws.question.samples,
        "scored": len(losses),
        "subsampled": is_drawn,
        "fresh": is_fresh,
        "models": [each.model for each in entrants],
        "corpora": corpora,
        "losses": np.nan_to_num(losses, posinf=cap).mean(axis=0).tolist(),
        "counts_end": counts_end(entrants),
        **assumptions.as_fields(
            *(iter(each.conditions) for each in entrants),
            *map(assumptions.about_the_corpus, corpora),
            assumptions.about_the_question(is_drawn, is_fresh),
        ),
    }


def divergence_of(divergences: Floats, shares: Mapping[str, float]) -> Typical | None:
    """Documents with no finite one are left out too. Whether there are any, the sample decides."""
    is_infinite, half = np.isinf(divergences), shares["kl_left_out"] / 2
    finite, each = divergences[~is_infinite], half / 2 if is_infinite.any() else half
    if (found := typical_of(finite, {**shares, "kl_left_out": each}, "kl")) is None:
        return None
    left_out = found.left_out + (gaffke_upper_bound(is_infinite, 1, each) if each < half else 0)
    return found.changed(left_out=min(round_up(left_out), 1), empirical=finite.mean())


def _fidelity(scores: Scores, shares: Mapping[str, float]) -> dict[str, Any]:
    if scores.agreements is None or scores.divergences is None:
        return {}
    if count := np.isinf(scores.divergences).sum():
        remark(
            f"On {count:,} documents, the models read different tokens or A rules out one that B "
            "allows. `kl` leaves those out, and different tokens count as no agreement."
        )
    bound = Disagreement(shares["agreement"], 0).decompose(GaffkeSample.of(scores)).bound
    agreement = Agreement(lower=round_down(1 - bound), empirical=scores.agreements.mean())
    return {"agreement": agreement, "kl": divergence_of(scores.divergences, shares)}


def compare(openers: Sequence[Opener], work: SharedWork, draws: Draws) -> Contest[Comparison]:
    sides = [opener() for opener in openers]
    entrants = [Entrant.of(*side) for side in sides]
    entrants[1].check_beside(entrants[0])
    # So that exchanging the models changes no draw.
    documents = draws.of(min((corpus for _, corpus in sides), key=lambda x: x.info.sha256))
    scores, near_ties = Scores(sides[1][1].scored_lengths[documents], documents), 0.0
    engines = [(x, corpus) for x, corpus in sides if isinstance(x, EngineSubject) and not x.bits]
    have_logits = sum(subject.engine.has_distributions for subject, _ in engines) == 2
    if have_logits and entrants[1].shares_ids(entrants[0]):
        found, fidelity = scored_together(engines, documents, work, counts_end(entrants))
        scores = replace(scores, agreements=fidelity[:, 0], divergences=fidelity[:, 1])
        near_ties = fidelity[:, 2].mean()
    else:
        found = [scored_alone(*side, documents, work) for side in sides]
    losses, unit, cap = in_one_unit(entrants, found, documents)
    bits = sum(each.bits for each in entrants)
    shares = paired_shares("charged" if bits else "models", draws.question.delta)
    comparison = Comparison(
        kind="comparison",
        shares=shares,
        **dict(outcome_on(pair_of(losses), cap, unit, shares, bits)),
        **_fidelity(scores, shares),
        **common_fields(entrants, losses, cap, draws),
    )
    return Contest(comparison, replace(scores, rival_losses=losses), entrants, near_ties)


def rank(openers: Sequence[Opener], work: SharedWork, draws: Draws) -> Contest[Ranking]:
    """One model is in memory at a time."""
    entrants, found = list[Entrant](), []
    for opener in openers:
        subject, corpus = opener()
        if not entrants:
            documents = draws.of(corpus)
        entrants.append(Entrant.of(subject, corpus))
        entrants[-1].check_beside(entrants[0])
        found.append(scored_alone(subject, corpus, documents, work))
        del subject
        gc.collect()
    losses, unit, cap = in_one_unit(entrants, found, documents)
    names = [each.model.name or f"file:{each.model.sha256[:8]}" for each in entrants]
    if len(set(names)) < len(names):
        names = [f"{name} #{place}" for place, name in enumerate(names, 1)]
    each_end = draws.question.delta / len(names) / (len(names) - 1)
    pairs = []
    for a, b in combinations(range(len(names)), 2):
        # Every replayed adapter's recipe had a say in which documents are scored.
        bits = sum(x.bits for index, x in enumerate(entrants) if index in (a, b) or x.model.replay)
        lead = lead_of(pair_of(losses[:, [a, b]]), cap, each_end, bits)
        pairs.append(Pair(a=names[a], b=names[b], difference=lead, verdict=lead.verdict))
    ranking = Ranking(
        kind="ranking",
        shares={"ordered_pair": each_end},
        names=tuple(names),
        unit=unit,
        cap=cap,
        pairs=tuple(pairs),
        unbeaten=unbeaten_among(names, pairs),
        **common_fields(entrants, losses, cap, draws),
    )
    scores = Scores(corpus.scored_lengths[documents], documents, rival_losses=losses)
    return Contest(ranking, scores, entrants)
