"""A document in 112 bytes, from which its copies can be told.

It is all integer arithmetic on the UTF-8 text, so no library, machine or tokenizer changes it.
Certificates of format 3 are rechecked with it: another rule needs another format.
"""

import re
import string
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from boundlm.codec.jit import compiled
from boundlm.corpus.store import SCORED, Corpus
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.ingest.intake import Document

BINS = 64
SKETCH_TYPE = np.dtype(
    [("exact", "u8"), ("context", "u8"), ("keys", "u8", 4), ("bins", "u1", BINS)]
)
"""Hashes of the text as it is, and of its prompt and label; hashes of it without its numbers, and
without just the first, the last and the longest; and a MinHash, with 0 for an empty bin."""

_ODD, _ZERO, _EMPTY = np.uint64(0x9E3779B97F4A7C15), np.uint64(0), np.uint64(2**64 - 1)
_IN_WORDS = np.isin(range(256), [*f"{string.ascii_letters}{string.digits}-:.".encode()])
# Letter case and white space change no hash but the exact one.
_COUNTS = ~np.isin(range(256), [*string.whitespace.encode()])
_SYMBOLS = (np.array([*bytes(range(256)).lower()], np.uint64) + 1) ** 3 * _ODD * _COUNTS
_FACTORS, _SHIFTS = np.where(_COUNTS, _ODD, np.uint64(1)), np.uint64(4) * _COUNTS
_LEAST_MINHASH_BYTES = 128
"""In a shorter text one other word is another text."""

_FIRST_TURN = re.compile(r"\s*(?:system|developer|user|human): ", re.IGNORECASE)
_ANSWER = re.compile(r"(?is)\n\n(?:assistant|gpt): (.*?)(?=\n\n(?:user|human|system|tool): |\Z)")
_SPACES_IN_NAMES = str.maketrans("\u0120\u010a\u0109\u010d\u2581", "     ")


@compiled(inline="always")
def _next_number(text: np.ndarray, start: int) -> tuple[int, int]:
    """Where the next word with a digit in it starts and stops, be it 7, 10:30 or a UUID."""
    first = stop = start
    while stop < len(text) and np.uint8(text[np.uint64(stop)] - 48) > 9:
        first = stop = stop + 1
    while start < first < len(text) and _IN_WORDS[text[first - 1]]:
        first -= 1
    while stop < len(text) and _IN_WORDS[text[stop]]:
        stop += 1
    return first, stop


@compiled(inline="always")
def _absorb(text: Any, start: int, stop: int, state: Any, least: Any) -> tuple[np.uint64, int]:
    """Go on with the exact hash and the MinHash. Returns this stretch's own hash, and its size."""
    exact, shingle, own, size = state[0], state[1], _ZERO, 0
    for place in range(np.uint64(start), np.uint64(stop)):  # Unsigned, so no index can wrap.
        byte = text[place]
        exact = (exact ^ np.uint64(byte)) * _ODD
        own = own * _FACTORS[byte] + _SYMBOLS[byte]
        size += _COUNTS[byte]
        # A byte has shifted out after 16 more, so this is a hash of the last 16.
        shingle = (shingle << _SHIFTS[byte]) + _SYMBOLS[byte]
        value = (shingle ^ (shingle >> 32)) * _ODD
        least[value >> 58] = min(least[value >> 58], value)
    state[0], state[1], state[2] = exact, shingle, state[2] + _ODD
    own = (own ^ (own >> 32) ^ state[2]) * _ODD
    return own ^ (own >> 32), size


@compiled
def _sketch(text: np.ndarray, found: Any) -> None:
    state, least = np.zeros(3, np.uint64), np.full(BINS, _EMPTY)
    words = numbers = first = last = longest = _ZERO
    place = count = word_bytes = number_bytes = longest_bytes = 0
    while place < len(text):
        start, stop = _next_number(text, place)
        own, size = _absorb(text, place, start, state, least)
        words += own if size else _ZERO
        word_bytes, place = word_bytes + size, stop
        if start < stop:
            last, size = _absorb(text, start, stop, state, least)
            first = first or last
            numbers, count, number_bytes = numbers + last, count + 1, number_bytes + size
            if size > longest_bytes:
                longest, longest_bytes = last, size
    found["exact"], keys, size = state[0], found["keys"], word_bytes + number_bytes
    keys[:] = words + numbers
    # Where there is little else, as in arithmetic, the numbers are the content.
    if word_bytes >= max(4 + 8 * count, number_bytes // 2):
        keys[0] = words
    if size - longest_bytes >= max(16, longest_bytes // 2):
        keys[1], keys[2], keys[3] = keys[1] - first, keys[2] - last, keys[3] - longest
    for place in range(BINS if size >= _LEAST_MINHASH_BYTES else 0):
        if least[place] != _EMPTY:
            found["bins"][place] = 1 + np.int64(least[place] >> 8) % 255


@compiled
def _sketch_all(data: np.ndarray, offsets: np.ndarray, found: np.ndarray) -> None:
    for index in range(len(found)):
        _sketch(data[offsets[index] : offsets[index + 1]], found[index])


def _of_bytes(data: bytes, lengths: np.ndarray) -> np.ndarray:
    found = np.zeros(len(lengths), SKETCH_TYPE)
    _sketch_all(np.frombuffer(data, np.uint8), np.append(0, lengths.cumsum()), found)
    return found


def _in_context(answers: np.ndarray, prompts: np.ndarray) -> np.ndarray:
    answers["context"] = prompts["keys"][:, 0]
    answers["exact"] ^= prompts["exact"] >> 1
    return answers


def _sides(document: Document) -> tuple[str, str]:
    """What is given and what answers it. In a transcript, the assistant's turns answer."""
    if document.sides or not _FIRST_TURN.match(document.text):
        return document.sides or ("", document.text)
    parts = _ANSWER.split(document.text)
    return "\n".join(parts[::2]), "\n".join(parts[1::2])


def of_documents(documents: Sequence[Document]) -> np.ndarray:
    def of_texts(texts: Sequence[str]) -> np.ndarray:
        encoded = [text.encode(errors="replace") for text in texts]
        return _of_bytes(b"".join(encoded), np.fromiter(map(len, encoded), np.int64))

    prompts, answers = zip(*map(_sides, documents), strict=True)
    found = of_texts(answers)
    if any(prompts):
        found = _in_context(found, of_texts(prompts))
    if documents[0].label is not None:
        labels = [zlib.crc32((document.label or "").encode()) for document in documents]
        found["context"] ^= np.array(labels, np.uint64) * _ODD
    return found


def of_tokens(corpus: Corpus, tokenizer: Tokenizer) -> np.ndarray:
    """Where there is no text, the tokens' names spell it nearly enough."""
    names = tokenizer.token_names() | {corpus.end_marker: " "}
    spelled = (names.get(each, f"<{each}>") for each in range(corpus.info.vocabulary))
    table = np.array([name.translate(_SPACES_IN_NAMES).encode() for name in spelled], object)
    sizes, found = np.fromiter(map(len, table), np.int64), []
    for documents, tokens in corpus.stretches():
        ids, starts = np.asarray(corpus.tokens[tokens]), corpus.offsets[documents] - tokens.start
        scored = np.ones(len(ids), bool) if corpus.marks is None else corpus.marks[tokens] == SCORED
        sides = (
            _of_bytes(b"".join(table[ids[x]].tolist()), np.add.reduceat(sizes[ids] * x, starts))
            for x in (scored, ~scored)
        )
        found.append(_in_context(*sides))
    return np.concatenate(found)
