"""The two kinds of rung: a phrase table, and a network that may build on one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Batch, Ints, Windows
from boundlm.devices import exact_float32
from boundlm.models.backbone import Adapted, Backbone, Changes
from boundlm.models.head import score_in_tiles, score_logits
from boundlm.models.phrases import PhraseTable
from boundlm.models.repeats import Repeats
from boundlm.models.specs import NetworkSpec

_TILED_FROM_VOCABULARY = 4096
_CPU_LOGITS, _GPU_LOGITS = 1 << 20, 1 << 27
_RANKED_AT_ONCE = 2048
_HELD_FEATURES = 1 << 24


@dataclass(eq=False)
class Text:
    """A batch, with what several rungs would each work out from it."""

    batch: Batch
    _states: dict[PhraseTable, Ints] = field(default_factory=dict)

    @cached_property
    def repeats(self) -> Repeats:
        return Repeats.find(self.batch)

    def states(self, table: PhraseTable) -> Ints:
        if table not in self._states:
            self._states[table] = table.trie.states(self.batch)
        return self._states[table]

    def table_logits(self, table: PhraseTable, places: Ints) -> Tensor:
        """[places, V]"""
        states = self.states(table)[places]
        rows = table.rows(states)
        if table.repeat_coefficients is not None:
            repeats = self.repeats.at(places)
            rows[np.arange(len(rows)), repeats.guesses] += table.bonuses(states, repeats)[0]
        return torch.from_numpy(rows)


def _in_blocks(
    logits: Callable[[slice], Tensor], targets: Tensor, vocabulary: int, ranked: bool
) -> tuple[Tensor, Tensor]:
    rows = max(16, (_CPU_LOGITS if targets.is_cpu else _GPU_LOGITS) // vocabulary)
    blocks = [slice(start, start + rows) for start in range(0, len(targets), rows)]
    scores = [score_logits(logits(block), targets[block], ranked) for block in blocks]
    return torch.cat([part[0] for part in scores]), torch.cat([part[1] for part in scores])


@dataclass(frozen=True)
class TableRung:
    table: PhraseTable

    def score(self, text: Text, ranked: bool) -> tuple[Floats, Ints]:
        """Each token's natural log-probability and, if `ranked`, its rank from 0."""
        table, tokens = self.table, text.batch.tokens
        states = text.states(table)
        if table.repeat_coefficients is None:
            log_probs = table.plain_log_probs(states, tokens)
        else:
            log_probs = table.log_probs(states, text.repeats, tokens)
        ranks = np.zeros_like(tokens)
        for start in range(0, len(tokens) if ranked else 0, _RANKED_AT_ONCE):
            part = slice(start, start + _RANKED_AT_ONCE)
            ranks[part] = table.ranks(states[part], text.repeats.at(part), tokens[part])
        return log_probs, ranks

    def last_logits(self, text: Text) -> Tensor:
        """The logits of the last token of a batch of one document."""
        return text.table_logits(self.table, text.batch.lengths - 1)[0]


@dataclass(frozen=True, eq=False)
class NetworkRung:
    spec: NetworkSpec
    backbone: Backbone
    changes: Changes
    vocabulary: int
    table: PhraseTable | None = None
    """The table whose logits are added, if the spec asks for one."""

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
        for grid, scored in windows.of_equal_length(group_tokens):
            ids = torch.from_numpy(batch.inputs[grid]).to(device)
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
            logits = logits + text.table_logits(self.table, places).to(logits.device)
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

    def last_logits(self, text: Text) -> Tensor:
        start = Windows.over(text.batch, self.spec.context, self.spec.stride).starts[-1]
        ids = torch.from_numpy(text.batch.inputs[None, start:]).to(self.backbone.device)
        with exact_float32(self.backbone.device):
            features = self.adapted.features(ids)[:, -1]
            return self._logits(text, text.batch.lengths - 1, features)[0].cpu()


Rung = TableRung | NetworkRung
