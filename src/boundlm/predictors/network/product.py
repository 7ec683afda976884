"""A frozen linear layer, by the fastest float32 kernel that torch has for the device."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from boundlm.predictors.devices import has_onednn, product


class Product(nn.Module):
    def __init__(self, matrix: Tensor, bias: Tensor | None, rows: int | None = None) -> None:
        """With `rows`, it keeps a copy of the matrix that is laid out for so many rows."""
        super().__init__()
        self.matrix = matrix.detach().contiguous()
        self.gelu: str | None = None
        self.offsets = None if bias is None else bias.detach().contiguous()
        if rows and has_onednn(matrix.device):
            self.matrix = torch.ops.mkldnn._reorder_linear_weight(self.matrix, rows)

    def forward(self, x: Tensor) -> Tensor:
        return product(x, self.matrix, self.offsets, self.gelu)


def noise(shape: Sequence[int], scale: float, device: torch.device) -> Tensor:
    """Operands for testing a kernel. Their rows overlap in memory, so any size is cheap."""
    values = torch.randn(sum(shape), generator=torch.Generator().manual_seed(sum(shape))) * scale
    return values.to(device, torch.float32).as_strided(tuple(shape), [1] * len(shape))
