"""Cross-entropy through the output head: on a sample of tokens, and without holding the logits."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Ints
from boundlm.training.sampling import TrainingData

_CPU_LOGITS, _GPU_LOGITS = 1 << 22, 1 << 27
_COUNTED_TOKENS = 1 << 20
_UNSEEN = 0.5


class Shortlist:
    """A sampled softmax, by priority (Duffield, Lund and Thorup): the root of a token's count."""

    def __init__(self, data: TrainingData, size: int) -> None:
        counts = np.bincount(data.sample(_COUNTED_TOKENS, 4).tokens, minlength=data.vocabulary)
        self._weights, self._size = np.sqrt(counts + _UNSEEN), size

    def draw(self, present: Ints, random: np.random.Generator) -> tuple[Ints, Floats]:
        """Ascending tokens, and what to add to their logits for an unbiased normaliser.

        Those that are `present` are all kept: a model gives weight to what it has just read.
        """
        weights, present = self._weights.copy(), np.unique(present)
        weights[present] = np.inf
        size = max(self._size, 2 * len(present))
        if size >= len(weights):
            return np.arange(len(weights)), np.zeros(len(weights))
        priorities = weights / (1 - random.random(len(weights)))
        order = np.argpartition(-priorities, size)
        tokens, threshold = np.sort(order[:size]), priorities[order[size]]
        return tokens, np.log(np.maximum(1, threshold / weights[tokens]))


class _HeadLoss(torch.autograd.Function):
    """Logits are the sum of `features @ matrix.T` over pairs. Gradients are found on the way."""

    @staticmethod
    def forward(
        context: Any,
        targets: Tensor,
        weights: Tensor,
        offsets: Callable[[slice], Tensor] | None,
        *pairs: Tensor,
    ) -> Tensor:
        wanted = context.needs_input_grad[3:]
        gradients = [
            torch.zeros_like(tensor, dtype=torch.float32) if needed else None
            for tensor, needed in zip(pairs, wanted, strict=True)
        ]
        precision = pairs[1].dtype
        operands = [tensor.to(precision) for tensor in pairs]
        rows = max(16, (_CPU_LOGITS if targets.is_cpu else _GPU_LOGITS) // len(pairs[1]))
        # One buffer for all blocks: fresh pages would cost a third of the time.
        buffer = operands[1].new_empty(min(rows, len(targets)), len(pairs[1]))
        loss = weights.new_zeros(())
        for start in range(0, len(targets), rows):
            block = slice(start, start + rows)
            logits = torch.mm(operands[0][block], operands[1].T, out=buffer[: len(targets[block])])
            for index in range(2, len(pairs), 2):
                left, right = operands[index][block], operands[index + 1].T
                (logits.addcmul_ if len(right) == 1 else logits.addmm_)(left, right)
            if offsets is not None:
                logits += offsets(block)
            own, weight = targets[block, None], weights[block, None]
            errors = torch.softmax(logits, 1, out=logits)
            probs = errors.gather(1, own).float()
            loss -= (weight * probs.clamp(min=1e-30).log()).sum()
            errors.scatter_(1, own, (probs - 1).to(precision))
            for index in range(0, len(pairs), 2):
                if (gradient := gradients[index]) is not None:
                    gradient[block] = weight * (errors @ operands[index + 1])
                if (gradient := gradients[index + 1]) is not None:
                    gradient += errors.T @ (weight * operands[index][block]).to(precision)
        context.gradients = gradients
        return loss

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *(None if g is None else g * scale for g in context.gradients)


def head_loss(
    pairs: list[tuple[Tensor, Tensor]],
    targets: Tensor,
    weights: Tensor,
    offsets: Callable[[slice], Tensor] | None = None,
) -> Tensor:
    """The weighted sum of losses in nats, computed in the first matrix's precision.

    `offsets` gives constants to add to the logits of a slice of rows.
    """
    with torch.autocast(targets.device.type, enabled=False):
        return _HeadLoss.apply(targets, weights, offsets, *(x for pair in pairs for x in pair))
