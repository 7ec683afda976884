"""From a message's numbers to the changes of a backbone."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from boundlm.corpus.seeded import FACTORS, PROJECTION, Stream
from boundlm.predictors.network.backbone import Backbone, Changes, Site
from boundlm.predictors.network.specs import MAX_WEIGHTS, Parameterisation
from boundlm.predictors.network.structures import Shape, composed, factors_of, near_square
from boundlm.support.errors import InputError


def _orthonormal(rows: int, columns: int, stream: Stream) -> Tensor:
    basis, triangle = np.linalg.qr(stream.normal(rows, columns).astype(np.float64))
    # A positive diagonal makes the factorisation unique, whichever library computes it.
    return torch.from_numpy(basis * np.sign(np.diag(triangle))).float()


class Projection:
    """`dimension` numbers to `size` numbers, by a permuted Kronecker product of two bases.

    Its columns are orthonormal but for the few rows that are dropped to fit the size.
    """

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
        left, right = self.left.to(numbers.dtype), self.right.to(numbers.dtype)
        return (left @ square @ right.T).flatten().index_select(0, self.order)


def _factors(sites: Sequence[Site], form: Parameterisation) -> list[tuple[Site, Shape, float]]:
    """Those of each chosen site, in the message's order."""
    chosen = [site for site in sites if set(site.roles) & set(form.roles)]
    return [(x, *each) for x in chosen for each in factors_of(form.structure, x.open, form.rank)]


def factor_sizes(sites: Sequence[Site], form: Parameterisation) -> list[int]:
    return [math.prod(shape) for _, shape, _ in _factors(sites, form)]


def factor_count(backbone: Backbone, form: Parameterisation) -> int:
    """How many numbers the changes have before any projection."""
    return sum(factor_sizes(backbone.sites, form))


def tensor_sizes(sites: Sequence[Site], form: Parameterisation) -> list[int]:
    """The size of each tensor of the message."""
    sizes = factor_sizes(sites, form)
    if not form.dimension <= sum(sizes) <= MAX_WEIGHTS:
        raise InputError(
            f"The changes have {sum(sizes):,} numbers; that must be at least the subspace's "
            f"dimension, {form.dimension:,}, and at most {MAX_WEIGHTS:,}."
        )
    return [form.dimension] if form.dimension else sizes


class Layout:
    """The message holds one tensor per factor of each chosen site, or one for the subspace."""

    def __init__(self, backbone: Backbone, form: Parameterisation, seed: int) -> None:
        self.sizes, self._structure = tensor_sizes(backbone.sites, form), form.structure
        self._factors = _factors(backbone.sites, form)
        self._factor_sizes = factor_sizes(backbone.sites, form)
        self._starts: dict[int, Tensor] = {}
        for index, (_, shape, bound) in enumerate(self._factors):
            if bound:
                start = (2 * Stream(seed, FACTORS + index).uniform(*shape) - 1) * bound
                self._starts[index] = torch.from_numpy(start).float().to(backbone.device)
        self._projection = None
        self.owners: list[Site | None] = [site for site, _, _ in self._factors]
        """The site that each tensor changes; None for the subspace."""
        if form.dimension:
            total = sum(self._factor_sizes)
            self._projection = Projection(total, form.dimension, seed, backbone.device)
            self.owners = [None]

    def changes(self, numbers: Sequence[Tensor]) -> Changes:
        if self._projection is not None:
            numbers = self._projection(numbers[0]).split(self._factor_sizes)
        factors: dict[Site, list[Tensor]] = {}
        for index, (site, shape, _) in enumerate(self._factors):
            offset, start = numbers[index].view(shape), self._starts.get(index)
            factors.setdefault(site, []).append(offset if start is None else start + offset)
        return {site: composed(self._structure, own, site.open) for site, own in factors.items()}
