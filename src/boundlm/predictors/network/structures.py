"""The forms that a change to a weight can take, each as a few factors.

- `dense`: every weight has its own number. So has a vector's, under any form.
- `lora`: Hu et al.'s low-rank product, at the paper's scale of 32 / rank.
- `factors`: the same with no random start or scale, for an adapter trained elsewhere.
- `kronecker`: a sum of Kronecker products, cropped to the matrix.
- `monarch`: Dao et al.'s product of two block-diagonal matrices, with a transposition between.
"""

import math

import torch
from torch import Tensor

from boundlm.predictors.network.backbone import LowRank
from boundlm.predictors.network.specs import Structure

Shape = tuple[int, ...]


def near_square(size: int) -> tuple[int, int]:
    """Two sides, the longer first, whose product is `size` or a little more."""
    side = math.isqrt(size - 1) + 1
    return side, -(-size // side)


def factors_of(structure: Structure, shape: Shape, rank: int) -> list[tuple[Shape, float]]:
    """Each factor's shape, and the bound of its uniform random start (0 to start at zero)."""
    if structure == "dense" or len(shape) != 2:
        return [(shape, 0.0)]
    if structure in ("lora", "factors"):
        bound = shape[1] ** -0.5 if structure == "lora" else 0.0
        return [((rank, shape[1]), bound), ((shape[0], rank), 0.0)]
    (row_blocks, rows), (column_blocks, columns) = map(near_square, shape)
    if structure == "kronecker":
        outer = rank, row_blocks, column_blocks
        return [(outer, column_blocks**-0.5), ((rank, rows, columns), 0.0)]
    right = column_blocks, row_blocks, columns
    return [(right, columns**-0.5), ((row_blocks, rows, column_blocks), 0.0)]


def composed(structure: Structure, factors: list[Tensor], shape: Shape) -> Tensor | LowRank:
    if len(factors) == 1:
        return factors[0]
    if structure in ("lora", "factors"):
        down, up = factors
        return LowRank(up * (32 / len(down)) if structure == "lora" else up, down)
    formula = "rab,rcd->acbd" if structure == "kronecker" else "bad,acb->acbd"
    return torch.einsum(formula, *factors).flatten(2).flatten(0, 1)[: shape[0], : shape[1]]
