"""Training a classifier: a head on pooled features, and any changes to the network under it."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from boundlm.bounds.betting import Evidence, softened_sum
from boundlm.bounds.hoeffding import hoeffding_bound
from boundlm.codec.tensors import Quantised, step_code, step_of
from boundlm.corpus.batches import Batch, Ints
from boundlm.predictors.classifier.model import pooled_features, pooling_weights
from boundlm.predictors.network.model import Network
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import NetworkSpec
from boundlm.training.job import TrainingJob
from boundlm.training.network.adapted import Adapted
from boundlm.training.network.design import multiplications
from boundlm.training.network.tasks import Task
from boundlm.training.objective import Objective, price_against_loss
from boundlm.training.sampling import Pieces

_LOGIT_PER_STEP = 0.3
_BIAS_STEP = 1 / 8
_MOST_REMEMBERED = 100_000


class LabelTask(Task):
    """The head trains on centred features, whose large mean would otherwise slow it down.

    The centre is fixed, so a document's gradient does not depend on which others share its
    micro-batch or its process. `finish` folds the centre into the bias.
    """

    def __init__(self, empty: Objective, spec: NetworkSpec) -> None:
        super().__init__(empty, spec)
        self.classes = len(self.data.corpus.info.labels)
        self.sizes += [self.classes * self.backbone.head.shape[1], self.classes]

    def _sample_features(self, tensors: Sequence[Quantised]) -> tuple[Tensor, Tensor]:
        assert self.sample.labels is not None
        features = pooled_features(self.rung(tensors), self.sample).float()
        return features, torch.from_numpy(self.sample.labels)

    @cached_property
    def _centre(self) -> Tensor:
        return self._sample_features(self.unchanged())[0].mean(0).to(self.device)

    def first_steps(self, relative_step: float) -> list[float]:
        features, _ = self._sample_features(self.unchanged())
        spread = float(features.std(0, correction=0).median()) or 1.0
        return [*super().first_steps(relative_step), _LOGIT_PER_STEP / spread, _BIAS_STEP]

    def _score(self, network: Network, batch: Batch) -> Tensor:
        return pooled_features(network, batch)

    def _head_loss(self, features: Tensor, head: Sequence[Tensor], labels: Tensor) -> Tensor:
        logits = (features - self._centre) @ head[0].view(self.classes, -1).T + head[1]
        return cross_entropy(logits, labels, reduction="sum")

    def _loss(self, adapted: Adapted, extras: Sequence[Tensor], pieces: Pieces) -> Tensor:
        assert pieces.labels is not None
        weights = self.tensor(pooling_weights(pieces).astype("f4"))
        features = self.features(adapted, pieces) * weights[:, None]
        pooled = features.new_zeros(len(pieces.lengths), features.shape[1])
        pooled = pooled.index_add(0, self.tensor(pieces.owners), features)
        return self._head_loss(pooled, extras, self.tensor(pieces.labels))

    def _finished(self, tensors: list[Quantised]) -> tuple[list[Quantised], np.ndarray]:
        """The message's tensors, and whether they label each sampled document correctly."""
        features, labels = self._sample_features(tensors)
        matrix = tensors[-2].values().view(self.classes, -1)
        bias = (tensors[-1].values() - matrix @ self._centre.cpu()).numpy()
        bias -= np.median(bias)
        code = step_code(max(_BIAS_STEP, float(np.abs(bias).max()) / 10_000))
        folded = Quantised(np.rint(bias / step_of(code)).astype(np.int16), code)
        hits = (features @ matrix.T + folded.values()).argmax(1) == labels
        return [*tensors[:-1], folded], hits.double().numpy()

    def finish(self, tensors: list[Quantised]) -> list[Quantised]:
        return self._finished(tensors)[0]

    def probe(self, tensors: list[Quantised]) -> tuple[float, float]:
        tensors, hits = self._finished(tensors)
        bits, units = encode_network(self.spec, tensors).size_bits, self.data.units
        question = self.below.question
        if question.inequality == "hoeffding":
            bound = hoeffding_bound(1 - hits.mean(), 1, bits, units)
            return bound, hoeffding_bound(1 - hits.mean(), 1, bits + 1, units) - bound
        evidence = Evidence.of_all(softened_sum(hits) / len(hits), units, question.delta)
        return 1 - evidence.lower_bound(bits), price_against_loss(hits, bits, units)


class HeadTask(LabelTask):
    """With a frozen network, each document's features are worked out once."""

    def __init__(self, empty: Objective, spec: NetworkSpec, job: TrainingJob) -> None:
        super().__init__(empty, spec)
        data, network = self.data, self.rung([])
        # Scoring runs several times faster than the nominal speed of training.
        tokens = 1.2 * multiplications(job.recipe.minutes, self.device) / self.body_size
        count = min(len(data.documents), _MOST_REMEMBERED, max(256, tokens / data.lengths.mean()))
        documents = data.random(0, 2).choice(data.documents, int(count), replace=False)
        pooled = job.checkpoint.work.per_document(
            "Reading documents",
            data.corpus,
            documents,
            lambda batch: {"features": pooled_features(network, batch).float().numpy()},
            network.nominal_seconds(ranked=False),
        )
        assert data.corpus.labels is not None
        self._features = self.tensor(pooled["features"])
        self._labels = self.tensor(data.corpus.labels[documents].astype(np.int64))

    def _sample_features(self, tensors: Sequence[Quantised]) -> tuple[Tensor, Tensor]:
        return self._features.cpu(), self._labels.cpu()

    def backward(self, values: Sequence[Tensor], step: int, chosen: Ints, scale: float) -> Tensor:
        random = self.data.random(3, step, *chosen[:1])
        rows = self.tensor(random.integers(len(self._labels), size=len(chosen)))
        nats = self._head_loss(self._features[rows], values, self._labels[rows])
        loss = nats * scale / math.log(2)
        loss.backward()
        return loss.detach()
