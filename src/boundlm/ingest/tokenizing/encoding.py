"""Documents to token ids, with their marks and their lengths in bytes."""

from contextlib import suppress
from itertools import chain

import numpy as np

from boundlm.corpus.checking import span_fault
from boundlm.corpus.store import BYTES_TYPE, SCORED
from boundlm.corpus.tokenizer import ByteTokenizer
from boundlm.ingest.intake import Document, Intake, Piece, TokenBatch
from boundlm.ingest.tokenizing.byte_level import token_bytes
from boundlm.ingest.tokenizing.pieces import marked
from boundlm.ingest.tokenizing.special_tokens import SpecialTokens
from boundlm.legacy.format2 import tokenizing as format2
from boundlm.support.errors import InputError

_NOT_UTF8 = b"\xff"


class DocumentEncoder:
    """Several threads may use one at a time."""

    def __init__(self, intake: Intake) -> None:
        self._intake, self._tokenizer = intake, intake.tokenizer
        is_bytes = isinstance(intake.tokenizer, ByteTokenizer)
        self._is_measured = not (is_bytes or intake.reading.piece_length)
        self._token_bytes = token_bytes(intake.tokenizer) if self._is_measured else None
        self.specials = SpecialTokens(intake.tokenizer)
        if intake.reading.has_marks:
            with suppress(InputError):  # It may import transformers, which is not for threads.
                _ = intake.tokenizer.conventions

    def encode(self, documents: list[Document]) -> TokenBatch:
        if self._intake.reading.has_marks:
            return self._marked([self._pieces(document) for document in documents])
        texts = [document.text for document in documents]
        ids = self._tokenizer.encode_documents(texts)
        labels = [document.label for document in documents if document.label is not None]
        return TokenBatch(ids, labels, self._measured(texts, ids) if self._is_measured else None)

    def _pieces(self, document: Document) -> list[Piece]:
        pieces = document.pieces or [(document.text, True), (self._tokenizer.end_of_text, True)]
        if self._intake.reading.special_tokens:
            return self.specials.read_in(pieces, self._intake.conventions.opening)
        return pieces

    def _marked(self, documents: list[list[Piece]]) -> TokenBatch:
        tokenizer, intake = self._tokenizer, self._intake
        rows = (marked if intake.format >= 3 else format2.marked)(documents, tokenizer)
        if intake.format < 3:
            with suppress(InputError):  # An old certificate holds without today's reading.
                for wrong in format2.differences(rows, marked(documents, tokenizer), tokenizer):
                    intake.mends(3, wrong)
        ids = np.fromiter(chain.from_iterable(ids for ids, _ in rows), np.uint32)
        marks = np.fromiter(chain.from_iterable(marks for _, marks in rows), np.uint8)
        ends, marker = np.cumsum([len(ids) for ids, _ in rows]), int(ids[-1])
        starts = np.append(0, ends[:-1])
        texts, scored = self._scored_texts(documents, marker), ids[marks == SCORED]
        spans = np.add.reduceat((ids == marker) & (marks == SCORED), starts)
        if span_fault(ids, marks, ends, marker, tokenizer.end_of_text) or spans.sum() != len(texts):
            raise InputError(
                f"With the tokenizer {tokenizer.name}, an answer holds an end marker, or follows "
                "another with no token between them. Choose another --tokenizer."
            )
        if not self._is_measured:
            return TokenBatch(ids, marks=marks, ends=ends)
        by_span, firsts = self._measured(texts, scored), spans.cumsum() - spans
        measured = np.empty(len(ends), BYTES_TYPE)
        measured["length"] = np.add.reduceat(by_span["length"], firsts)
        measured["decodes_back"] = np.logical_and.reduceat(by_span["decodes_back"], firsts)
        if intake.format >= 3 and not measured["decodes_back"].all():
            continued = self._measured(texts, scored, continued=True)["decodes_back"]
            follows_prompt = marks[starts] != SCORED
            measured["decodes_back"] |= np.logical_and.reduceat(continued, firsts) & follows_prompt
        return TokenBatch(ids, (), measured, marks, ends)

    def _scored_texts(self, documents: list[list[Piece]], marker: int) -> list[str]:
        spans, name_of = [list[str]()], self._tokenizer.name_of
        for piece in (piece for piece, is_scored in chain(*documents) if is_scored):
            if piece == marker:
                spans.append([])
            else:
                spans[-1].append(piece if isinstance(piece, str) else name_of(piece))
        return list(map("".join, spans[:-1]))

    def _measured(self, texts: list[str], ids: np.ndarray, continued: bool = False) -> np.ndarray:
        """`ids` are those of the texts, each closed by the end marker."""
        encoded, ends = [text.encode() for text in texts], np.flatnonzero(ids == ids[-1]) + 1
        measured = np.ones(len(texts), BYTES_TYPE)
        measured["length"] += np.fromiter(map(len, encoded), np.uint32, len(texts))
        if self._token_bytes is not None:
            spelled = self._token_bytes[ids]
            spelled[ends - 1] = _NOT_UTF8
            if b"".join(spelled.tolist()) == _NOT_UTF8.join([*encoded, b""]):
                return measured
        pairs = zip(texts, self._tokenizer.decode_spans(ids, ends, continued), strict=True)
        measured["decodes_back"] = [text == back for text, back in pairs]
        return measured
