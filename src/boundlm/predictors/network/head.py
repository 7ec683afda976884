"""From features to logits, in blocks of one shape."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from boundlm.corpus.batches import Ints
from boundlm.predictors.network.backbone import Backbone, Site
from boundlm.predictors.network.product import Product, noise
from boundlm.predictors.network.softmax import score_logits

_CPU_LOGITS, _GPU_LOGITS = 1 << 23, 1 << 26


class Head:
    def __init__(
        self, backbone: Backbone, weight: Callable[[Site], Tensor], vocabulary: int
    ) -> None:
        bias = weight(site) if (site := backbone.head_bias) else None
        self._backbone, self._vocabulary = backbone, vocabulary
        budget = _CPU_LOGITS if backbone.device.type == "cpu" else _GPU_LOGITS
        self.rows = min(1024, max(32, budget >> (vocabulary - 1).bit_length()))
        self._product, self.is_packed = None, True
        if not backbone.gives_logits:
            matrix = weight(backbone.head)[:vocabulary]
            self.is_packed = backbone.passes(
                f"head of {vocabulary}", lambda: self._slots_agree(bias is not None)
            )
            self._product = Product(matrix, None if bias is None else bias[:vocabulary], self.rows)

    def _slots_agree(self, has_bias: bool) -> bool:
        """Whether this machine's kernels treat all rows of a block alike, tested on noise."""
        size, width, device = self._vocabulary, self._backbone.head.shape[1], self._backbone.device
        bias = noise([size], 1, device) if has_bias else None
        product = Product(noise([size, width], width**-0.5, device), bias, self.rows)
        logits = self._backbone.rescaled(product(noise([width], 1, device).repeat(self.rows, 1)))
        if not (logits == logits[0]).all():
            return False
        rows = np.arange(self.rows)
        log_probs, _ = score_logits(logits, rows, 0 * rows, np.full(self.rows, np.inf))
        return bool((log_probs == log_probs[0]).all())

    def blocks(self, positions: Ints) -> Iterator[tuple[slice, Ints]]:
        """Runs of tokens, and the row of each. Unless packed, that follows from its position."""
        rows = (np.arange(len(positions)) if self.is_packed else positions) % self.rows
        for start, end in pairwise([0, *np.flatnonzero(np.diff(rows) <= 0) + 1, len(rows)]):
            yield slice(start, end), rows[start:end]

    def logits(self, features: Tensor, rows: Ints, offsets: np.ndarray | None) -> Tensor:
        """A whole block, in which the given rows hold the features' logits plus `offsets`."""
        index = torch.from_numpy(rows).to(features.device)
        block = features.new_zeros(self.rows, features.shape[1]).index_copy_(0, index, features)
        if self._product is None:
            logits = block[:, : self._vocabulary]
        else:
            logits = self._backbone.rescaled(self._product(block))
        if offsets is not None:
            filled = slice(len(rows)) if self.is_packed else index
            logits[filled] += torch.from_numpy(offsets).to(logits)
        return logits
