"""Test stated bounds on documents that their author could not choose: held out, or drawn afresh."""

import secrets
from collections.abc import Mapping

import numpy as np

from boundlm.bounds.betting import mean_lower_bound
from boundlm.core.certificate.question import USUAL_DRAWS
from boundlm.core.certificate.record import Best, Certificate, Claim, Holdout
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Setting
from boundlm.core.claims.asked import Lines
from boundlm.core.claims.loss import Loss
from boundlm.core.claims.scores import Scores
from boundlm.corpus.batches import Ints, lengths_of
from boundlm.corpus.store import Corpus
from boundlm.support.errors import VerificationError

_DELTA = 1e-6
Stated = dict[str, tuple[float, Loss]]
"""Each claim as an upper bound on a loss."""


def also_in(corpus: Corpus, documents: Ints, other: Corpus, others: Ints) -> np.ndarray:
    """For each of `documents`, whether one of `others` has the same tokens."""
    wanted = [corpus.document(index).tobytes() for index in documents]
    candidates = others[np.isin(lengths_of(other, others), lengths_of(corpus, documents))]
    found = set(wanted).intersection(other.document(index).tobytes() for index in candidates)
    return np.array([tokens in found for tokens in wanted], bool)


def unseen_documents(
    holdout: Holdout, setting: Setting, set_aside: Ints, other: Corpus | None
) -> tuple[Holdout, Corpus, Ints]:
    """The record with its overlap counted, and the documents to score, with their corpus."""
    corpus, certified = setting.corpus, setting.documents
    if other is None:
        # Repeats within one corpus may be chance, and leaving them out would bias the figure.
        repeated = corpus.info.duplicates and len(set_aside)
        count = int(also_in(corpus, set_aside, corpus, certified).sum()) if repeated else 0
        scored = set_aside if holdout.unseen else set_aside[:0]
        return holdout.changed(also_in_corpus=count or None), corpus, scored
    every = np.arange(len(other))
    seen = also_in(other, every, corpus, certified)
    counted = holdout.changed(unseen=not seen.any(), also_in_corpus=int(seen.sum()) or None)
    return counted, other, every[~seen]


def stated_lines(found: Certificate, lines: Lines, rankings: Mapping[str, list[Best]]) -> Stated:
    bounds = found.bounds
    stated = {name: (bounds[name].bound, loss) for name, loss in lines.plain.items()}
    for name, losses in lines.ranked.items():
        stated[name] = bounds[name].bound, losses[-1]
        each = zip((best.bound for best in rankings[name]), losses, strict=True)
        stated[f"{name}.best"] = min(each, key=lambda pair: pair[0])
    if found.improvement is not None and lines.over_base is not None:
        stated["improvement"] = -found.improvement.bound, lines.over_base
    for name, line in (bounds["error"].by_class or {} if lines.by_class else {}).items():
        stated[f"the error on {name!r}"] = line.bound, lines.by_class[name]
    return stated


def refutations(stated: Stated, unseen: Scores) -> str:
    """Which of the bounds these documents show to be false."""
    reasons = []
    for name, (bound, loss) in stated.items():
        if len(excess := np.maximum(loss.values(unseen) - loss.least, 0)):
            least = loss.least + mean_lower_bound(excess, delta=_DELTA / len(stated))
            if least > bound:
                reasons.append(f"{name} is off by at least {least - bound:.4g}")
    return "; ".join(reasons[:3])


def refute(stated: Stated, fresh: Scores) -> None:
    if reasons := refutations(stated, fresh):
        raise VerificationError(
            f"Fresh draws refute the certificate: {reasons}. Its own draws were chosen, or very "
            "unlucky: this befalls an honest certificate with a probability of at most its delta, "
            f"plus {_DELTA:g}."
        )


def fresh_draws(stated: Claim, work: SharedWork, samples: int | None) -> tuple[int, bytes]:
    count = samples or max(USUAL_DRAWS, stated.scored)
    return count, work.processes.from_leader(secrets.token_bytes(16))
