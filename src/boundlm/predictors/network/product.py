"""A frozen linear layer, by the fastest float32 kernel that torch has for the device."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def has_onednn(device: torch.device) -> bool:
    """`torch.mm` calls MKL, which on AMD's processors runs at under half of oneDNN's speed."""
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return device.type == "cpu" and on_x86 and torch.backends.mkldnn.is_available()


def product(
    x: Tensor, matrix: Tensor, bias: Tensor | None = None, gelu: str | None = None
) -> Tensor:
    """`x @ matrix.T + bias`, with no gradient. `gelu` applies one, of that `approximate` kind."""
    if has_onednn(x.device):
        after = "gelu" if gelu else "none"
        return torch.ops.mkldnn._linear_pointwise(x, matrix, bias, after, [], gelu or "")
    result = nn.functional.linear(x, matrix, bias)
    return nn.functional.gelu(result, approximate=gelu) if gelu else result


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
