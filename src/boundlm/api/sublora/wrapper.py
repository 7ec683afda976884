"""`sublora`: a copy of the user's module, whose weights follow from one trainable vector."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, Self
from warnings import warn

import torch
from torch import Tensor, nn

from boundlm.api.sublora.subspace import Subspace, copy_of, places_of
from boundlm.codec.tensors import LARGEST_INTEGER, step_code, step_of
from boundlm.support.errors import InputError


class SubLoRA(nn.Module):
    """It only ever computes with the rounded vector, so what trains is what `decode` returns.

    The copy is no child of it: its weights are results, which no optimiser may be given.
    """

    def __init__(self, copy: nn.Module, subspace: Subspace, step: float) -> None:
        super().__init__()
        self.subspace, self.training, places = subspace, copy.training, places_of(copy)
        self._starts, self._places = list(places), list(places.values())
        self._first_buffers = {name: x.clone() for name, x in copy.named_buffers()}
        device = self._starts[0].device
        self.subspace_vector = nn.Parameter(torch.zeros(subspace.size).to(device))
        self.set_step(step)
        for part in copy.modules():
            if isinstance(part, nn.Embedding | nn.EmbeddingBag):
                part.sparse = False  # The vector's gradient is dense.
        vars(self)["_copy"] = copy

    def set_step(self, step: float) -> None:
        if not (isinstance(step, Real) and 0 < step < math.inf):
            raise InputError(f"`step` must be a positive number, such as 0.5, not {step!r}.")
        self._relative_step: float = float(step)

    def rounded(self) -> tuple[Tensor, int]:
        """The vector in whole steps, and the step's code."""
        vector = self.subspace_vector.detach().float()
        if not math.isfinite(spread := float(vector.square().mean().sqrt())):
            raise InputError("Training has diverged: the weights are not finite. Lower its rate.")
        finest = 1.1 * float(vector.abs().max()) / LARGEST_INTEGER
        code = step_code(max(self._relative_step * spread, finest))
        return (vector / step_of(code)).round(), code

    def reset_buffers(self) -> None:
        for name, now in self._copy.named_buffers():
            first = self._first_buffers.get(name, now).to(now)
            if now.layout == torch.strided and not torch.equal(now, first):
                warn(f"The buffer `{name}` changed, and is reset: it is not coded.", stacklevel=3)
                owner, _, key = name.rpartition(".")
                setattr(self._copy.get_submodule(owner), key, first.clone())

    def _with_weights(self, weights: Iterable[Tensor]) -> nn.Module:
        for weight, places in zip(weights, self._places, strict=True):
            for owner, name in places:
                owner._parameters[name] = weight  # type: ignore[assignment]
        return self._copy

    def _current(self) -> Any:
        for part in self._copy.modules():
            if getattr(part, "track_running_stats", False):
                part.eval()  # Running statistics would learn from the examples, uncharged.
        (integers, code), vector = self.rounded(), self.subspace_vector.float()
        straight_through = integers * step_of(code) + (vector - vector.detach())
        return self._with_weights(self.subspace.weights(straight_through, self._starts))

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self._current()(*arguments, **keywords)

    def __getitem__(self, key: Any) -> Any:
        return self._current()[key]

    def __getattr__(self, name: str) -> Any:
        is_own = name.startswith("__") or name == "subspace_vector" or "_copy" not in vars(self)
        return super().__getattr__(name) if is_own else getattr(self._current(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or not hasattr(vars(self).get("_copy"), name):
            return super().__setattr__(name, value)
        if isinstance(value, nn.Module | Tensor):
            raise InputError(f"`decode` would not know the new `{name}`. Set it before `sublora`.")
        setattr(self._copy, name, value)

    def extra_repr(self) -> str:
        return f"{self.subspace.size:,} numbers for {self._copy}"

    def train(self, mode: bool = True) -> Self:
        self._copy.train(mode)
        return super().train(mode)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        self._with_weights(self._starts)._apply(fn, recurse)
        self._starts = [getattr(*places[0]) for places in self._places]
        return super()._apply(fn, recurse)

    def __getstate__(self) -> Any:
        self._with_weights(self._starts)  # A result with a graph cannot be copied.
        return super().__getstate__()


def sublora(
    module: nn.Module,
    rank: int | None = None,
    dimension: int | None = None,
    seed: int = 0,
    *,
    step: float = 0.5,
) -> SubLoRA:
    """A copy of `module` to train: low-rank changes, all drawn from `dimension` numbers.

    The numbers are rounded to `step` times their root mean square. `module` is left as it is.
    """
    for name, value, least in ("rank", rank, 1), ("dimension", dimension, 1), ("seed", seed, 0):
        if not ((isinstance(value, Integral) and value >= least) or (value is None and least)):
            raise InputError(f"`{name}` must be a whole number from {least} up, not {value!r}.")
    copy = copy_of(module)
    return SubLoRA(copy, Subspace(copy, int(rank or 0), int(dimension or 0), int(seed)), step)
