"""A frozen causal network, and the same network with changes applied."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from boundlm.predictors.devices import on_all_cores
from boundlm.predictors.network.specs import Role


@dataclass(frozen=True)
class Site:
    """A weight tensor that a message may change."""

    name: str
    """The parameter's name in the backbone's `model`."""
    roles: tuple[Role, ...]
    """One, or query, key and value for a fused matrix."""
    shape: tuple[int, ...]
    """(outputs, inputs) for a linear layer, (entries, width) for an embedding, or (size,)."""
    transposed: bool = False
    """Whether the model stores it as (inputs, outputs)."""


class LowRank(NamedTuple):
    up: Tensor  # [outputs, rank], scale included
    down: Tensor  # [rank, inputs]


Changes = dict[Site, Tensor | LowRank]


def dense(change: Tensor | LowRank) -> Tensor:
    return change.up @ change.down if isinstance(change, LowRank) else change


def tensors_of(change: Tensor | LowRank) -> list[Tensor]:
    """In the order in which a message holds them."""
    return [change.down, change.up] if isinstance(change, LowRank) else [change]


class Backbone(nn.Module):
    """Subclasses give `model`, `sites` and `forward`, which maps ids to what the head reads.

    An enforced one's `forward` also takes a `Block`, through which alone its rows then meet.
    """

    model: nn.Module
    sites: list[Site]
    """In the order in which a message lists them."""
    head: Site
    tied_to: Site | None
    """The embedding that the head shares. Its changes reach the head, but not the reverse."""
    plain_head = True
    """If False the logits are more than a product, and `forward` without a block returns them."""
    longest_context: int
    own_opening: int | None = None
    """The token that a published model expects before a document."""
    is_enforced = True
    """Whether its features depend on the tokens so far alone, whatever its weights are."""

    def __init__(self) -> None:
        super().__init__()
        self._verdicts: dict[tuple[str, torch.device], bool] = {}

    def passes(self, name: str, test: Callable[[], bool]) -> bool:
        """A test of the kernels that its shapes call for, run once on one core."""
        if (key := (name, self.device)) not in self._verdicts:
            (self._verdicts[key],) = on_all_cores(self.device, lambda run: run(), [test])
        return self._verdicts[key]

    def attend_in_blocks(self) -> None:
        """From here on, `forward` needs a block."""

    def rescaled(self, products: Tensor) -> Tensor:
        """The logits, from the products of the features and the head."""
        return products

    @property
    def gives_logits(self) -> bool:
        """Whether the head is unknown to us, so that the features are the logits themselves."""
        return not (self.plain_head or self.is_enforced)

    def parameter(self, site: Site) -> Tensor:
        return self.model.get_parameter(site.name)

    @property
    def size(self) -> int:
        """The weights that each token is multiplied by."""
        return sum(math.prod(site.shape) for site in self.sites if "embedding" not in site.roles)

    @property
    def device(self) -> torch.device:
        return self.parameter(self.head).device


def _add_low_rank(change: LowRank, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    narrow = inputs[0].flatten(0, -2) @ change.down.T
    return torch.addmm(output.flatten(0, -2), narrow, change.up.T).view(output.shape)


class Adapted:
    """A backbone with changes. With `merge`, low-rank changes are added into the weights.

    Training leaves them apart, so that no gradient is formed for a frozen matrix.
    """

    def __init__(self, backbone: Backbone, changes: Changes, merge: bool = True) -> None:
        self.backbone = backbone
        self.weights: dict[Site, Tensor] = {}
        self.low_rank: dict[Site, LowRank] = {}
        # The head comes last, so that a tied one starts from the changed embedding.
        for site in sorted(changes, key=lambda site: site == backbone.head):
            change = changes[site]
            if isinstance(change, LowRank) and not merge and "embedding" not in site.roles:
                self.low_rank[site] = change
                continue
            before, change = self.weight(site), dense(change)
            self.weights[site] = before + (change.T if site.transposed else change).view_as(before)
            if site == backbone.tied_to:
                self.weights[backbone.head] = self.weights[site]

    def weight(self, site: Site) -> Tensor:
        """In the model's own layout."""
        return self.weights[site] if site in self.weights else self.backbone.parameter(site)

    @property
    def head_bias(self) -> Tensor | None:
        name = self.backbone.head.name.removesuffix("weight") + "bias"
        return next((self.weight(site) for site in self.backbone.sites if site.name == name), None)

    @contextmanager
    def _hooked(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for site, change in self.low_rank.items():
                layer = self.backbone.model.get_submodule(site.name.removesuffix(".weight"))
                hooks.enter_context(layer.register_forward_hook(partial(_add_low_rank, change)))
            yield

    def features(self, ids: Tensor) -> Tensor:
        """[windows, length] ids to [windows, length, width] inputs of the head."""
        weights = {f"model.{site.name}": weight for site, weight in self.weights.items()}
        with self._hooked():
            return torch.func.functional_call(self.backbone, weights, (ids,), tie_weights=False)
