"""A frozen causal network, and the changes that a message can make to it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from boundlm.predictors.devices import on_all_cores
from boundlm.predictors.network.specs import Role

_Made = TypeVar("_Made")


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
    corner: tuple[int, ...] | None = None
    """If given, a change is only to so many first rows and columns."""

    @property
    def open(self) -> tuple[int, ...]:
        return self.corner or self.shape


class LowRank(NamedTuple):
    up: Tensor  # [outputs, rank], scale included
    down: Tensor  # [rank, inputs]


Changes = dict[Site, Tensor | LowRank]


def dense(change: Tensor | LowRank) -> Tensor:
    return change.up @ change.down if isinstance(change, LowRank) else change


def placed(site: Site, change: Tensor | LowRank) -> Tensor | LowRank:
    """As a change of the whole site."""
    if site.corner is None:
        return change
    up = nn.functional.pad(dense(change), (0, 0, 0, site.shape[0] - site.corner[0]))
    return LowRank(up, torch.eye(site.corner[1], site.shape[1]).to(up))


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
    unused = 0
    """How many weights of its checkpoint it does not use."""
    stacks = False
    """Whether a rung's changes add to those of the rung below."""
    is_enforced = True
    """Whether its features depend on the tokens so far alone, whatever its weights are."""

    def __init__(self) -> None:
        super().__init__()
        self._verdicts: dict[tuple[str, torch.device], bool] = {}
        self.prepared: dict[str, tuple[object, Any]] = {}

    def latest(self, part: str, changes: object, make: Callable[[], _Made]) -> _Made:
        """What `make` gives for these changes. It copies weights, so only the latest is kept."""
        if part not in self.prepared or self.prepared[part][0] is not changes:
            self.prepared.pop(part, None)
            self.prepared[part] = changes, make()
        return self.prepared[part][1]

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

    @property
    def head_bias(self) -> Site | None:
        name = self.head.name.removesuffix("weight") + "bias"
        return next((site for site in self.sites if site.name == name), None)

    def parameter(self, site: Site) -> Tensor:
        return self.model.get_parameter(site.name)

    @property
    def size(self) -> int:
        """The weights that each token is multiplied by."""
        return sum(math.prod(site.shape) for site in self.sites if "embedding" not in site.roles)

    @property
    def device(self) -> torch.device:
        return self.parameter(self.head).device


def changed_weight(backbone: Backbone, changes: Changes, site: Site) -> Tensor:
    """In the model's own layout. A tied head starts from the changed embedding."""
    before = backbone.parameter(site)
    if site == backbone.head and backbone.tied_to:
        before = changed_weight(backbone, changes, backbone.tied_to)
    if site not in changes:
        return before
    change = dense(placed(site, changes[site]))
    return before + (change.T if site.transposed else change).view_as(before)
