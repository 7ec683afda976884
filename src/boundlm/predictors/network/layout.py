"""From a message's numbers to the changes of a backbone."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from boundlm.corpus.seeded import FACTORS, Stream
from boundlm.predictors.network.backbone import Backbone, Changes, Site
from boundlm.predictors.network.projection import Projection
from boundlm.predictors.network.specs import MAX_WEIGHTS, Parameterisation
from boundlm.predictors.network.structures import STRUCTURES, Dense, Shape
from boundlm.support.errors import InputError


def _factors(
    sites: Sequence[Site], form: Parameterisation
) -> list[tuple[Site, Dense, list[tuple[Shape, float]]]]:
    chosen = [site for site in sites if set(site.roles) & set(form.roles)]
    structures = [
        STRUCTURES[form.structure if len(site.shape) == 2 else "dense"] for site in chosen
    ]
    return [
        (site, structure, structure.factors(site.shape, form.rank))
        for site, structure in zip(chosen, structures, strict=True)
    ]


def factor_sizes(sites: Sequence[Site], form: Parameterisation) -> list[int]:
    return [math.prod(shape) for *_, factors in _factors(sites, form) for shape, _ in factors]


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
        self.sizes = tensor_sizes(backbone.sites, form)
        self._plan = _factors(backbone.sites, form)
        factors = [factor for *_, factors in self._plan for factor in factors]
        self._factor_sizes = [math.prod(shape) for shape, _ in factors]
        self._starts = [
            torch.from_numpy((2 * Stream(seed, FACTORS + index).uniform(*shape) - 1) * bound)
            .float()
            .to(backbone.device)
            if bound
            else None
            for index, (shape, bound) in enumerate(factors)
        ]
        self._projection = None
        self.owners: list[Site | None] = [site for site, _, some in self._plan for _ in some]
        """The site that each tensor changes; None for the subspace."""
        if form.dimension:
            total = sum(self._factor_sizes)
            self._projection = Projection(total, form.dimension, seed, backbone.device)
            self.owners = [None]

    def changes(self, numbers: Sequence[Tensor]) -> Changes:
        if self._projection is not None:
            numbers = self._projection(numbers[0]).split(self._factor_sizes)
        offsets = iter(zip(numbers, self._starts, strict=True))
        changes: Changes = {}
        for site, structure, factors in self._plan:
            values = [
                offset.view(shape) if start is None else start + offset.view(shape)
                for (shape, _), (offset, start) in zip(factors, offsets, strict=False)
            ]
            changes[site] = structure.compose(values, site.shape)
        return changes
