"""A comparison as format 2 made it: four betting bounds, on a quarter of delta each."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from boundlm.bounds.rounding import round_down, round_up
from boundlm.core.certificate import assumptions, verification
from boundlm.core.certificate.comparison import Comparison
from boundlm.core.certificate.outcome import Difference, Wins
from boundlm.core.certificate.precision import TOLERANCE, loss_room_bits, rate_room
from boundlm.core.certificate.record import CorpusSummary
from boundlm.core.certificate.rules import draw, seed_of
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Subject
from boundlm.core.claims.asked import Asked
from boundlm.core.claims.inequalities import Betting
from boundlm.core.claims.loss import Loss
from boundlm.core.claims.paired import NoWin, Shortfall
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import BYTE_VOCABULARY, Census, Scores, needed
from boundlm.core.claims.units import UNITS
from boundlm.corpus.batches import Ints
from boundlm.corpus.store import Corpus
from boundlm.legacy.format2.certificate import FormatTwoRules, in_stated_order

_Side = tuple[Subject, Corpus]
_SECONDS_PER_TOKEN = 1e-3


def _losses(side: _Side, work: SharedWork, drawn: Ints, in_bytes: bool) -> np.ndarray:
    (subject, corpus), asked = side, Asked(UNITS["document"], Betting(), 0.05)
    subject.check_fit(corpus, asked)
    size_bits = work.per_document(
        "Scoring",
        corpus,
        drawn,
        lambda batch: {"bits": -batch.per_document(subject.token_log2_probs(batch))},
        _SECONDS_PER_TOKEN,
    )["bits"]
    if not in_bytes:
        return size_bits / corpus.scored_lengths[drawn]
    losses = size_bits / needed(corpus.byte_lengths)[drawn]
    return np.where(needed(corpus.decodes_back)[drawn], losses, np.inf)


def _compared(
    stated: Comparison, sides: Sequence[_Side], work: SharedWork, draws: int, entropy: bytes | None
) -> tuple[Comparison, dict[str, tuple[float, Loss]], Scores]:
    (subjects, (first, second)), unit = zip(*sides, strict=True), UNITS["document"]
    in_bytes = len({(x.info.sha256, x.info.tokenizer_sha256) for x in (first, second)}) > 1
    if in_bytes and not (
        first.byte_lengths is not None and np.array_equal(first.byte_lengths, second.byte_lengths)
    ):
        raise verification.wrong("its two models are not scored on the same text")
    drawn = np.arange(len(first))
    if stated.subsampled:
        hashes = sorted(subject.pins["sha256"] + corpus.info.sha256 for subject, corpus in sides)
        drawn = draw(entropy or seed_of(*hashes), unit, drawn, draws)
    own = np.column_stack([_losses(side, work, drawn, in_bytes) for side in sides])
    scores = Scores(first.scored_lengths[drawn], rival_losses=own)
    asked_draws = draws if stated.subsampled else verification.question_of(stated).draws(len(first))
    sample = Sample(scores, Census(), unit, len(first), stated.subsampled, asked_draws)
    cap = math.log2(BYTE_VOCABULARY if in_bytes else first.info.vocabulary)
    each = stated.delta / 4, sum(subject.bits for subject in subjects)
    lines: dict[str, Loss] = {
        f"shortfall_{x}": Shortfall(*each, i, cap) for i, x in enumerate("ab")
    }
    lines |= {f"no_win_{x}": NoWin(*each, i) for i, x in enumerate("ab")}
    bounds = {name: loss.decompose(sample).bound for name, loss in lines.items()}
    means = {name: loss.values(scores).mean() for name, loss in lines.items()}
    corpora = [CorpusSummary.of(corpus.info) for corpus in (first, second)]
    found = Comparison(
        **{
            key: getattr(stated, key)
            for key in ("format", "kind", "delta", "samples", "subsampled")
        },
        scored=len(drawn),
        fresh=entropy is not None,
        shares={name: loss.delta for name, loss in lines.items()},
        models=(subjects[0].identity, subjects[1].identity),
        corpora=(corpora[0], corpora[1]),
        losses=np.nan_to_num(own, posinf=cap).mean(axis=0).tolist(),
        difference=Difference(
            lower=round_down(-bounds["shortfall_a"]),
            upper=round_up(bounds["shortfall_b"]),
            empirical=means["shortfall_b"],
            unit="bits_per_byte" if in_bytes else "bits_per_token",
            cap=cap,
        ),
        wins={
            side: Wins(lower=round_down(1 - bounds[name]), empirical=1 - means[name])
            for side, name in (("A", "no_win_a"), ("B", "no_win_b"))
        },
        verdict="undecided",
        wins_most=None,
        documents_needed=None,
        **assumptions.as_fields(
            *(subject.conditions(subject.identity) for subject in subjects),
            *map(assumptions.about_the_corpus, corpora),
            assumptions.about_the_question(stated.subsampled, entropy is not None),
        ),
    )
    stated_lines = {name: (bounds[name], loss) for name, loss in lines.items()}
    return found.changed(**found.decided()), stated_lines, scores


def _room(sides: Sequence[_Side], scores: Scores, place: str) -> float:
    tolerance_bits = sum(subject.tolerance_bits for subject, _ in sides)
    if not place.startswith("wins"):
        return TOLERANCE + loss_room_bits(tolerance_bits, scores.lengths)
    gaps = np.abs(np.subtract(*needed(scores.rival_losses).T))
    return TOLERANCE + rate_room(gaps < tolerance_bits / np.sqrt(scores.lengths))


def recheck_comparison(
    stated: Comparison,
    openers: Sequence[Callable[[], _Side]],
    work: SharedWork,
    fresh: bool,
    samples: int | None,
) -> Comparison:
    sides = [opener() for opener in openers]
    if (stated.format, stated.kind) != (2, "comparison") or stated.corpora[
        0
    ].reading != stated.corpora[1].reading:
        raise verification.wrong("no release compared two models in this way")
    copies = [
        verification.as_certified(summary, corpus, FormatTwoRules())
        for summary, (_, corpus) in zip(stated.corpora, sides, strict=True)
    ]
    sides = [(subject, copy) for (subject, _), (copy, _) in zip(sides, copies, strict=True)]
    verification.check_draws(stated, verification.question_of(stated), len(sides[0][1]), False)
    found, old, scores = _compared(stated, sides, work, stated.scored, None)
    written = found.changed(**in_stated_order(stated, found))
    unchecked = verification.check_same(stated, written, partial(_room, sides, scores))
    if fresh and stated.subsampled:
        draws = verification.fresh_draws(stated, work, samples)
        found, _, scores = _compared(stated, sides, work, *draws)
        verification.refute(old, scores)
    unchecked += dict.fromkeys(line for _, lines in copies for line in lines)
    return found.changed(unchecked=tuple(unchecked) or None)
