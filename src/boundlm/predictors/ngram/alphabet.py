"""Tokens sorted into shapes by their spelling. The tokenizer is given, so shapes cost no bits."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boundlm.corpus.batches import Ints

_WORD_MARK = re.compile("(?:[ Ġ▁]|##)(?=.)", re.DOTALL)
_PATTERNS = (
    *("[a-z]{1,3}", "[a-z]+"),
    *("[A-Z]+", "[A-Z][A-Za-z]{1,2}", "[A-Z][A-Za-z]+"),
    *("[0-9]{1,2}", "[0-9]+"),
    *("[!-~]+", "[\0- ĉĊčĠ▁]+", ".*"),
)
_SHAPE = re.compile("|".join(f"({pattern})" for pattern in _PATTERNS), re.DOTALL)
_LONG_WORD, _ENDINGS = (True, 2), 5


class Alphabet(NamedTuple):
    """Symbols 0 to V - 1 are the tokens, by shape and then by id. Symbol V + s is shape s."""

    symbol_of: Ints
    token_of: Ints
    shape_of: Ints
    """Per symbol. The shapes' own symbols form one last group."""
    starts: Ints
    """Where each group begins, and where the last one ends."""
    end: int
    """The symbol of end-of-text."""

    @property
    def shapes(self) -> int:
        return len(self.starts) - 2


def _shape(name: str) -> tuple[bool, int]:
    mark = _WORD_MARK.match(name)
    found = _SHAPE.fullmatch(name, mark.end() if mark else 0)
    return bool(mark), (found and found.lastindex) or 0


def alphabet_of(names: Sequence[str], end_of_text: int) -> Alphabet:
    """From each token's name in the tokenizer's vocabulary."""
    shapes = [_shape(name) for name in names]
    shapes[end_of_text] = _shape("\n")
    lasts = [
        name[-1] * (x == _LONG_WORD) if name else "" for name, x in zip(names, shapes, strict=True)
    ]
    # In many languages a word's last letter tells much of its grammar.
    counts = Counter(filter(None, lasts))
    endings = sorted(counts, key=lambda letter: (-counts[letter], letter))[:_ENDINGS]
    keys = [(*shape, last * (last in endings)) for shape, last in zip(shapes, lasts, strict=True)]
    numbers = {key: number for number, key in enumerate(sorted(set(keys)))}
    groups = np.array([*(numbers[key] for key in keys), *[len(numbers)] * len(numbers)])
    token_of = np.argsort(groups[: len(names)], kind="stable")
    symbol_of, starts = np.argsort(token_of), np.append(0, np.cumsum(np.bincount(groups)))
    return Alphabet(symbol_of, token_of, np.sort(groups), starts, int(symbol_of[end_of_text]))
