"""The names of a tokenizer's special tokens, where they stand in text."""

import re
from typing import Any

from boundlm.corpus.tokenizer import Tokenizer
from boundlm.ingest.intake import BadRow, Piece

AFRESH: Piece = (-1, False)
"""The pieces that follow are all that the model reads: a whole prompt, with its own opening."""

_BREAK = "\U0010fffd"
"""A private-use character, put within a name so that it is not taken for the token."""


class SpecialTokens:
    def __init__(self, tokenizer: Tokenizer) -> None:
        # A name of one character has no inside to break, so it always stays text.
        self._tokens = {k: v for k, v in tokenizer.special_tokens.items() if len(k) > 1}
        names = "|".join(map(re.escape, sorted(self._tokens, key=len, reverse=True)))
        self.pattern = re.compile(f"({names or '(?!)'})")
        self._first_characters = re.compile(f"(?={self.pattern.pattern})(.)", re.DOTALL)

    def split(self, text: str, *, absorbs: bool = False) -> list[str | int]:
        """Text, and the ids of the tokens named in it. Some are set to absorb the spaces beside."""
        parts: list[Any] = self.pattern.split(text)
        for index in range(1, len(parts), 2):
            token = self._tokens[parts[index]]
            parts[index] = token["id"]
            if absorbs and token.get("lstrip"):
                parts[index - 1] = parts[index - 1].rstrip()
            if absorbs and token.get("rstrip"):
                parts[index + 1] = parts[index + 1].lstrip()
        return [part for part in parts if part != ""]

    def hidden(self, value: Any) -> Any:
        """A copy of JSON data in which `split_rendered` will find no token."""
        if isinstance(value, dict):
            return {self.hidden(key): self.hidden(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hidden(item) for item in value]
        if not isinstance(value, str):
            return value
        if _BREAK in value:
            raise BadRow(f"{_BREAK!a} cannot stand in a turn. Remove it.")
        if not self.pattern.search(value):
            return value
        return self._first_characters.sub(rf"\2{_BREAK}", value)

    def split_rendered(self, text: str, *, is_scored: bool) -> list[Piece]:
        """What a template wrote. Scored text keeps all its spaces."""
        parts = self.split(text, absorbs=not is_scored)
        return [(x.replace(_BREAK, "") if isinstance(x, str) else x, is_scored) for x in parts]

    def read_in(self, pieces: list[Piece], opening: tuple[int, ...]) -> list[Piece]:
        """For `--special-tokens`. `pieces` ends in end-of-text.

        The character after an inner end-of-text tells that the document goes on, so it is given.
        So is a token that opens the text: `opening`, or any where the tokenizer adds none.
        """
        end = pieces[-1]
        found = [
            (part, is_scored)
            for piece, is_scored in pieces
            for part in (self.split(piece) if isinstance(piece, str) else [piece])
        ]
        first = found[0][0]
        if len(found) > 1 and (first in opening[:1] if opening else isinstance(first, int)):
            found[0] = (first, False)
        tail = len(found)
        while tail and (found[tail - 1] == end or _is_scored_space(found[tail - 1])):
            tail -= 1
        result: list[Piece] = []
        for piece, is_scored in found[: found.index(end, tail) + 1]:
            if not (is_scored and result and result[-1] == end):
                result.append((piece, is_scored))
            elif isinstance(piece, int):
                result.append((piece, False))
            else:
                result += [(piece[:1], False), (piece[1:], True)]
        return result if result[-1] == end else [*result, end]


def _is_scored_space(piece: Piece) -> bool:
    return piece[1] and isinstance(piece[0], str) and piece[0].isspace()
