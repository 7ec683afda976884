"""Documents to token ids, with their marks and their lengths in bytes."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from boundlm.corpus import tokenizer_files
from boundlm.corpus.checking import span_ends
from boundlm.corpus.store import BYTES_TYPE
from boundlm.corpus.tokenizer import ByteTokenizer, Tokenizer
from boundlm.ingest.intake import Document, Intake, Piece
from boundlm.ingest.tokenizing.special_tokens import SpecialTokens
from boundlm.support.errors import InputError, VerificationError

_NOT_UTF8 = b"\xff"


class TokenBatch(NamedTuple):
    ids: np.ndarray
    labels: Sequence[str] = ()
    measured_bytes: np.ndarray | None = None
    marks: np.ndarray | None = None
    ends: np.ndarray | None = None
    """The position after each document, if end-of-text does not tell."""


class DocumentEncoder:
    """Several threads may use one at a time."""

    def __init__(self, intake: Intake) -> None:
        self._tokenizer, self._reading = intake.tokenizer, intake.reading
        self._is_measured = not (
            intake.reading.piece_length or isinstance(intake.tokenizer, ByteTokenizer)
        )
        self._token_bytes = _token_bytes(intake.tokenizer) if self._is_measured else None
        self.specials = SpecialTokens(intake.tokenizer)

    def encode(self, documents: list[Document]) -> TokenBatch:
        if self._reading.has_marks:
            return self._marked([self._pieces(document) for document in documents])
        texts = [document.text for document in documents]
        ids = self._tokenizer.encode_documents(texts)
        labels = [document.label for document in documents if document.label is not None]
        if not self._is_measured:
            return TokenBatch(ids, labels)
        ends = np.flatnonzero(ids == self._tokenizer.end_of_text) + 1
        return TokenBatch(ids, labels, self._measured(texts, ids, ends))

    def _pieces(self, document: Document) -> list[Piece]:
        pieces = document.pieces or [(document.text, True), (self._tokenizer.end_of_text, True)]
        if self._reading.special_tokens:
            return self.specials.read_in(pieces)
        if self._reading.score == "assistant":
            return self.specials.without_opening(pieces)
        return pieces

    def _marked(self, documents: list[list[Piece]]) -> TokenBatch:
        """Each piece is tokenised by itself: a token across two would show the answer's start."""
        tokenizer = self._tokenizer
        pieces = [piece for document in documents for piece in document]
        distinct = list(dict.fromkeys(piece for piece, _ in pieces if isinstance(piece, str)))
        encoded = tokenizer.encode_documents(distinct)
        parts = np.split(encoded, np.flatnonzero(encoded == tokenizer.end_of_text) + 1)
        known = {text: part[:-1] for text, part in zip(distinct, parts, strict=False)}
        each = [known[piece] if isinstance(piece, str) else [piece] for piece, _ in pieces]
        lengths = np.fromiter(map(len, each), np.int64, len(each))
        ids = np.concatenate(each, dtype=np.uint32, casting="unsafe")
        marks = np.repeat([is_scored for _, is_scored in pieces], lengths)
        ends = lengths.cumsum()[np.cumsum([len(document) for document in documents]) - 1]
        marker = int(ids[-1])
        texts = self._scored_texts(pieces, marker)
        try:
            spans = span_ends(ids, marks, ends, marker, tokenizer.end_of_text)
        except VerificationError:
            spans = None
        if spans is None or len(spans) != len(texts):
            raise InputError(
                f"With the tokenizer {tokenizer.name}, an answer holds an end marker, or follows "
                "another with no token between them. Choose another --tokenizer."
            )
        if not self._is_measured:
            return TokenBatch(ids, marks=marks, ends=ends)
        by_span = self._measured(texts, ids[marks], marks.cumsum()[spans - 1])
        firsts = np.append(0, np.searchsorted(spans, ends[:-1]) + 1)
        measured = np.empty(len(ends), BYTES_TYPE)
        measured["length"] = np.add.reduceat(by_span["length"], firsts)
        measured["decodes_back"] = np.logical_and.reduceat(by_span["decodes_back"], firsts)
        return TokenBatch(ids, (), measured, marks, ends)

    def _scored_texts(self, pieces: list[Piece], marker: int) -> list[str]:
        texts: list[str] = []
        span: list[str] = []
        for piece in (piece for piece, is_scored in pieces if is_scored):
            if piece == marker:
                texts.append("".join(span))
                span.clear()
            else:
                span.append(piece if isinstance(piece, str) else self._names[piece])
        return texts

    @cached_property
    def _names(self) -> dict[int, str]:
        return {token["id"]: name for name, token in self._tokenizer.special_tokens.items()}

    def _measured(self, texts: list[str], ids: np.ndarray, ends: np.ndarray) -> np.ndarray:
        encoded = [text.encode() for text in texts]
        measured = np.ones(len(texts), BYTES_TYPE)
        measured["length"] += np.fromiter(map(len, encoded), np.uint32, len(texts))
        if self._token_bytes is not None:
            spelled = self._token_bytes[ids]
            spelled[ends - 1] = _NOT_UTF8
            if b"".join(spelled.tolist()) == _NOT_UTF8.join([*encoded, b""]):
                return measured
        pairs = zip(texts, self._tokenizer.decode_spans(ids, ends), strict=True)
        measured["decodes_back"] = [text == back for text, back in pairs]
        return measured


@lru_cache(maxsize=1)
def _token_bytes(tokenizer: Tokenizer) -> np.ndarray | None:
    """What each id spells under a byte-level decoder. Joining these is far faster than decoding,
    and settles the usual case, in which all texts of a batch decode back."""
    plain = tokenizer_files.byte_definition()
    if tokenizer.decoder_sha256 != tokenizer_files.decoder_digest(plain):
        return None
    byte_of, names = plain["model"]["vocab"], tokenizer.token_names()
    table = np.full(max(tokenizer.size, max(names) + 1), b"", object)
    for index, name in names.items():
        try:
            table[index] = bytes(map(byte_of.__getitem__, name))
        except KeyError:  # An added token, such as a run of spaces, spells itself.
            table[index] = name.encode()
    return table
