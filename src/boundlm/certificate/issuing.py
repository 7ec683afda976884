"""Draw, score and bound: the one path that both `certify` and `verify` take."""

import hashlib
import secrets
from functools import partial

import numpy as np

from boundlm.bounds.rounding import round_down
from boundlm.certificate.arithmetic import Arithmetic
from boundlm.certificate.assumptions import assumptions
from boundlm.certificate.question import Question
from boundlm.certificate.record import (
    Certificate,
    CorpusSummary,
    Holdout,
    ModelSummary,
    RungSummary,
)
from boundlm.certificate.scoring import leading_tables, score_documents, sum_table_gains
from boundlm.certificate.sharing import Scores, SharedWork
from boundlm.certificate.steadiness import check_steady
from boundlm.codec.loading import Decoded
from boundlm.codec.message import Given
from boundlm.corpus.batches import Batch, Ints, chunks, lengths_of
from boundlm.corpus.splits import split
from boundlm.corpus.store import Corpus, CorpusInfo
from boundlm.errors import InputError
from boundlm.models.seeded import Stream

WHOLE_CORPUS_TOKENS = 1 << 25
"""Up to this size, phrase tables are scored on every document even when a network is not."""


def check_fit(given: Given, info: CorpusInfo, question: Question) -> None:
    if (info.tokenizer_sha256, info.vocabulary) != (given.tokenizer_sha256, given.vocabulary):
        raise InputError(f"The corpus must be prepared with the tokenizer {given.tokenizer}.")
    if given.labels and not info.labels:
        raise InputError("The model is a classifier. Name the corpus's labels with --label.")
    if given.labels and question.unit == "token":
        raise InputError("A classifier labels whole documents. Leave out --unit token.")


def draw(seed: bytes, lengths: Ints, count: int, per_token: bool) -> Ints:
    """Indices with replacement: uniform, or in proportion to length."""
    stream = Stream(int.from_bytes(seed[:8]), int.from_bytes(seed[8:16]))
    if not per_token:
        return stream.below(len(lengths), count)
    ends = np.cumsum(lengths)
    return np.searchsorted(ends, stream.below(int(ends[-1]), count), side="right")


def _token_entropy(corpus: Corpus, documents: Ints) -> float:
    counts = np.zeros(corpus.info.vocabulary)
    for part in chunks(lengths_of(corpus, documents), 1 << 20):
        counts += np.bincount(Batch.read(corpus, documents[part]).tokens, minlength=len(counts))
    shares = counts[counts > 0] / counts.sum()
    return float(-shares @ np.log2(shares))


def _model_summary(model: Decoded, arithmetic: Arithmetic, gains: list[float]) -> ModelSummary:
    file = model.file
    if file.given.labels:
        rungs = [RungSummary(name=model.names[0], weight=1.0, bits=file.rung_bits[0])]
    else:
        certified = [None, *map(round_down, gains)] if gains else [None] * len(file.weights)
        columns = ["uniform", *model.names], file.weights, [0, *file.rung_bits]
        rungs = [
            RungSummary(name=name, weight=weight, bits=bits, loss=loss, certified_gain=gain)
            for name, weight, bits, loss, gain in zip(
                *columns, arithmetic.rung_losses(), certified, strict=True
            )
        ]
    return ModelSummary(
        sha256=file.sha256,
        bits=file.rung_bits[-1],
        rungs=tuple(rungs),
        tokenizer=file.given.tokenizer,
        base=file.given.base,
        alpha=None if file.given.labels else file.alpha,
    )


def issue(
    model: Decoded,
    work: SharedWork,
    corpus: Corpus,
    question: Question,
    holdout: Holdout,
    held_out_corpus: Corpus | None = None,
    fresh: bool = False,
) -> tuple[Certificate, Scores]:
    file, per_token = model.file, question.unit == "token"
    check_fit(file.given, corpus.info, question)
    work = work.on((file.sha256, corpus.info.sha256, question, holdout))
    certified, set_aside = split(corpus.info.documents, holdout.documents)
    lengths = np.delete(np.diff(corpus.offsets), set_aside)
    tokens = int(lengths.sum())

    drawn, count = certified, question.draws(len(certified))
    subsampled = count is not None
    if count is not None:
        seed = hashlib.sha256(bytes.fromhex(file.sha256 + corpus.info.sha256)).digest()
        if fresh:
            seed = work.processes.from_leader(secrets.token_bytes(16))
        drawn = certified[draw(seed, lengths, count, per_token)]
    scores = score_documents(model, work, "Scoring", corpus, drawn, per_token)
    check_steady(model, corpus, scores)

    small = tokens <= WHOLE_CORPUS_TOKENS
    if question.inequality == "ladder" and not per_token and model.rungs:
        counts = np.bincount(lengths)
        scores["corpus_lengths"] = np.flatnonzero(counts)
        scores["corpus_length_counts"] = counts[counts > 0]
        if subsampled and small and leading_tables(model):
            gains = partial(sum_table_gains, model)
            sums = work.in_chunks("Scoring the tables", corpus, certified, gains)
            scores["table_softened_means"] = sums["softened_sums"].sum(axis=0) / len(certified)

    held_out = None
    if held_out_corpus is not None:
        check_fit(file.given, held_out_corpus.info, question)
        set_aside = np.arange(len(held_out_corpus))
    if holdout.unseen and len(set_aside):
        source = held_out_corpus or corpus
        held_out = score_documents(model, work, "Scoring held-out", source, set_aside, per_token)

    units = tokens if per_token else len(certified)
    arithmetic = Arithmetic(file, question, units, subsampled, scores, held_out)
    findings = arithmetic.findings(is_fine_tune=model.tunes_its_base)
    bounds = dict(findings.bounds)
    if corpus.labels is not None and file.given.labels:
        majority = 1 - np.bincount(corpus.labels[certified]).max() / len(certified)
        bounds["error"] = bounds["error"].changed(majority_class=float(majority))
    else:
        entropy = _token_entropy(corpus, certified if small else drawn)
        bounds["bits_per_token"] = bounds["bits_per_token"].changed(token_entropy=entropy)
    summary = CorpusSummary.of(corpus.info, documents=len(certified), tokens=tokens)
    certificate = Certificate(
        format=1,
        delta=question.delta,
        unit=question.unit,
        inequality=question.inequality,
        scored=len(drawn),
        subsampled=subsampled,
        fresh=fresh and subsampled,
        model=_model_summary(model, arithmetic, findings.certified_gains),
        corpus=summary,
        holdout=holdout,
        bounds=bounds,
        improvement=findings.improvement,
        assumptions=assumptions(question, file.given, summary, subsampled),
    )
    return certificate, scores
