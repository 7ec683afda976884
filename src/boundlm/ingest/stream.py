"""From what readers yield to batches of whole, tokenised documents."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import Any

import numpy as np

from boundlm.corpus.limits import MAX_DOCUMENT_TOKENS
from boundlm.ingest.intake import Document, Intake, Part
from boundlm.ingest.tokenizing.encoding import DocumentEncoder, TokenBatch
from boundlm.ingest.warnings import Contents
from boundlm.support.errors import InputError

__all__ = ["TokenBatch", "whole_documents"]

_BATCH_CHARACTERS = 2**19
_BATCH_DOCUMENTS = 2**13


def whole_documents(parts: Iterable[Part], intake: Intake) -> Iterator[TokenBatch]:
    """Tokenise, cut into sequences if asked, and end every batch at a document's end."""
    end_of_text, piece_length = intake.tokenizer.end_of_text, intake.reading.piece_length
    if piece_length:
        intake.note(f"each piece of up to {piece_length:,} tokens is a document")
        intake.warn(
            "cut-sequences",
            f"The text was cut into sequences of {piece_length:,} tokens. Pieces of one text are "
            "not independent, so the bound need not hold for a new text.",
        )
    unfinished = np.empty(0, np.uint16)
    for batch in _tokenised(parts, intake):
        ids = np.concatenate([unfinished, batch.ids]) if len(unfinished) else batch.ids
        if piece_length:
            ids = _cut(ids, piece_length, end_of_text)
        ends = np.flatnonzero(ids == end_of_text) + 1 if batch.ends is None else batch.ends
        if np.diff(ends, prepend=0, append=len(ids)).max() > MAX_DOCUMENT_TOKENS:
            raise InputError(
                f"A document is longer than the limit of {MAX_DOCUMENT_TOKENS:,} tokens. "
                "Cut it into pieces with --split sequence."
            )
        finished = ends[-1] if len(ends) else 0
        unfinished = ids[finished:]
        if finished:
            yield batch._replace(ids=ids[:finished], ends=ends)
    assert not len(unfinished), "a reader ends its last document"


def _cut(ids: np.ndarray, length: int, end_of_text: int) -> np.ndarray:
    """Insert end-of-text so that no document has more than `length` tokens, counting it."""
    stops = np.append(np.flatnonzero(ids == end_of_text), len(ids))
    starts = np.append(0, stops[:-1] + 1)
    step = length - 1
    is_long = stops - starts > step
    cuts = [
        np.arange(start + step, stop, step)
        for start, stop in zip(starts[is_long], stops[is_long], strict=True)
    ]
    return np.insert(ids, np.concatenate(cuts), end_of_text) if cuts else ids


def _tokenised(parts: Iterable[Part], intake: Intake) -> Iterator[TokenBatch]:
    encoder, contents = DocumentEncoder(intake), Contents(intake)
    is_watching = not intake.reading.special_tokens and intake.reading.score != "assistant"
    # The tokenizer spreads a batch over all cores, without the GIL. Further batches keep the
    # cores busy while one waits for its longest document, and while this thread reads and writes.
    threads = max(2, (os.cpu_count() or 1) // 4)
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[TokenBatch]] = deque()
        for batch in _gathered(parts):
            if isinstance(batch, np.ndarray):
                running.append(pool.submit(TokenBatch, batch))
            else:
                running.append(pool.submit(encoder.encode, batch))
                if intake.name is not None:  # A program that passes objects knows what they are.
                    contents.see([document.text for document in batch])
                is_watching = is_watching and not _names_a_token(batch, encoder, intake)
            # A huge document takes gigabytes to tokenise: never two at once.
            is_huge = isinstance(batch, list) and len(batch[-1].text) > _BATCH_CHARACTERS
            while len(running) > (0 if is_huge else threads):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    contents.tell()


def _names_a_token(documents: list[Document], encoder: DocumentEncoder, intake: Intake) -> bool:
    found = encoder.specials.pattern.search("\n".join([each.text for each in documents]))
    if found:
        intake.note(
            f"names of special tokens, such as {found[0]!r}, are spelled out as text "
            "(--special-tokens reads them as those tokens)"
        )
    return bool(found)


def _gathered(parts: Iterable[Part]) -> Iterator[list[Document] | np.ndarray]:
    for is_text, run in groupby(parts, lambda part: isinstance(part, Document)):
        batch: list[Any] = []
        size = 0
        for part in run:
            batch.append(part)
            size += len(part.text if isinstance(part, Document) else part)
            if size >= _BATCH_CHARACTERS or len(batch) >= _BATCH_DOCUMENTS:
                yield batch if is_text else np.concatenate(batch)
                batch, size = [], 0
        if batch:
            yield batch if is_text else np.concatenate(batch)
