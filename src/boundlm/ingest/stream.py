"""From what readers yield to batches of whole, tokenised documents."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from boundlm.corpus.limits import MAX_DOCUMENT_TOKENS
from boundlm.corpus.store import BYTES_TYPE
from boundlm.corpus.tokenizer import ByteTokenizer
from boundlm.errors import InputError
from boundlm.ingest.intake import Document, Intake, Part

_BATCH_CHARACTERS = 2**19
_BATCH_DOCUMENTS = 2**13


class Batch(NamedTuple):
    ids: np.ndarray
    labels: Sequence[str] = ()
    measured_bytes: np.ndarray | None = None


def whole_documents(parts: Iterable[Part], intake: Intake) -> Iterator[Batch]:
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
    for ids, labels, measured in _tokenised(parts, intake):
        if len(unfinished):
            ids = np.concatenate([unfinished, ids])
        if piece_length:
            ids = _cut(ids, piece_length, end_of_text)
        ends = np.flatnonzero(ids == end_of_text) + 1
        if np.diff(ends, prepend=0, append=len(ids)).max() > MAX_DOCUMENT_TOKENS:
            raise InputError(
                f"A document is longer than the limit of {MAX_DOCUMENT_TOKENS:,} tokens. "
                "Cut it into pieces with --split sequence."
            )
        finished = ends[-1] if len(ends) else 0
        unfinished = ids[finished:]
        if finished:
            yield Batch(ids[:finished], labels, measured)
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


def _tokenised(parts: Iterable[Part], intake: Intake) -> Iterator[Batch]:
    def encode(batch: list[Document] | np.ndarray) -> Batch:
        if isinstance(batch, np.ndarray):
            return Batch(batch)
        tokenizer, texts = intake.tokenizer, [document.text for document in batch]
        ids, measured = tokenizer.encode_documents(texts), None
        if not (intake.reading.piece_length or isinstance(tokenizer, ByteTokenizer)):
            spelled = tokenizer.decode_spans(ids, np.flatnonzero(ids == tokenizer.end_of_text) + 1)
            pairs = zip(texts, spelled, strict=True)
            measured = np.array([(len(a.encode()) + 1, a == b) for a, b in pairs], BYTES_TYPE)
        return Batch(ids, [each.label for each in batch if each.label is not None], measured)

    # The tokenizer runs without the GIL, so it can work while this thread reads and writes.
    with ThreadPoolExecutor(2) as pool:
        running: deque[Future[Batch]] = deque()
        for batch in _gathered(parts):
            running.append(pool.submit(encode, batch))
            # A huge document takes gigabytes to tokenise: never two at once.
            is_huge = isinstance(batch, list) and len(batch[-1].text) > _BATCH_CHARACTERS
            while len(running) > (0 if is_huge else 2):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _gathered(parts: Iterable[Part]) -> Iterator[list[Document] | np.ndarray]:
    documents: list[Document] = []
    characters = 0
    for part in parts:
        if isinstance(part, Document):
            documents.append(part)
            characters += len(part.text)
            if characters < _BATCH_CHARACTERS and len(documents) < _BATCH_DOCUMENTS:
                continue
        if documents:
            yield documents
            documents, characters = [], 0
        if not isinstance(part, Document):
            yield part
    if documents:
        yield documents
