"""A comparison as format 2 made it: four betting bounds, on a quarter of delta each."""

import math
from collections.abc import Sequence

import numpy as np

from boundlm.core.certificate.comparison import Comparison
from boundlm.core.certificate.outcome import outcome_on
from boundlm.core.certificate.plan import draw, seed_of
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.verification import check_draws, wrong
from boundlm.core.claims.betting_sample import BettingSample
from boundlm.core.claims.scores import BYTE_VOCABULARY, Census, Scores, needed
from boundlm.core.comparing.contest import Contest, Draws, Opener, common_fields
from boundlm.core.comparing.entrants import Entrant, scored_alone


def compare_as_stated(
    stated: Comparison, openers: Sequence[Opener], work: SharedWork, draws: Draws
) -> Contest[Comparison]:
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
