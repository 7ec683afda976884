"""From a document's given and scored pieces to the ids that the model's own library gives it."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from boundlm.corpus.store import GIVEN, RESTART, SCORED
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.ingest.intake import Piece
from boundlm.ingest.tokenizing.special_tokens import AFRESH

Marked = tuple[list[int], list[int]]
"""A document's ids, and a mark for each."""

_ANCHORS = ("\n", "0", "\u263a")
"""Texts of which one is likely not to merge with whatever follows it."""


class _Text(NamedTuple):
    """All that stands between two special tokens."""

    given: str
    scored: str
    follows_token: bool


def marked(documents: list[list[Piece]], tokenizer: Tokenizer) -> list[Marked]:
    parts = [list(_parts(pieces)) for pieces in documents]
    texts = {part for each in parts for part in each if isinstance(part, _Text)}
    known: dict[tuple[str, bool], list[int]] = {}
    for follows in (False, True):
        some = [text for text in texts if text.follows_token == follows]
        distinct = list({x for text in some for x in (text.given, text.given + text.scored)})
        for text, ids in zip(distinct, _each_text(distinct, tokenizer, follows), strict=True):
            known[text, follows] = ids
    return [_opened(*_ids(each, known, tokenizer), tokenizer) for each in parts]


def _each_text(texts: list[str], tokenizer: Tokenizer, after_special: bool) -> list[list[int]]:
    encoded = tokenizer.encode_documents(texts, after_special)
    flat, ends = encoded.tolist(), np.flatnonzero(encoded == tokenizer.end_of_text).tolist()
    return [flat[start + 1 : end] for start, end in zip([-1, *ends], ends, strict=False)]


def _parts(pieces: list[Piece]) -> Iterator[_Text | Piece]:
    follows_token = False
    for is_text, group in groupby(pieces, lambda piece: isinstance(piece[0], str)):
        run = list(group)
        if is_text:
            given, scored = ("".join(str(x) for x, y in run if y == z) for z in (False, True))
            yield _Text(given, scored, follows_token)
        else:
            yield from run
            follows_token = run[-1] != AFRESH


def _ids(
    parts: Iterable[_Text | Piece], known: dict[tuple[str, bool], list[int]], tokenizer: Tokenizer
) -> Marked:
    """A prompt's ids come from the prompt alone: they must not show how the answer starts."""
    ids, marks = list[int](), list[int]()
    restarts, context, is_astray = list[int](), list[int](), False
    for part in parts:
        if part == AFRESH:
            restarts, context, is_astray = [*restarts, len(ids)], [], False
            continue
        if isinstance(part, _Text):
            given = known[part.given, part.follows_token]
            whole = known[part.given + part.scored, part.follows_token]
            is_merged = whole[: len(given)] != given
            scored = _continuation(part.scored, tokenizer) if is_merged else whole[len(given) :]
        else:
            whole, is_merged = [int(part[0])], False
            given, scored = ([], whole) if part[1] else (whole, [])
        if is_astray and given:
            # A later prompt holds this answer in the ids of the whole text, not in those scored.
            restarts.append(len(ids))
            given, is_astray = context + given, False
        ids += given + scored
        marks += [GIVEN] * len(given) + [SCORED] * len(scored)
        context += whole
        is_astray |= is_merged and bool(restarts)
    for place in restarts:
        marks[place] = RESTART if marks[place] == GIVEN else marks[place]
    return ids, marks


def _continuation(text: str, tokenizer: Tokenizer) -> list[int]:
    """Its ids in the middle of a text, where no space is put before it."""
    for anchor in _ANCHORS:
        before, whole = _each_text([anchor, anchor + text], tokenizer, False)
        if before and whole[: len(before)] == before:
            return whole[len(before) :]
    return tokenizer.encode(text).tolist()


def _opened(ids: list[int], marks: list[int], tokenizer: Tokenizer) -> Marked:
    """A store leaves the tokenizer's opening unwritten, and marks a start that has none."""
    count = len(tokenizer.opening)
    if marks[0] != SCORED and tuple(ids[:count]) == tokenizer.opening:
        return ids[count:], marks[count:]
    if marks[0] == GIVEN and not tokenizer.conventions.opening:
        marks[0] = RESTART
    return ids, marks
