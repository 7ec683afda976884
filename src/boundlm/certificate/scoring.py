"""Per-document scores of a decoded model."""

import math

import numpy as np

from boundlm.bounds.betting import SHIFTS, Floats, softened_sum
from boundlm.bounds.ladder import gains, partial_losses
from boundlm.certificate.sharing import Scores, SharedWork
from boundlm.codec.loading import Decoded
from boundlm.corpus.batches import Batch, Ints, lengths_of
from boundlm.corpus.store import Corpus
from boundlm.errors import InputError
from boundlm.models.language_model import score_rungs
from boundlm.models.phrases import PhraseTable

TOP_K = (1, 10, 100)


def smoothed_log2_probs(log2_probs: Floats, alpha: float, vocabulary: int) -> Floats:
    return np.logaddexp2(log2_probs + math.log2(1 - alpha), math.log2(alpha / vocabulary))


def score_text(model: Decoded, batch: Batch, per_token: bool) -> Scores:
    """With `per_token`, the rungs are mixed at each token and gains are softened there."""
    file, vocabulary = model.file, model.file.given.vocabulary
    log2_probs, ranks = score_rungs(model.rungs, batch, vocabulary, ranked=True)
    smoothed = smoothed_log2_probs(log2_probs[:, -1], file.alpha, vocabulary)
    scores = {
        "log2_probs": batch.per_document(log2_probs),
        "hits": batch.per_document(ranks[:, None] < TOP_K),
        "smoothed_losses": -batch.per_document(smoothed) / batch.lengths,
    }
    if not per_token:
        scores["losses"] = partial_losses(scores["log2_probs"], batch.lengths, file.weights)[:, -1]
        return scores
    losses = partial_losses(log2_probs, 1, file.weights)[:, -1]
    token_gains = gains(log2_probs, 1, file.weights)
    softened = [batch.per_document(shift * np.log1p(token_gains / shift)) for shift in SHIFTS]
    scores["losses"] = batch.per_document(losses) / batch.lengths
    scores["softened_gains"] = np.stack(softened, axis=2) / batch.lengths[:, None, None]
    return scores


def leading_tables(model: Decoded) -> list[PhraseTable]:
    """The rungs that are cheap enough to score on every document."""
    tables = []
    for rung in model.rungs:
        if not isinstance(rung, PhraseTable):
            break
        tables.append(rung)
    return tables


def sum_table_gains(model: Decoded, batch: Batch) -> Scores:
    """One row for the whole batch: the leading tables' softened gains, summed."""
    vocabulary = model.file.given.vocabulary
    log2_probs, _ = score_rungs(leading_tables(model), batch, vocabulary, ranked=False)
    values = gains(batch.per_document(log2_probs), batch.lengths, model.file.weights)
    return {"softened_sums": np.array([[softened_sum(column) for column in values.T]])}


def score_labels(model: Decoded, batch: Batch, labels: tuple[str, ...]) -> Scores:
    """`labels` are the corpus's, which may be fewer than the model's."""
    assert model.classifier is not None
    assert batch.labels is not None
    known = model.file.given.labels
    if unknown := set(labels) - set(known):
        raise InputError(f"The corpus has the label {min(unknown)!r}, which the model lacks.")
    truth = np.array([known.index(label) for label in labels])[batch.labels]
    return {"hits": (model.classifier.classes(batch) == truth)[:, None].astype(np.float64)}


def score_documents(
    model: Decoded, work: SharedWork, title: str, corpus: Corpus, documents: Ints, per_token: bool
) -> Scores:
    """One row per entry of `documents`."""

    def score(batch: Batch) -> Scores:
        if model.classifier is not None:
            return score_labels(model, batch, corpus.info.labels)
        return score_text(model, batch, per_token)

    found = work.per_document(title, corpus, documents, score, model.networks)
    return {"documents": documents, "lengths": lengths_of(corpus, documents), **found}
