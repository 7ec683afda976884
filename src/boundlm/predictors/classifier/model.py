"""A linear head on the mean of a network's features."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Batch, Ints, chunks
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.predictors.devices import exact_float32
from boundlm.predictors.network.model import Network
from boundlm.support.errors import InputError

SignedWords = dict[str, list[tuple[str, float]]]
"""Each label's words, with their signed sizes."""


class Labeller(ABC):
    """What scoring needs of a classifier. A document's logits depend on that document alone."""

    is_enforced = True
    """Whether boundlm knows that the model's code keeps nothing between documents."""
    spelling: SignedWords
    """Empty unless it is spelled in words."""

    @abstractmethod
    def logits(self, batch: Batch) -> Floats:
        """[documents, classes]"""

    def classes(self, batch: Batch) -> Ints:
        """Ties go to the first."""
        return self.logits(batch).argmax(axis=1)

    @abstractmethod
    def nominal_seconds(self) -> float:
        """About how long a token takes on two CPU cores."""


def pooling_weights(batch: Batch) -> Floats:
    """Each place's share of its document. The first has read no text yet, and gets none."""
    weights = np.repeat(1 / np.maximum(batch.lengths - 1, 1), batch.lengths)
    weights[batch.starts] = 0
    return weights


def pooled_features(network: Network, batch: Batch) -> Tensor:
    """[documents, width], in float64 on the CPU."""
    owners = torch.from_numpy(batch.owners)
    weights = torch.from_numpy(pooling_weights(batch))
    pooled = torch.zeros(len(batch.lengths), network.backbone.head.shape[1], dtype=torch.float64)
    with exact_float32(network.backbone.device):
        for places, features in network.features(batch):
            pooled.index_add_(0, owners[places], features.cpu() * weights[places, None])
    return pooled


class NetworkClassifier(Labeller):
    def __init__(self, network: Network, matrix: Tensor, bias: Tensor) -> None:
        """`matrix` is [classes, width]."""
        self.network, self.matrix, self.bias = network, matrix, bias
        self.is_enforced, self.spelling = network.backbone.is_enforced, {}

    def logits(self, batch: Batch) -> Floats:
        pooled, matrix = pooled_features(self.network, batch).numpy(), self.matrix.double().numpy()
        logits = np.tile(self.bias.double().numpy(), (len(pooled), 1))
        # One feature at a time: a matrix product would round by the size of the batch.
        for features, weights in zip(pooled.T, matrix.T, strict=True):
            logits += np.outer(features, weights)
        if not np.isfinite(logits).all():
            raise InputError("The classifier gives a score that is not finite.")
        return logits

    def nominal_seconds(self) -> float:
        return self.network.nominal_seconds(ranked=False)


class Classifier:
    """What `boundlm.load` gives for a model trained with labels."""

    def __init__(self, rung: Labeller, labels: tuple[str, ...], tokenizer: Tokenizer) -> None:
        self._rung, self._tokenizer = rung, tokenizer
        self.labels = labels
        self.spelling = rung.spelling

    def predict(self, texts: Iterable[str | Sequence[str]]) -> list[str]:
        """The label of each text. Give a pair of texts as a tuple."""
        joined = (
            text if isinstance(text, str) else "\n".join(text)
            for text in ([texts] if isinstance(texts, str) else texts)
        )
        documents = [self._tokenizer.encode(text) for text in joined]
        parts = chunks(np.array([len(ids) + 1 for ids in documents]), 1 << 16) if documents else []
        batches = (Batch.of(documents[part], self._tokenizer.end_of_text) for part in parts)
        return [self.labels[index] for batch in batches for index in self._rung.classes(batch)]
