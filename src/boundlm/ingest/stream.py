"""From what readers yield to batches of whole, tokenised documents."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import Any

import numpy as np

from boundlm.corpus.reading import MAX_DOCUMENT_TOKENS
from boundlm.ingest import sketches
from boundlm.ingest.intake import Document, Intake, Part, TokenBatch
from boundlm.ingest.tokenizing.encoding import DocumentEncoder
from boundlm.support.errors import InputError

_BATCH_CHARACTERS = 2**19
_BATCH_DOCUMENTS = 2**13


def whole_documents(
    parts: Iterable[Part], intake: Intake, advance: Callable[[float], None]
) -> Iterator[TokenBatch]:
    """Tokenise, cut into sequences if asked, and end every batch at a document's end."""
    end_of_text, piece_length = intake.tokenizer.end_of_text, intake.reading.piece_length
    if piece_length:
        intake.note(f"each piece of up to {piece_length:,} tokens is a document")
        intake.warn(
            "cut-sequences",
            f"The text was cut into sequences of {piece_length:,} tokens. Pieces of one text are "
            "not independent, so the bound need not hold for a new text.",
        )
    unfinished, texts = np.empty(0, np.uint16), 0
    for batch in _tokenised(parts, intake):
        ids = np.concatenate([unfinished, batch.ids]) if len(unfinished) else batch.ids
        ends = np.flatnonzero(ids == end_of_text) + 1 if batch.ends is None else batch.ends
        if piece_length:
            cuts = _cuts(ends, len(ids), piece_length - 1)
            intake.origins.cuts.append(texts + np.searchsorted(ends, cuts))
            ids, texts = np.insert(ids, cuts, end_of_text), texts + len(ends)
            ends = np.flatnonzero(ids == end_of_text) + 1
        if np.diff(ends, prepend=0, append=len(ids)).max() > MAX_DOCUMENT_TOKENS:
            raise InputError(
                f"A document is longer than the limit of {MAX_DOCUMENT_TOKENS:,} tokens. "
                "Cut it into pieces with --split sequence."
            )
        finished = ends[-1] if len(ends) else 0
        unfinished = ids[finished:]
        advance(intake.bytes_read())
        if finished:
            yield batch._replace(ids=ids[:finished], ends=ends)
    assert not len(unfinished), "a reader ends its last document"


def _cuts(ends: np.ndarray, count: int, step: int) -> np.ndarray:
    """Where end-of-text must go, for no more than `step` other tokens to come in a row."""
    starts, stops = np.append(0, ends), np.append(ends - 1, count)
    long = np.flatnonzero(stops - starts > step)
    return np.concatenate([ends[:0], *(np.arange(starts[i] + step, stops[i], step) for i in long)])


def _tokenised(parts: Iterable[Part], intake: Intake) -> Iterator[TokenBatch]:
    encoder, sketched = DocumentEncoder(intake), []
    specials = encoder.specials.pattern
    is_watching = not intake.reading.special_tokens and intake.reading.score != "assistant"
    # The tokenizer spreads a batch over all cores, without the GIL. Further batches keep the
    # cores busy while one waits for its longest document, and while this thread reads and writes.
    threads = max(2, (os.cpu_count() or 1) // 4)
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[TokenBatch]] = deque()
        for batch in _gathered(parts):
            is_text = isinstance(batch[0], Document)
            running.append(pool.submit(encoder.encode if is_text else _as_batch, batch))
            if is_text and not intake.reading.piece_length:
                sketched.append(pool.submit(sketches.of_documents, batch))
            if is_text and is_watching and specials.search("\n".join(x.text for x in batch)):
                intake.note("special tokens' names are read as text (see --special-tokens)")
            # A huge document takes gigabytes to tokenise: never two at once.
            is_huge = is_text and len(batch[-1].text) > _BATCH_CHARACTERS
            while len(running) > (0 if is_huge else threads):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    intake.sketches += [each.result() for each in sketched]


def _as_batch(parts: list[Any]) -> TokenBatch:
    if isinstance(parts[0], np.ndarray):
        return TokenBatch(np.concatenate(parts))
    ids, marks = np.concatenate([x.ids for x in parts]), np.concatenate([x.marks for x in parts])
    return TokenBatch(ids, marks=marks, ends=np.cumsum([len(x.ids) for x in parts]))


def _gathered(parts: Iterable[Part]) -> Iterator[list[Any]]:
    """Parts of one kind."""
    for _, run in groupby(parts, type):
        batch, size = [], 0
        for part in run:
            batch.append(part)
            size += len(part[0] if isinstance(part, tuple) else part)
            if size >= _BATCH_CHARACTERS or len(batch) >= _BATCH_DOCUMENTS:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch
