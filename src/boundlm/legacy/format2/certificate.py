"""Certificates of format 2: evenly spaced holdouts, draws with replacement, and betting alone."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from boundlm.core.certificate.assumptions import Assumed, Warned
from boundlm.core.certificate.comparison import Comparison
from boundlm.core.certificate.outcome import outcome_on
from boundlm.core.certificate.plan import draw, seed_of
from boundlm.core.certificate.record import Claim
from boundlm.core.certificate.rules import Rules
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Subject
from boundlm.core.certificate.verification import check_draws, wrong
from boundlm.core.claims.betting_sample import BettingSample
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import BYTE_VOCABULARY, Census, Scores, needed
from boundlm.core.comparing.contest import Contest, Draws, Opener, common_fields
from boundlm.core.comparing.entrants import Entrant, scored_alone
from boundlm.corpus.batches import Ints
from boundlm.corpus.store import Corpus


class FormatTwoRules(Rules):
    format: Literal[1, 2] = 2

    def split(self, corpus: Corpus, holdout: int) -> tuple[Ints, Ints]:
        held_out = np.arange(1, holdout + 1, dtype=np.int64) * len(corpus) // max(holdout, 1) - 1
        return np.delete(np.arange(len(corpus), dtype=np.int64), held_out), held_out

    def draws_distinct(self, subject: Subject) -> bool:
        return False

    def sample(self, subject: Subject) -> type[Sample]:
        return BettingSample

    def when_refuted(self, reasons: str) -> Assumed:
        yield Warned("held-out-refutes", f"Its own held-out documents refute it: {reasons}")

    def as_written(self, stated: Claim, found: Claim) -> Claim:
        """Its codes came in another order."""
        is_same = set(stated.assumption_codes or ()) == set(found.assumption_codes or ())
        return found.changed(assumption_codes=stated.assumption_codes) if is_same else found


def compare_as_stated(
    stated: Comparison, openers: Sequence[Opener], work: SharedWork, draws: Draws
) -> Contest[Comparison]:
    """Four betting bounds, on a quarter of delta each."""
    if stated.format != 2:
        raise wrong("no release compared two models in this way")
    sides = [opener() for opener in openers]
    entrants = [Entrant.of(*side) for side in sides]
    first, second = (corpus for _, corpus in sides)
    in_bytes = len({(x.info.sha256, x.info.tokenizer_sha256) for x in (first, second)}) > 1
    sizes, others = first.byte_lengths, second.byte_lengths
    if in_bytes and (sizes is None or others is None or not np.array_equal(sizes, others)):
        raise wrong("its two models are not scored on the same text")
    check_draws(stated, draws.question, len(first), are_distinct=False)
    drawn, asked_draws = np.arange(len(first)), draws.question.draws(len(first))
    if stated.subsampled:
        hashes = sorted(subject.pins["sha256"] + corpus.info.sha256 for subject, corpus in sides)
        asked_draws, seed = draws.fresh or (stated.scored, seed_of(*hashes))
        drawn = draw(seed, np.ones_like(drawn), asked_draws)

    lengths = (needed(sizes) if in_bytes else first.scored_lengths)[drawn]
    found = [scored_alone(*side, drawn, work) for side in sides]
    losses = np.column_stack([(x["text_bits"] + x["end_bits"]) / lengths for x in found])
    if in_bytes:
        losses[~np.column_stack([needed(x.decodes_back)[drawn] for x in (first, second)])] = np.inf
    scores = Scores(first.scored_lengths[drawn], rival_losses=losses)
    sample = BettingSample(scores, Census(), "document", len(first), stated.subsampled, asked_draws)

    unit = "bits_per_byte" if in_bytes else "bits_per_token"
    cap = math.log2(BYTE_VOCABULARY if in_bytes else first.info.vocabulary)
    shares = dict.fromkeys(("shortfall_a", "shortfall_b", "no_win_a", "no_win_b"), stated.delta / 4)
    outcome = outcome_on(sample, cap, unit, shares, sum(each.bits for each in entrants))
    fields = common_fields(entrants, losses, cap, draws, stated.subsampled) | dict(outcome)
    fields |= {"format": 2, "counts_end": None, "documents_needed": None}
    return Contest(Comparison(kind="comparison", shares=shares, **fields), scores, entrants)
