"""A random projection that is never materialised.

Its columns are orthonormal but for the few rows that are dropped to fit the size.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from boundlm.corpus.seeded import PROJECTION, Stream
from boundlm.predictors.network.structures import near_square


def _orthonormal(rows: int, columns: int, stream: Stream) -> Tensor:
    basis, triangle = np.linalg.qr(stream.normal(rows, columns).astype(np.float64))
    # A positive diagonal makes the factorisation unique, whichever library computes it.
    return torch.from_numpy(basis * np.sign(np.diag(triangle))).float()


class Projection:
    """`dimension` numbers to `size` numbers, by a permuted Kronecker product of two bases."""

    def __init__(self, size: int, dimension: int, seed: int, device: torch.device) -> None:
        narrow = near_square(dimension)
        wide = [max(pair) for pair in zip(near_square(size), narrow, strict=True)]
        self.left, self.right = (
            _orthonormal(wide[side], narrow[side], Stream(seed, PROJECTION + side)).to(device)
            for side in (0, 1)
        )
        order = Stream(seed, PROJECTION + 2).permutation(wide[0] * wide[1])
        self.order = torch.from_numpy(order[:size]).to(device)

    def __call__(self, numbers: Tensor) -> Tensor:
        rows, columns = self.left.shape[1], self.right.shape[1]
        square = functional.pad(numbers, (0, rows * columns - len(numbers))).view(rows, columns)
        return (self.left @ square @ self.right.T).flatten().index_select(0, self.order)
