"""The forward pass of training: a backbone with changes, by the fastest kernels at hand."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from boundlm.predictors.devices import product
from boundlm.predictors.network.backbone import Backbone, Changes, LowRank, changed_weight, placed


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x if matrix.requires_grad else None, matrix)
        return product(x, matrix, bias)

    @staticmethod
    def backward(context: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        x, matrix = context.saved_tensors
        wanted, rows = context.needs_input_grad, errors.flatten(0, -2)
        return (
            product(errors, matrix.T) if wanted[0] else None,
            rows.T @ x.flatten(0, -2) if wanted[1] else None,
            rows.sum(0) if wanted[2] else None,
        )


class FastLinear(TorchFunctionMode):
    """Float32 linear layers through `product`, forward and backward, in any model."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.linear and len(args) == 3:
            return _Linear.apply(*args)
        return function(*args, **(kwargs or {}))


def _add_low_rank(change: LowRank, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    narrow = inputs[0].flatten(0, -2) @ change.down.T
    return torch.addmm(output.flatten(0, -2), narrow, change.up.T).view(output.shape)


class Adapted:
    """Low-rank changes stay apart, so that no gradient is formed for a frozen matrix."""

    def __init__(self, backbone: Backbone, changes: Changes) -> None:
        self.backbone = backbone
        self.low_rank = {
            site: whole
            for site, change in changes.items()
            if isinstance(whole := placed(site, change), LowRank) and "embedding" not in site.roles
        }
        merged = {site: change for site, change in changes.items() if site not in self.low_rank}
        self.weights = {site: changed_weight(backbone, merged, site) for site in merged}
        if backbone.tied_to in merged:
            self.weights.setdefault(backbone.head, self.weights[backbone.tied_to])

    def features(self, ids: Tensor) -> Tensor:
        """[windows, length] ids to [windows, length, width] inputs of the head."""
        weights = {f"model.{site.name}": weight for site, weight in self.weights.items()}
        with ExitStack() as hooks:
            for site, change in self.low_rank.items():
                layer = self.backbone.model.get_submodule(site.name.removesuffix(".weight"))
                hooks.enter_context(layer.register_forward_hook(partial(_add_low_rank, change)))
            return torch.func.functional_call(self.backbone, weights, (ids,), tie_weights=False)
