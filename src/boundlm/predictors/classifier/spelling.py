"""A linear classifier written as a few signed words of an encoder's vocabulary."""

from dataclasses import dataclass
from typing import NamedTuple

from boundlm.corpus.tokenizer import Tokenizer

SignedWords = dict[str, list[tuple[str, float]]]
"""Each label's words, with their sizes."""

MAX_WORDS = 1024
SIZE_LEVELS = 5
MAX_BIAS_HALVINGS = 15
_SPACE_MARKS = "\u0120\u2581"
"""How byte-level and SentencePiece vocabularies write the space before a word."""


class Word(NamedTuple):
    label: int
    token: int
    negative: bool
    halvings: int

    @property
    def size(self) -> float:
        return (-1 if self.negative else 1) * 0.5**self.halvings


@dataclass(frozen=True)
class Spelling:
    first_token_pools: bool
    """Whether a window's feature is its opening token's, or else the mean over its tokens."""
    dictionary_halvings: int
    """Words are among the first `vocabulary >> dictionary_halvings` tokens."""
    words: tuple[Word, ...]
    """Sorted. A label uses a token at most once."""
    biases: tuple[int, ...]
    """One per label, in steps."""
    bias_halvings: int

    @property
    def bias_step(self) -> float:
        return 0.5**self.bias_halvings

    def by_label(self, labels: tuple[str, ...], tokenizer: Tokenizer | None) -> SignedWords:
        """Largest first. Without a tokenizer, or a name of its own, a token is shown by its id."""
        names = tokenizer.token_names() if tokenizer else {}
        spelled: SignedWords = {label: [] for label in labels}
        for word in sorted(self.words, key=lambda word: (word.halvings, word.negative)):
            # Names are covered by the tokenizer's hash, as its decoder is not.
            text = names.get(word.token, "").lstrip(_SPACE_MARKS)
            spelled[labels[word.label]].append((text or f"#{word.token}", word.size))
        return spelled
