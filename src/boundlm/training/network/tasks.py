"""What a network is trained to do: the loss of a batch, and the bound on a sample."""

import math
import time
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from boundlm.codec.tensors import Quantised
from boundlm.corpus.batches import Batch, Ints, chunks
from boundlm.predictors.devices import has_onednn
from boundlm.predictors.network.backbone import Changes, LowRank, Site, dense
from boundlm.predictors.network.blocks import to_device
from boundlm.predictors.network.layout import Layout
from boundlm.predictors.network.model import Network, opening_of, stacked
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import NetworkSpec
from boundlm.predictors.predictor import Text
from boundlm.training.network.adapted import Adapted, FastLinear
from boundlm.training.network.cross_entropy import Shortlist, head_loss
from boundlm.training.network.table_logits import TableLogits
from boundlm.training.objective import Objective
from boundlm.training.sampling import Pieces

_CPU_ACTIVATIONS, _GPU_ACTIVATIONS = 1 << 23, 1 << 27
_ONEDNN_FROM_WIDTH, _MIXED_FROM_WIDTH = 128, 256
_MIXED_FROM_VOCABULARY = 4096
_HIGH_FIRST_PRICE = 12.0
"""For a network that learns everything itself, or has more numbers than the corpus has units. At a
low price, early steps fill its message with noise that a short run never clears. On a table a low
start did better."""
_COPYING_FIRST_PRICE = 5.0
_COPYING_STEPS = {"tokens": 4, "head": 4, "readout": 2, "copier": 1.5}
"""A row of one token gets little noise, so it can take coarser steps than a layer's matrices."""


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    # The public `get_capabilities` is too new for the oldest torch that we accept to be sure of it.
    return torch.cpu._is_avx512_bf16_supported()


class Task(ABC):
    def __init__(self, below: Objective, spec: NetworkSpec) -> None:
        """`below` is the model that the network tops, on the sample that probes score."""
        self.below, self.spec, self.data, self.sample = below, spec, below.data, below.text.batch
        self.backbone = below.builder.backbones[spec]
        self.device = self.backbone.device
        self.table = below.mixture.predictors[-1] if spec.on_table else None
        self.layout = Layout(self.backbone, spec.parameterisation, spec.seed)
        self.sizes = list(self.layout.sizes)
        info = self.data.corpus.info
        self.opening_token = opening_of(spec, self.backbone, info.vocabulary, info.end_of_text)
        self.shortlist: Shortlist | None = None
        self.fast_bfloat16 = has_fast_bfloat16(self.device)
        is_bare = spec.start != "base" and bool(self.sizes) and not spec.parameterisation.dimension
        is_crowded = self.table is None and (is_bare or sum(self.sizes) > self.data.units)
        high = _COPYING_FIRST_PRICE if self.backbone.stacks else _HIGH_FIRST_PRICE
        self.first_price = high * is_crowded

    @abstractmethod
    def _loss(self, adapted: Adapted, extras: Sequence[Tensor], pieces: Pieces) -> Tensor:
        """The sum over documents, in nats. `extras` are the tensors after the layout's."""

    @abstractmethod
    def probe(self, tensors: list[Quantised]) -> tuple[float, float]:
        """The bound, and the loss in bits that one more bit of message must save."""

    @abstractmethod
    def _score(self, network: Network, batch: Batch) -> object:
        """As a certificate will."""

    def scoring_seconds(self) -> float:
        """On the sample, and warm: a first batch also pays for compiling and loading kernels."""
        network = self.rung(self.unchanged())
        self._score(network, self.data.sample(1, purpose=3))
        started = time.monotonic()
        self._score(network, self.sample)
        return time.monotonic() - started

    def unchanged(self) -> list[Quantised]:
        return [Quantised.zeros(size) for size in self.sizes]

    @property
    def body_size(self) -> int:
        return self.backbone.size - math.prod(self.backbone.head.shape)

    def finish(self, tensors: list[Quantised]) -> list[Quantised]:
        """The tensors as the message holds them."""
        return tensors

    def rung(self, tensors: Sequence[Quantised]) -> Network:
        values = [tensor.values().to(self.device) for tensor in tensors[: len(self.layout.sizes)]]
        changes = stacked(self.layout.changes(values), self.backbone, self.below.rungs)
        vocabulary, opening = self.data.vocabulary, self.opening_token
        return Network(self.spec, self.backbone, changes, vocabulary, opening, self.table)

    def first_steps(self, relative_step: float) -> list[float]:
        """Steps at which one number moves its matrix by `relative_step` typical weights."""
        nudge, generator = 1e-4, torch.Generator().manual_seed(0)
        noise = [nudge * torch.randn(size, generator=generator) for size in self.layout.sizes]
        changes = self.layout.changes([part.to(self.device) for part in noise])
        moves: dict[Site | None, float] = {}
        for site, change in changes.items():
            weight = self.backbone.parameter(site)
            typical = float(weight.square().mean().sqrt()) or site.shape[-1] ** -0.5
            typical /= 4 if site.roles == ("vector",) else 1
            typical *= _COPYING_STEPS.get(site.name.split(".")[0], 1) if self.backbone.stacks else 1
            moves[site] = float(dense(change).square().sum()) / (nudge * typical) ** 2
        moves[None] = sum(moves.values())  # The subspace moves them all.
        numbers = Counter[Site | None]()
        for owner, size in zip(self.layout.owners, self.layout.sizes, strict=True):
            numbers[owner] += size
        return [relative_step * math.sqrt(numbers[x] / moves[x]) for x in self.layout.owners]

    def features(self, adapted: Adapted, pieces: Pieces, places: Ints | None = None) -> Tensor:
        """[places, width]. Padding goes on the right, where a causal network cannot see it."""
        real = np.arange(pieces.lengths.max()) < pieces.lengths[:, None]
        ids = np.zeros(real.shape, np.int64)
        ids[real] = pieces.inputs
        ids[pieces.offsets == 0, 0] = self.opening_token
        # On a CPU, converting narrow activations costs more than bfloat16 saves.
        width = self.backbone.head.shape[1]
        pays = self.device.type != "cpu" or width >= _MIXED_FROM_WIDTH
        mode: AbstractContextManager[object] = nullcontext()
        if self.fast_bfloat16 and pays:
            mode = torch.autocast(self.device.type, torch.bfloat16)
        elif has_onednn(self.device) and width >= _ONEDNN_FROM_WIDTH:
            mode = FastLinear()
        with mode:
            features = adapted.features(self.tensor(ids))
        rows = np.flatnonzero(real)[slice(None) if places is None else places]
        return features.flatten(0, 1).index_select(0, self.tensor(rows)).float()

    def tensor(self, array: np.ndarray) -> Tensor:
        return to_device(array, self.device)

    def _micro_batches(self, step: int, chosen: Ints) -> Iterator[Pieces]:
        budget = _CPU_ACTIVATIONS if self.device.type == "cpu" else _GPU_ACTIVATIONS
        width = self.backbone.head.shape[1]
        per_token = max(width, self.body_size // (12 * width))
        per_token += 0 if self.backbone.plain_head else self.data.vocabulary // 8
        lengths = np.minimum(self.data.lengths[chosen], self.spec.context)
        for part in chunks(lengths, max(1, budget // per_token)):
            yield self.data.pieces(step, chosen[part], self.spec.context)

    def backward(self, values: Sequence[Tensor], step: int, chosen: Ints, scale: float) -> Tensor:
        """Send the gradient of `scale` x the documents' summed loss in bits to `values`."""
        count = len(self.layout.sizes)
        changes = self.layout.changes(values[:count])
        # Micro-batches stop at these copies, so the projection runs once a step in each direction.
        originals: list[Tensor] = []
        copies: list[Tensor] = []

        def cut(tensor: Tensor) -> Tensor:
            originals.append(tensor)
            copies.append(tensor.detach().requires_grad_())
            return copies[-1]

        cut_changes: Changes = {
            site: LowRank(*map(cut, change)) if isinstance(change, LowRank) else cut(change)
            for site, change in changes.items()
        }
        extras = [cut(value) for value in values[count:]]
        total = torch.zeros((), device=self.device)
        for pieces in self._micro_batches(step, chosen):
            adapted = Adapted(self.backbone, stacked(cut_changes, self.backbone, self.below.rungs))
            loss = self._loss(adapted, extras, pieces) * (scale / math.log(2))
            loss.backward()
            total += loss.detach()
        gradients = [torch.zeros_like(x) if x.grad is None else x.grad for x in copies]
        torch.autograd.backward(originals, gradients)
        return total


class TextTask(Task):
    def objective(self, tensors: list[Quantised]) -> Objective:
        section = encode_network(self.spec, tensors)
        # The sample outlives every probe, and must not hold on to each one's features.
        below = replace(self.below, text=self.below.text.branch())
        return below.with_rung(self.rung(tensors), section)

    def probe(self, tensors: list[Quantised]) -> tuple[float, float]:
        objective = self.objective(tensors)
        # A rung that goes on from another gains little at first, and would fill up with cheap bits.
        least = math.log(2) / self.data.units * self.backbone.stacks
        return objective.bound, max(objective.price(), least)

    def _score(self, network: Network, batch: Batch) -> object:
        return network.score(Text(batch), ranked=True)

    def _for_product(self, matrix: Tensor) -> Tensor:
        matrix = matrix[: self.data.vocabulary]
        if not self.fast_bfloat16 or len(matrix) < _MIXED_FROM_VOCABULARY:
            return matrix
        # A shift of all logits changes no probability, and small logits lose less in bfloat16.
        return (matrix - matrix.mean(0)).bfloat16()

    @cached_property
    def _frozen_head(self) -> Tensor:
        return self._for_product(self.backbone.parameter(self.backbone.head))

    def _loss(self, adapted: Adapted, extras: Sequence[Tensor], pieces: Pieces) -> Tensor:
        places = np.flatnonzero(pieces.weights)
        features = self.features(adapted, pieces, places)
        head, vocabulary = self.backbone.head, self.data.vocabulary
        targets = self.tensor(pieces.tokens[places])
        weights = self.tensor(pieces.weights[places].astype("f4"))
        if not self.backbone.plain_head:
            return cross_entropy(features[:, :vocabulary], targets, reduction="none") @ weights
        changed = adapted.weights.get(head)
        pairs = [(features, self._frozen_head if changed is None else self._for_product(changed))]
        if (change := adapted.low_rank.get(head)) is not None:
            pairs.append((features @ change.down.T, change.up[:vocabulary]))
        ones = features.new_ones(len(features), 1)
        if site := self.backbone.head_bias:
            bias = adapted.weights.get(site, self.backbone.parameter(site))
            pairs.append((ones, bias[:vocabulary, None]))
        tokens = np.arange(vocabulary)
        if self.shortlist is not None:
            random = self.data.random(5, zlib.crc32(pieces.tokens.tobytes()))
            tokens, corrections = self.shortlist.draw(pieces.tokens, random)
            listed = self.tensor(tokens)
            pairs = [(x, matrix.index_select(0, listed)) for x, matrix in pairs]
            pairs.append((ones, self.tensor(corrections.astype("f4"))[:, None]))
            targets = torch.searchsorted(listed, targets)
        if self.table is None:
            return head_loss(pairs, targets, weights)
        offsets = TableLogits(self.table, Text(pieces), places, tokens, self.device)
        return head_loss(pairs, targets, weights, offsets)
