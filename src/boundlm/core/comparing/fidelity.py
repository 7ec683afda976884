"""One pass of two engines side by side: their losses, their agreement and their KL divergence."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from boundlm.core.certificate.sharing import Arrays, SharedWork
from boundlm.core.claims.scores import needed
from boundlm.core.comparing.entrants import totals
from boundlm.core.engine_subject import EngineSubject
from boundlm.corpus.batches import Batch, Ints, lengths_of
from boundlm.corpus.store import Corpus


class _Pass:
    """Hands out an engine's distributions a document at a time, and notes its losses."""

    def __init__(self, subject: EngineSubject, batch: Batch, counts_end: bool) -> None:
        self._subject, self._batch, self._passages = subject, batch, subject.passages(batch)
        self._places = np.flatnonzero(needed(subject.as_read(batch).scored))
        self._is_counted = counts_end | ~batch.end_markers
        self._log2_probs = np.zeros(len(batch.tokens))
        counted = self._places[self._is_counted[self._places]]
        ids = np.where(batch.end_markers, -1, batch.tokens)[counted]
        self.ids = np.split(ids, np.searchsorted(counted, batch.starts[1:]))
        self._rows = self._all_rows()

    def _all_rows(self) -> Iterator[np.ndarray]:
        rows = chain.from_iterable(self._subject.engine.distributions(self._passages))
        for place, row in zip(self._places, rows, strict=True):
            self._log2_probs[place] = float(row[self._batch.tokens[place]]) / math.log(2)
            if self._is_counted[place]:
                yield row

    def rows(self, document: int) -> Iterator[np.ndarray]:
        return islice(self._rows, len(self.ids[document]))

    def totals(self) -> Arrays:
        deque(self._rows, maxlen=0)
        found = totals(self._batch, self._log2_probs)
        self._subject.check_causality(self._passages, self._log2_probs[self._places])
        return found


def divergence_bits(own: np.ndarray, reference: np.ndarray) -> float:
    """From the reference's natural log-probabilities to a model's own. The heads may differ."""
    if len(own) < len(reference):
        return math.inf
    weights, own = np.exp(reference), own[: len(reference)]
    with np.errstate(invalid="ignore"):
        if math.isnan(nats := weights @ (reference - own)):  # Some id is ruled out.
            nats = np.where(weights > 0, weights * (reference - own), 0).sum()
    return float(nats) / math.log(2)


def _document(passes: Sequence[_Pass], index: int, margins: Sequence[float]) -> list[float]:
    """Its agreement, its divergence, and the share of positions that precision could turn."""
    first, second = passes
    if not np.array_equal(first.ids[index], second.ids[index]):
        deque(chain(first.rows(index), second.rows(index)), maxlen=0)
        return [0, math.inf, 0]
    agreed, divergence, ties = 0, 0.0, 0
    for rows in zip(first.rows(index), second.rows(index), strict=True):
        tops = [row.argmax() for row in rows]
        agreed += tops[0] == tops[1]
        divergence += divergence_bits(*rows)
        a, b = (
            np.flatnonzero(row >= row[top] - margin)
            for row, top, margin in zip(rows, tops, margins, strict=True)
        )
        ties += len(a) + len(b) > 2 and bool(np.isin(a, b).any())
    return [x / max(len(first.ids[index]), 1) for x in (agreed, max(divergence, 0), ties)]


def scored_together(
    sides: Sequence[tuple[EngineSubject, Corpus]],
    documents: Ints,
    work: SharedWork,
    counts_end: bool,
) -> tuple[list[Arrays], np.ndarray]:
    """Each side's totals, and a row of `_document` for each document."""
    margins = [2 * subject.tolerance_bits for subject, _ in sides]

    def score(some: Ints) -> Arrays:
        passes = [_Pass(subject, Batch.read(x, some), counts_end) for subject, x in sides]
        fidelity = np.array([_document(passes, i, margins) for i in range(len(some))], float)
        a, b = (each.totals() for each in passes)
        return {name: np.column_stack([a[name], b[name]]) for name in a} | {"fidelity": fidelity}

    corpus, seconds = sides[0][1], sum(subject.engine.seconds_per_token for subject, _ in sides)
    work = work.on([(subject.key, x.info.sha256, counts_end) for subject, x in sides])
    # Documents of equal length share a batch without padding.
    order = np.argsort(lengths_of(corpus, documents), kind="stable")
    found = work.in_chunks("Scoring both", corpus, documents[order], score, seconds)
    found = {name: rows[np.argsort(order)] for name, rows in found.items()}
    fidelity = found.pop("fidelity")
    return [{name: rows[:, side] for name, rows in found.items()} for side in (0, 1)], fidelity
