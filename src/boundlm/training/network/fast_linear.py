"""Float32 linear layers through `product`, forward and backward, in any model."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from boundlm.predictors.devices import product


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x if matrix.requires_grad else None, matrix)
        return product(x, matrix, bias)

    @staticmethod
    def backward(context: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        (x, matrix), wanted, rows = (
            context.saved_tensors,
            context.needs_input_grad,
            errors.flatten(0, -2),
        )
        return (
            product(errors, matrix.T) if wanted[0] else None,
            rows.T @ x.flatten(0, -2) if wanted[1] else None,
            rows.sum(0) if wanted[2] else None,
        )


class FastLinear(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.linear and len(args) == 3:
            return _Linear.apply(*args)
        return function(*args, **(kwargs or {}))
