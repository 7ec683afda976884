"""From a mixture's scores of tokens to scores of documents, and to the census of a corpus."""

from dataclasses import replace

import numpy as np

from boundlm.bounds.betting import SHIFTS, Floats, softened_sum
from boundlm.bounds.ladder import gains, partial_losses
from boundlm.core.certificate.sharing import Arrays
from boundlm.core.certificate.subject import Cost, with_bytes
from boundlm.core.claims.gains import (
    byte_gains,
    document_losses,
    expert_gains,
    rung_gains,
    smoothed_log2_probs,
)
from boundlm.core.claims.scores import TOP_K, Scores, needed
from boundlm.corpus.batches import Batch, Ints
from boundlm.corpus.store import Corpus
from boundlm.predictors.mixture import Mixture, TokenScores
from boundlm.predictors.predictor import Text

_SECONDS_PER_SOFTENED_TOKEN = 3e-7


def totals(batch: Batch, found: TokenScores) -> Scores:
    """All that the gains of documents follow from."""
    return Scores(
        lengths=batch.scored_lengths,
        log2_probs=batch.per_document(found.log2_probs),
        expert_log2_probs=found.expert_log2_probs,
        experts_used=found.experts_used,
    )


def score_text(mixture: Mixture, batch: Batch, unit: str) -> Scores:
    found, charges = mixture.score(Text(batch), ranked=True), mixture.charges
    tokens, lengths = found.flat_log2_probs, batch.scored_lengths
    hits = batch.per_document(needed(found.ranks)[:, :, None] < TOP_K)
    smoothed = smoothed_log2_probs(tokens[:, -1], charges.alpha, charges.vocabulary)
    scores = replace(
        totals(batch, found),
        smoothed_losses=-batch.per_document(smoothed) / lengths,
        ranking_hits=hits,
        hits=hits[:, -1],
        end_markers=batch.per_document(batch.end_markers),
        end_log2_probs=batch.per_document(batch.end_markers * tokens[:, -1]),
    )
    if unit != "token":
        return replace(scores, losses=document_losses(charges, scores))
    weights = charges.flat().weights
    each = gains(tokens, 1, weights)
    softened = [batch.per_document(shift * np.log1p(each / shift)) for shift in SHIFTS]
    return replace(
        scores,
        losses=batch.per_document(partial_losses(tokens, 1, weights)[:, -1]) / lengths,
        token_gains=batch.per_document(each) / lengths[:, None],
        softened_gains=np.stack(softened, axis=2) / lengths[:, None, None],
    )


def _softened_sums(values: Floats) -> Floats:
    columns = values.reshape(len(values), -1).T
    return np.reshape([softened_sum(column) for column in columns], (1, *values.shape[1:], -1))


def sum_gains(mixture: Mixture, corpus: Corpus, documents: Ints) -> Arrays:
    """One row for all the documents: their softened gains, summed, under the census's names."""
    batch, charges = Batch.read(corpus, documents), mixture.charges
    scores = with_bytes(totals(batch, mixture.score(Text(batch), ranked=False)), corpus, documents)
    found = {"table_softened_means": rung_gains(charges, scores)}
    if mixture.experts is not None and charges.experts is not None:
        found["expert_softened_means"] = expert_gains(charges.experts, scores)
    if corpus.info.bytes_sha256 is not None:
        found["byte_softened_means"] = byte_gains(charges, scores)
    return {name: _softened_sums(values) for name, values in found.items()}


def text_costs(mixture: Mixture, unit: str, mean_length: float) -> tuple[Cost, list[Cost]]:
    """What `choose_plan` asks for."""

    def cost(some: Mixture, ranked: bool) -> Cost:
        values = 2 * some.parts + len(TOP_K) * len(some.predictors) * ranked
        if some.experts is not None and (experts := some.charges.experts) is not None:
            values += int(min(len(experts.parts), mean_length)) * experts.tiers
        softening = (unit == "token") * some.parts * _SECONDS_PER_SOFTENED_TOKEN
        return Cost(some.nominal_seconds(ranked) + softening, values)

    counts = range(1, 1 + (0 if unit == "token" else mixture.parts))
    return cost(mixture, True), [cost(mixture.leading(parts), False) for parts in counts]
