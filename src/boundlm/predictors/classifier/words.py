"""A linear classifier that is spelled in a few signed words of an encoder's vocabulary."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Batch, Ints
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.predictors.classifier.encoder import SentenceEncoder, unit
from boundlm.predictors.classifier.model import Labeller, SignedWords

MAX_WORDS = 1024
SIZE_LEVELS = 5
MAX_BIAS_HALVINGS = 15
_CENTRING_WORDS = 1024
_CONSTANT_SECONDS = 1e-7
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


def documents_of(batch: Batch) -> list[Ints]:
    return [ids[:-1] for ids in np.split(batch.tokens, batch.starts[1:])]


class Dictionary:
    """Each token's feature as a text of its own, less what all words share.

    It is free because it depends on the base alone: the mean and covariance are those of evenly
    spaced tokens of the vocabulary, never of the corpus.
    """

    def __init__(self, encoder: SentenceEncoder) -> None:
        self._encoder, count = encoder, min(_CENTRING_WORDS, encoder.vocabulary)
        spaced = encoder.features(list(np.arange(count)[:, None] * encoder.vocabulary // count))
        self._mean = spaced.mean(0)
        variances, axes = np.linalg.eigh(np.cov(spaced.T))
        # A few directions hold most of an encoder's variance, and would make all words alike.
        self._whitening = axes / np.sqrt(variances + variances.mean() + 1e-18) @ axes.T

    def vectors(self, tokens: Ints) -> Floats:
        """[tokens, width], of length 1 and at right angles to the mean."""
        whitened = (self._encoder.features(list(tokens[:, None])) - self._mean) @ self._whitening
        common = unit(self._mean)
        return unit(whitened - np.outer(whitened @ common, common))


class WordClassifier(Labeller):
    def __init__(self, encoder: SentenceEncoder, spelling: Spelling, shown: SignedWords) -> None:
        self._encoder, self.spelling, self._matrix = encoder, shown, None
        self._biases = np.array(spelling.biases) * spelling.bias_step
        if words := spelling.words:
            vectors = Dictionary(encoder).vectors(np.array([word.token for word in words]))
            self._matrix = np.zeros((len(self._biases), vectors.shape[1]))
            for word, vector in zip(words, vectors, strict=True):
                self._matrix[word.label] += word.size * vector

    def logits(self, batch: Batch) -> Floats:
        """Each document is read alone: weights could turn a batch's rounding into any class."""
        if self._matrix is None:
            return np.tile(self._biases, (len(batch.lengths), 1))
        features = self._encoder.features(documents_of(batch), alone=True)
        return np.array([(self._matrix * x).sum(1) + self._biases for x in features])

    def nominal_seconds(self) -> float:
        return _CONSTANT_SECONDS if self._matrix is None else self._encoder.nominal_seconds(True)
