"""A network as a predictor. It may add its logits to those of a table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Batch, Ints, Windows, chunks, ranges
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.predictors.devices import cores, exact_float32, on_all_cores
from boundlm.predictors.network.backbone import Backbone, Changes, Site, changed_weight, dense
from boundlm.predictors.network.body import Body
from boundlm.predictors.network.head import Head
from boundlm.predictors.network.softmax import score_logits
from boundlm.predictors.network.specs import FAIR_CONTEXT, NetworkSpec, base_spec
from boundlm.predictors.predictor import Predictor, Text
from boundlm.support.errors import InputError

_MULTIPLICATIONS_PER_SECOND = 1.2e11
_FEATURES_PER_CORE = 1 << 23
_KEPT_FEATURES = 1 << 26

_Features = tuple[Ints, Tensor]
"""Ascending places in a batch, and what the head reads there."""


def opening_token(base: Backbone, vocabulary: int, end_of_text: int) -> int:
    """A base's own opening token, if the tokenizer has that id."""
    own = base.own_opening
    return own if own is not None and 0 <= own < vocabulary else end_of_text


def opening_of(spec: NetworkSpec, backbone: Backbone, vocabulary: int, end_of_text: int) -> int:
    if spec.opening is not None:
        return spec.opening
    return opening_token(backbone, vocabulary, end_of_text) if spec.start == "base" else end_of_text


def opened_like(spec: NetworkSpec, backbone: Backbone, tokenizer: Tokenizer) -> NetworkSpec:
    """So that a pretrained network opens documents as its tokenizer does. Saying so costs bits."""
    usual = opening_of(spec, backbone, tokenizer.size, tokenizer.end_of_text)
    return spec if usual == tokenizer.opening[-1] else spec.changed(opening=tokenizer.opening[-1])


def stacked(changes: Changes, backbone: Backbone, below: Sequence[Predictor]) -> Changes:
    """A copying network goes on from a like one just below it, whose bits are then not wasted."""
    under = below[-1] if below and backbone.stacks else None
    if not isinstance(under, Network) or under.backbone is not backbone:
        return changes
    both = changes.keys() & under.changes.keys()
    return under.changes | changes | {x: dense(under.changes[x]) + dense(changes[x]) for x in both}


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
    _table_lock: Lock = field(default_factory=Lock, init=False, repr=False)

    is_network = True

    @property
    def is_plain_base(self) -> bool:
        """Whether it is the file's base as published, with nothing added."""
        return self.spec.start == "base" and not self.changes and self.table is None

    @property
    def is_enforced(self) -> bool:
        return self.backbone.is_enforced

    @property
    def handicaps(self) -> list[str]:
        """The ways in which a base is read worse than by `base_spec`, each to follow "it"."""
        context, stride, found = self.spec.context, self.spec.stride, []
        longest = self.backbone.longest_context
        if context < min(longest, FAIR_CONTEXT):
            found.append(f"reads only {context:,} of the {longest:,} tokens it can")
        if context > (usual := base_spec(longest).context):
            found.append(f"reads {context:,} tokens at a time, perhaps to its harm, not {usual:,}")
        if stride > -(-context // 2):
            found.append(f"keeps only {context - stride:,} tokens from one window to the next")
        elif stride < context // 2:
            # GPT-2's last positions can be all but untrained.
            found.append(f"predicts from only the last {stride:,} positions of a later window")
        own = opening_token(self.backbone, self.vocabulary, self.opening_token)
        if own != self.opening_token and self.spec.opening is None:
            found.append(f"opens documents with token {self.opening_token}, not its own, {own}")
        return found

    def weight(self, site: Site) -> Tensor:
        with exact_float32(self.backbone.device):
            return changed_weight(self.backbone, self.changes, site)

    @property
    def _body(self) -> Body:
        copies = self.changes or any(site.transposed for site in self.backbone.sites)
        part, make = "body" if copies else "shared body", partial(Body, self.backbone, self.weight)
        return self.backbone.latest(part, self.changes or None, make)

    @property
    def _head(self) -> Head:
        backbone, make = self.backbone, partial(Head, self.backbone, self.weight, self.vocabulary)
        is_own = {backbone.head, backbone.head_bias, backbone.tied_to} & self.changes.keys()
        return backbone.latest(f"head of {self.vocabulary}", self.changes if is_own else None, make)

    @property
    def _width(self) -> int:
        return self.backbone.head.shape[0 if self.backbone.gives_logits else 1]

    def features(self, batch: Batch, places: Ints | None = None) -> Iterator[_Features]:
        """At ascending `places`, by default all. A window is read no further than they need."""
        places = np.arange(len(batch.tokens)) if places is None else places
        if not len(places):
            return
        body, device = self._body, self.backbone.device
        inputs = batch.inputs.copy()
        inputs[batch.starts] = self.opening_token
        windows = Windows.over(batch, self.spec.context, self.spec.stride)
        owners = np.searchsorted(windows.starts + windows.skips, places, side="right") - 1
        edges = np.flatnonzero(np.diff(owners, prepend=-1, append=-1))
        starts = windows.starts[owners[edges[:-1]]]
        lengths = places[edges[1:] - 1] + 1 - starts

        def read(part: slice) -> _Features:
            wanted = places[edges[part.start] : edges[part.stop]]
            stream = ranges(starts[part], lengths[part])
            shifts = np.cumsum(lengths[part]) - lengths[part] - starts[part]
            rows = wanted + np.repeat(shifts, np.diff(edges[part.start : part.stop + 1]))
            return wanted, body.read(inputs[stream], lengths[part])[rows]

        count, total = cores(device), int(lengths.sum())
        rounds = -(-total * self._width // (count * _FEATURES_PER_CORE))
        parts = list(chunks(lengths, -(-total // (count * rounds))))
        for first in range(0, len(parts), count):
            found = on_all_cores(device, read, parts[first : first + count])
            yield np.concatenate([x for x, _ in found]), torch.cat([x for _, x in found])

    def _shared_features(self, text: Text, places: Ints) -> Iterator[_Features]:
        """The first request is kept with the text if it fits, for a rung that asks again."""
        kept: list[_Features] = text.shared((self, "features"), list)
        if not kept and 0 < len(places) * self._width <= _KEPT_FEATURES:
            kept.append((places, torch.cat([x for _, x in self.features(text.batch, places)])))
        for known, features in kept[:1]:
            rows = np.searchsorted(known, places).clip(max=len(known) - 1)
            if len(places) and (known[rows] == places).all():
                return iter([(places, features if len(rows) == len(known) else features[rows])])
        return self.features(text.batch, places)

    def _each_block(
        self, text: Text, places: Ints, use: Callable[[Ints, Ints, Tensor], None]
    ) -> None:
        """Call `use` with some of the ascending places, their rows, and a block of logits."""
        head, starts = self._head, text.batch.starts

        def work(task: tuple[Ints, Ints, Tensor]) -> None:
            some, rows, features = task
            with self._table_lock:
                offsets = None if self.table is None else self.table.logits(text, some)
            use(some, rows, head.logits(features, rows, offsets))

        for found, features in self._shared_features(text, places):
            positions = found - starts[np.searchsorted(starts, found, side="right") - 1]
            tasks = [(found[run], rows, features[run]) for run, rows in head.blocks(positions)]
            on_all_cores(self.backbone.device, work, tasks)

    def _ask(self, text: Text, places: Ints, tokens: Ints, bars: Floats) -> tuple[Floats, Ints]:
        """`score_logits` at places that ascend and may repeat."""
        log_probs, counts = np.empty(len(places)), np.empty(len(places), np.int64)
        tokens = np.ascontiguousarray(tokens, np.int64)

        def answer(some: Ints, rows: Ints, logits: Tensor) -> None:
            run = slice(*np.searchsorted(places, [some[0], some[-1] + 1]))
            own = rows[np.searchsorted(some, places[run])]
            log_probs[run], counts[run] = score_logits(logits, own, tokens[run], bars[run])

        self._each_block(text, places[np.diff(places, prepend=-1) > 0], answer)
        if not np.isfinite(log_probs).all():
            raise InputError("The network gives a loss that is not finite, so it cannot be scored.")
        return log_probs, counts

    def _score(self, text: Text) -> tuple[Floats, Ints]:
        tokens, scored = text.batch.tokens, text.batch.scored
        places = np.arange(len(tokens)) if scored is None else np.flatnonzero(scored)
        log_probs, ranks = np.zeros(len(tokens)), np.zeros_like(tokens)
        own = np.full(len(places), np.nan)
        log_probs[places], ranks[places] = self._ask(text, places, tokens[places], own)
        return log_probs, ranks

    def score(self, text: Text, ranked: bool) -> tuple[Floats, Ints]:
        log_probs, ranks = text.shared((self, "scores"), lambda: self._score(text))
        return log_probs.copy(), ranks.copy()

    def log_probs_of(self, text: Text, places: Ints, tokens: Ints) -> Floats:
        return self._ask(text, places, tokens, np.full(len(places), np.inf))[0]

    def count_ahead(self, text: Text, places: Ints, log_probs: Floats, tokens: Ints) -> Ints:
        return self._ask(text, places, tokens, np.ascontiguousarray(log_probs, np.float64))[1]

    def logits(self, text: Text, places: Ints) -> np.ndarray:
        distinct, order = np.unique(places, return_inverse=True)
        found = np.empty((len(distinct), self.vocabulary), np.float32)

        def keep(some: Ints, rows: Ints, logits: Tensor) -> None:
            found[np.searchsorted(distinct, some)] = logits[rows].cpu().numpy()

        self._each_block(text, distinct, keep)
        return found[order]

    def nominal_seconds(self, ranked: bool) -> float:
        multiplications = self.backbone.size + 100 * self.vocabulary
        return multiplications / _MULTIPLICATIONS_PER_SECOND + 4e-6
