"""What is kept of each model once it is scored, and all of their losses in one unit."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

import numpy as np

from boundlm.core.certificate.record import ModelSummary
from boundlm.core.certificate.sharing import Arrays, SharedWork
from boundlm.core.certificate.subject import Setting, Subject
from boundlm.core.claims.asked import Asked
from boundlm.core.claims.scores import BYTE_VOCABULARY, needed
from boundlm.core.engine_subject import EngineSubject
from boundlm.corpus.batches import Batch, Floats, Ints
from boundlm.corpus.store import Corpus
from boundlm.support.errors import InputError


def totals(batch: Batch, log2_probs: Floats) -> Arrays:
    """Per document, with the end markers apart: whether they count is known only at the end."""
    if np.isnan(log2_probs).any():
        raise InputError("A model gives a loss that is not a number. Try --dtype float32.")
    ends = batch.end_markers
    text = np.split(np.where(ends, -1, batch.tokens), batch.starts[1:])
    if batch.scored is not None:
        marks = np.split(batch.scored, batch.starts[1:])
        text = [ids[scored] for ids, scored in zip(text, marks, strict=True)]
    return {
        "text_bits": -batch.per_document(np.where(ends, 0, log2_probs)),
        "end_bits": -batch.per_document(np.where(ends, log2_probs, 0)),
        "ends": batch.per_document(ends).astype(np.int64),
        "checksums": np.array([zlib.crc32(ids.tobytes()) for ids in text]),
    }


def scored_alone(subject: Subject, corpus: Corpus, documents: Ints, work: SharedWork) -> Arrays:
    cost, _ = subject.costs(Setting(corpus, documents, Asked()), corpus.info.tokens / len(corpus))

    def score(batch: Batch) -> Arrays:
        return totals(batch, subject.token_log2_probs(batch))

    work = work.on(subject.key)
    return work.per_document("Scoring", corpus, documents, score, cost.seconds_per_token)


def _check_same_text(first: Corpus, second: Corpus) -> None:
    if first.byte_lengths is None or second.byte_lengths is None:
        raise InputError(
            "The models read different tokens. To compare them, give the corpus as raw text, in "
            "whole documents."
        )
    if not np.array_equal(first.byte_lengths, second.byte_lengths):
        advice = " Copies were found in each one's own tokens: try --duplicates keep."
        raise InputError(
            "The models would be scored on different text, so they cannot be compared."
            + advice * bool(first.info.copies_left_out or second.info.copies_left_out)
        )


@dataclass(frozen=True)
class Entrant:
    """A model without its weights."""

    model: ModelSummary
    corpus: Corpus
    bits: int
    tolerance_bits: float
    conditions: list[Any]
    end: str | None
    """The name of its end marker, if it can score that."""
    vocabulary: dict[int, str]
    """Its ordinary tokens. These decide the unit, which must not depend on the corpus."""

    @classmethod
    def of(cls, subject: Subject, corpus: Corpus) -> Self:
        subject.check_fit(corpus, Asked())
        subject.certifying(corpus)  # Its conditions depend on that.
        model, own = subject.identity, subject.tokenizer
        special = {token["id"] for token in own.special_tokens.values()}
        names = {id: name for id, name in own.token_names().items() if id not in special}
        scores_end = not isinstance(subject, EngineSubject) or subject.engine.scores_end
        end = own.name_of(corpus.end_marker) if scores_end else None
        conditions = list(subject.conditions(model))
        return cls(model, corpus, subject.bits, subject.tolerance_bits, conditions, end, names)

    def shares_ids(self, other: Self) -> bool:
        """Converters pad a vocabulary, and adapters add a few tokens to it."""
        few, many = sorted((self.vocabulary, other.vocabulary), key=len)
        return len(many) < 2 * len(few) and all(many.get(id, x) == x for id, x in few.items())

    def check_beside(self, first: Self) -> None:
        """What can be refused before it is scored."""
        if not self.shares_ids(first) or len(self.corpus) != len(first.corpus):
            _check_same_text(first.corpus, self.corpus)


def counts_end(entrants: Sequence[Entrant]) -> bool:
    return all(each.end is not None and each.end == entrants[0].end for each in entrants)


def in_one_unit(
    entrants: Sequence[Entrant], found: Sequence[Arrays], documents: Ints
) -> tuple[Floats, str, float]:
    """The losses by document and model, their unit, and their cap.

    A document's bits are divided by one length for all: the last model's tokens, or its bytes.
    """
    corpora, has_ends = [each.corpus for each in entrants], counts_end(entrants)
    per_token = all(a.shares_ids(b) for a, b in combinations(entrants, 2))
    size_bits = np.column_stack(
        [x["text_bits"] + (x["end_bits"] if has_ends else 0) for x in found]
    )
    is_alike = np.all([x["checksums"] == found[-1]["checksums"] for x in found], axis=0) & per_token
    if not is_alike.all():
        for corpus, column in zip(corpora, size_bits.T, strict=True):
            _check_same_text(corpus, corpora[-1])
            # Tokens that spell another text give this one no probability.
            column[~is_alike & ~needed(corpus.decodes_back)[documents]] = np.inf
    lengths = corpora[-1].scored_lengths if per_token else needed(corpora[-1].byte_lengths)
    lengths = np.maximum(lengths[documents] - (0 if has_ends else found[-1]["ends"]), 1)
    vocabulary = min(x.info.vocabulary for x in corpora) if per_token else BYTE_VOCABULARY
    unit = "bits_per_token" if per_token else "bits_per_byte"
    return size_bits / lengths[:, None], unit, math.log2(vocabulary)
