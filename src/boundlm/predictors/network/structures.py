"""The forms that a change to a matrix can take. Add one with a class and a line in the table."""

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


class Dense:
    """Every weight has its own number."""

    def factors(self, shape: Shape, rank: int) -> list[tuple[Shape, float]]:
        """Each factor's shape, and the bound of its uniform random start (0 to start at zero)."""
        return [(shape, 0.0)]

    def compose(self, factors: list[Tensor], shape: Shape) -> Tensor | LowRank:
        return factors[0]


class Lora(Dense):
    """Hu et al.'s low-rank product, at the paper's scale of 32 / rank."""

    def factors(self, shape: Shape, rank: int) -> list[tuple[Shape, float]]:
        return [((rank, shape[1]), shape[1] ** -0.5), ((shape[0], rank), 0.0)]

    def compose(self, factors: list[Tensor], shape: Shape) -> LowRank:
        down, up = factors
        return LowRank(up * (32 / len(down)), down)


class Factors(Dense):
    """A low-rank product with no random start or scale, for an adapter trained elsewhere."""

    def factors(self, shape: Shape, rank: int) -> list[tuple[Shape, float]]:
        return [((rank, shape[1]), 0.0), ((shape[0], rank), 0.0)]

    def compose(self, factors: list[Tensor], shape: Shape) -> LowRank:
        return LowRank(factors[1], factors[0])


class Kronecker(Dense):
    """A sum of Kronecker products, cropped to the matrix."""

    def factors(self, shape: Shape, rank: int) -> list[tuple[Shape, float]]:
        (outer_rows, rows), (outer_columns, columns) = map(near_square, shape)
        outer = (rank, outer_rows, outer_columns)
        return [(outer, outer_columns**-0.5), ((rank, rows, columns), 0.0)]

    def compose(self, factors: list[Tensor], shape: Shape) -> Tensor:
        return _cropped(torch.einsum("rab,rcd->acbd", *factors), shape)


class Monarch(Dense):
    """Dao et al.'s product of two block-diagonal matrices with a transposition between them."""

    def factors(self, shape: Shape, rank: int) -> list[tuple[Shape, float]]:
        (row_blocks, rows), (column_blocks, columns) = map(near_square, shape)
        right = (column_blocks, row_blocks, columns)
        return [(right, columns**-0.5), ((row_blocks, rows, column_blocks), 0.0)]

    def compose(self, factors: list[Tensor], shape: Shape) -> Tensor:
        return _cropped(torch.einsum("bad,acb->acbd", *factors), shape)


def _cropped(blocks: Tensor, shape: Shape) -> Tensor:
    return blocks.flatten(2).flatten(0, 1)[: shape[0], : shape[1]]


# The order is part of the file format: append only.
STRUCTURES: dict[Structure, Dense] = {
    "dense": Dense(),
    "lora": Lora(),
    "kronecker": Kronecker(),
    "monarch": Monarch(),
    "factors": Factors(),
}
