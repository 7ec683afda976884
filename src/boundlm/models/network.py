"""A network as a predictor. It may add its logits to those of a table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Batch, Ints, Windows
from boundlm.devices import exact_float32
from boundlm.models.backbone import Adapted, Backbone, Changes
from boundlm.models.head import score_in_tiles, score_logits
from boundlm.models.predictor import Predictor, Text
from boundlm.models.specs import NetworkSpec

_TILED_FROM_VOCABULARY = 4096
_CPU_LOGITS, _GPU_LOGITS = 1 << 20, 1 << 27
_MULTIPLICATIONS_PER_SECOND = 6e10
_HELD_FEATURES = 1 << 24
_FAIR_CONTEXT = 1024


def opening_token(base: Backbone, vocabulary: int, end_of_text: int) -> int:
    """A base's own opening token, if the tokenizer has that id."""
    own = base.own_opening
    return own if own is not None and 0 <= own < vocabulary else end_of_text


def _in_blocks(
    logits: Callable[[slice], Tensor], targets: Tensor, vocabulary: int, ranked: bool
) -> tuple[Tensor, Tensor]:
    rows = max(16, (_CPU_LOGITS if targets.is_cpu else _GPU_LOGITS) // vocabulary)
    blocks = [slice(start, start + rows) for start in range(0, len(targets), rows)]
    scores = [score_logits(logits(block), targets[block], ranked) for block in blocks]
    return torch.cat([part[0] for part in scores]), torch.cat([part[1] for part in scores])


@dataclass(frozen=True, eq=False)
class Network(Predictor):
    spec: NetworkSpec
    backbone: Backbone
    changes: Changes
    vocabulary: int
    opening_token: int
    """What it reads before a document's first token."""
    table: Predictor | None = None
    """The table whose logits are added, if the spec asks for one."""

    @property
    def is_plain_base(self) -> bool:
        return self.spec.start == "base" and not self.changes and self.table is None

    @property
    def is_enforced(self) -> bool:
        """Whether a predictor's promises hold by construction, and not on its maker's word."""
        return self.backbone.is_enforced

    @property
    def longest_context(self) -> int:
        return self.backbone.longest_context

    @property
    def handicaps(self) -> list[str]:
        """The ways in which a base is read worse than by `base_spec`, each to follow "it"."""
        context, stride, found = self.spec.context, self.spec.stride, []
        if context < min(self.longest_context, _FAIR_CONTEXT):
            found.append(f"reads only {context:,} of the {self.longest_context:,} tokens it can")
        if stride > -(-context // 2):
            found.append(f"keeps only {context - stride:,} tokens from one window to the next")
        own = opening_token(self.backbone, self.vocabulary, self.opening_token)
        if own != self.opening_token:
            found.append(f"opens documents with token {self.opening_token}, not its own, {own}")
        return found

    @cached_property
    def adapted(self) -> Adapted:
        with exact_float32(self.backbone.device):
            return Adapted(self.backbone, self.changes)

    def features(self, batch: Batch) -> Iterator[tuple[Ints, Tensor]]:
        """Places in the batch and what the head reads there. Each place comes exactly once."""
        device, width = self.backbone.device, self.backbone.head.shape[1]
        if not self.backbone.plain_head:
            width = self.vocabulary
        group_tokens = min(4096 if device.type == "cpu" else 1 << 15, _HELD_FEATURES // width)
        places, features, held = [], [], 0
        windows = Windows.over(batch, self.spec.context, self.spec.stride)
        inputs = batch.inputs.copy()
        inputs[batch.starts] = self.opening_token
        for grid, scored in windows.of_equal_length(group_tokens):
            ids = torch.from_numpy(inputs[grid]).to(device)
            places.append(grid[scored])
            features.append(self.adapted.features(ids)[torch.from_numpy(scored).to(device)])
            held += features[-1].numel()
            if held >= _HELD_FEATURES:
                yield np.concatenate(places), torch.cat(features)
                places, features, held = [], [], 0
        if places:
            yield np.concatenate(places), torch.cat(features)

    def _head(self) -> tuple[Tensor, Tensor | None]:
        bias = self.adapted.head_bias
        matrix = self.adapted.weight(self.backbone.head)[: self.vocabulary]
        return matrix, None if bias is None else bias[: self.vocabulary]

    def _logits(self, text: Text, places: Ints, features: Tensor) -> Tensor:
        if self.backbone.plain_head:
            logits = torch.nn.functional.linear(features, *self._head())
        else:
            logits = features[:, : self.vocabulary]
        if self.table is not None:
            logits = logits + torch.from_numpy(self.table.logits(text, places)).to(logits)
        return logits

    def _score(self, text: Text, places: Ints, features: Tensor, ranked: bool) -> list[np.ndarray]:
        targets = torch.from_numpy(text.batch.tokens[places]).to(features.device)
        tiled = features.is_cpu and self.vocabulary >= _TILED_FROM_VOCABULARY
        if tiled and self.backbone.plain_head and self.table is None:
            scores = score_in_tiles(features, *self._head(), targets, ranked)
        else:
            scores = _in_blocks(
                lambda block: self._logits(text, places[block], features[block]),
                targets,
                self.vocabulary,
                ranked,
            )
        return [score.cpu().numpy() for score in scores]

    def score(self, text: Text, ranked: bool) -> tuple[Floats, Ints]:
        log_probs = np.full(len(text.batch.tokens), np.nan)
        ranks = np.zeros_like(text.batch.tokens)
        with exact_float32(self.backbone.device):
            for places, features in self.features(text.batch):
                log_probs[places], ranks[places] = self._score(text, places, features, ranked)
        return log_probs, ranks

    def logits(self, text: Text, places: Ints) -> np.ndarray:
        with exact_float32(self.backbone.device):
            found, features = zip(*self.features(text.batch), strict=True)
            rows = torch.from_numpy(np.argsort(np.concatenate(found))[places])
            return self._logits(text, places, torch.cat(features)[rows]).cpu().numpy()

    def nominal_seconds(self, ranked: bool) -> float:
        multiplications = self.backbone.size + 100 * self.vocabulary
        return multiplications / _MULTIPLICATIONS_PER_SECOND + 4e-6
