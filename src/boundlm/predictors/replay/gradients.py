"""A LoRA's gradient in float64, through the base's own code in transformers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.overrides import TorchFunctionMode

from boundlm.corpus.batches import Floats, Ints
from boundlm.predictors.devices import within_memory
from boundlm.predictors.pretrained.adapter import PREFIX
from boundlm.predictors.replay.batches import Example
from boundlm.predictors.replay.file import SCALE


class _Widened(TorchFunctionMode):
    """Models cast to float32 for norms, softmax and rotary angles. Here that means float64."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        def wide(value: Any) -> Any:
            return torch.float64 if value is torch.float32 else value

        function = Tensor.double if function is Tensor.float else function
        return function(*map(wide, args), **{k: wide(x) for k, x in (kwargs or {}).items()})


@contextmanager
def _in_float64() -> Iterator[None]:
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widened():
            yield
    finally:
        torch.set_default_dtype(default)


def _widen(model: Any) -> None:
    if model.device.type == "mps":  # Apple's GPUs have no float64.
        model.cpu()
    with within_memory():
        model.double().requires_grad_(False).eval()
    # Rotary frequencies were computed in float32, whose powers differ by processor.
    for name, layer in list(model.named_modules()):
        if hasattr(layer, "rope_type"):
            with _in_float64():
                model.set_submodule(name, type(layer)(layer.config).to(model.device))


class WideModel:
    """It takes `model` over. Every linear layer but the head gets two factors."""

    def __init__(self, model: Any, rank: int) -> None:
        from transformers.pytorch_utils import Conv1D

        _widen(model)
        self._model, self._head = model, model.get_output_embeddings()
        self._factors: dict[str, Tensor] = {}
        self.shapes: dict[str, tuple[int, int]] = {}
        self.vocabulary, self.width = self._head.weight.shape
        self.body_weights, medians, layers = 0, [], model.named_modules()
        for name, layer in sorted(x for x in layers if isinstance(x[1], nn.Linear | Conv1D)):
            if layer is not self._head:
                matrix = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
                down, up = (f"{PREFIX}{name}.lora_{part}.weight" for part in "AB")
                self.shapes |= {down: (rank, matrix.shape[1]), up: (matrix.shape[0], rank)}
                self.body_weights += matrix.numel()
                medians.append(matrix[:64].abs().median().item())
                layer.forward = partial(self._adapted, matrix, layer.bias, down, up)
        self.median_weight = sorted(medians)[len(medians) // 2]  # No sum, so it is exact.
        self.sizes = np.array([rows * columns for rows, columns in self.shapes.values()])

    def _adapted(self, matrix: Tensor, bias: Any, down: str, up: str, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1])
        outputs = functional.linear(rows, matrix, bias)
        outputs.addmm_(rows @ self._factors[down].T, self._factors[up].T, alpha=SCALE)
        return outputs.view(*inputs.shape[:-1], -1)

    def named(self, weights: Any) -> dict[str, Any]:
        """One vector, of NumPy or of torch, as the factors by their names."""
        ends = np.cumsum(self.sizes)
        parts = zip(self.shapes.items(), ends - self.sizes, ends, strict=True)
        return {name: weights[start:end].reshape(shape) for (name, shape), start, end in parts}

    def gradient(
        self, weights: Floats, examples: Sequence[Example], columns: Ints, chances: Floats
    ) -> Floats:
        """Of the weighted loss in nats, which is appended to it.

        The softmax is over the head's `columns` alone, each standing for 1 / its chance of ids.
        """
        on_device = partial(torch.tensor, device=self._model.device)
        ids = pad_sequence([on_device(x.ids) for x in examples], True)
        shares = pad_sequence([on_device(x.shares[1:]) for x in examples], True)
        kept, is_scored, head = on_device(columns), shares > 0, self._head
        rows, bias = head.weight[kept], None if head.bias is None else head.bias[kept]
        # The model still caps or scales what its head gives.
        head.forward = lambda features: functional.linear(features[is_scored], rows, bias)[None]
        factors = self.named(on_device(weights))
        self._factors = {name: factor.requires_grad_() for name, factor in factors.items()}
        with within_memory(), torch.enable_grad():
            with _in_float64():
                outputs = self._model(input_ids=ids[:, :-1], use_cache=False, return_dict=True)
            targets = torch.searchsorted(kept, ids[:, 1:][is_scored])
            logits = outputs.logits[0] - on_device(np.log(chances))
            loss = functional.cross_entropy(logits, targets, reduction="none") @ shares[is_scored]
            found = torch.autograd.grad(loss, list(self._factors.values()))
        return torch.cat([part.flatten() for part in (*found, loss.detach())]).cpu().numpy()
