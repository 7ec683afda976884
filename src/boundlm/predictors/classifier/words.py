"""The classifier that a spelling describes, and the dictionary that its words come from."""

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Batch, Ints
from boundlm.predictors.classifier.encoder import SentenceEncoder, unit
from boundlm.predictors.classifier.spelling import SignedWords, Spelling
from boundlm.predictors.predictor import Labeller

_CENTRING_WORDS = 1024
_CONSTANT_SECONDS = 1e-7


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
