"""Trainable numbers that end as integers: rate-aware steps, or the published learned levels.

Called with the share of training that is done, either gives the values of the message's tensors.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from boundlm.codec.tensors import LARGEST_INTEGER, STEP_CODE_BITS, Quantised, step_code, step_of
from boundlm.corpus.seeded import Stream
from boundlm.training.recipe import TrainingSettings

_MAGNITUDES, _CLASSES = 255, 15
_STEP_LEARNING_RATE = 0.05
_PRICE_RAMP = 0.4
_SETTLING, _AVERAGED_OVER = 0.35, 0.04
_LEVELS_FROM = 0.8
_LEVEL_RESOLUTION = 100


def _straight_through(value: Tensor, gradient_to: Tensor) -> Tensor:
    return value + (gradient_to - gradient_to.detach())


class RateAware(nn.Module):
    """Integers rounded straight-through, with a learned step and entropy model per tensor.

    The entropy model is a histogram over classes of magnitude, the same that the coder learns:
    0, 1, 2, 3-4, 5-6, 7-10 and so on.
    """

    def __init__(
        self,
        sizes: list[int],
        steps: list[float],
        settings: TrainingSettings,
        device: torch.device,
        first_price: float = 0,
    ) -> None:
        """The price starts at `first_price` times its own, and ramps from there."""
        super().__init__()
        self.sizes, self.first_price = sizes, first_price
        self.latent = nn.Parameter(torch.zeros(sum(sizes), device=device))
        self.log2_steps = nn.Parameter(torch.tensor(steps, device=device).log2())
        self.owners = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes)).to(device)
        magnitudes = torch.arange(_MAGNITUDES, device=device)
        low_digits = ((magnitudes + 1.5).log2().long() - 1).clamp(min=0)
        self.classes = 2 * low_digits + ((magnitudes + 1) >> low_digits) - 1
        self.plain_bits = low_digits + magnitudes.sign()
        turns = torch.from_numpy(Stream(0, 0).uniform(sum(sizes))).float().to(device)
        self.settles_at = 1 - _SETTLING * turns
        self.average = nn.Buffer(torch.zeros(sum(sizes), device=device))
        self.averaged_to = nn.Buffer(torch.tensor(0.0))
        groups = [
            {"params": [self.latent], "peak": settings.learning_rate},
            {"params": [self.log2_steps], "peak": settings.learning_rate * _STEP_LEARNING_RATE},
        ]
        self.optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12, fused=True)

    @torch.no_grad()
    def _settle(self, progress: float) -> None:
        """Fix the integers one after another, each where it has mostly been.

        Straight-through rounding leaves many flipping between two values, and a snapshot would pay
        for that noise twice: in loss and in bits. The rest adapt to those already fixed.
        """
        settled = self.settles_at <= progress
        recent = min(1.0, (progress - float(self.averaged_to)) / _AVERAGED_OVER)
        moved = self.average.lerp(self.latent.round(), recent)
        self.average.copy_(torch.where(settled, self.average.round(), moved))
        self.latent.copy_(torch.where(settled, self.average, self.latent))
        self.averaged_to.fill_(progress)

    def forward(self, progress: float) -> Sequence[Tensor]:
        self._settle(progress)
        integers = _straight_through(self.latent.detach().round(), self.latent)
        on_grid = (self.log2_steps.detach() * 8).round() / 8
        steps = _straight_through(on_grid, self.log2_steps).exp2()
        return [part * step for part, step in zip(integers.split(self.sizes), steps, strict=True)]

    def _magnitudes(self) -> Tensor:
        return self.latent.detach().abs().round().clamp(max=_MAGNITUDES - 1).long()

    def _model(self) -> tuple[Tensor, Tensor]:
        """How often each class occurs in each tensor, and each magnitude's bits there."""
        cells = self.owners * _CLASSES + self.classes[self._magnitudes()]
        # On a GPU, `bincount` would wait to read the largest cell.
        counts = cells.new_zeros(len(self.sizes) * _CLASSES)
        counts = counts.scatter_add_(0, cells, torch.ones_like(cells)).view(-1, _CLASSES)
        smoothed = counts + 0.5 ** (1 + torch.arange(_CLASSES, device=counts.device))
        class_bits = -(smoothed / smoothed.sum(1, keepdim=True)).log2()
        return counts, class_bits[:, self.classes] + self.plain_bits

    def estimated_bits(self) -> float:
        counts, bits = self._model()
        # Learning each probability from the numbers themselves costs about half a log.
        at_least = counts.flip(1).cumsum(1).flip(1)
        learning = (0.5 * (1 + at_least).log2() + 0.5 * (at_least > 0)).sum(1)
        overhead = (at_least[:, 1] > 0) * (learning + STEP_CODE_BITS) + 1
        return float(bits[self.owners, self._magnitudes()].sum() + overhead.sum())

    def charge(self, price: float, progress: float) -> None:
        """Add the gradient of `price` x bits."""
        # Chance dips in the histogram must not pull a number outwards.
        slopes = self._model()[1].cummax(1).values.diff(dim=1).flatten()
        lower = self.latent.detach().abs().clamp(max=_MAGNITUDES - 2).long()
        slope = slopes[self.owners * (_MAGNITUDES - 1) + lower] * self.latent.detach().sign()
        assert self.latent.grad is not None
        early = max(0, 1 - progress / _PRICE_RAMP)
        self.latent.grad.add_(slope, alpha=price * (early * self.first_price + 1 - early))

    def quantised(self) -> list[Quantised]:
        integers = self.latent.detach().round().clamp(-LARGEST_INTEGER, LARGEST_INTEGER).cpu()
        parts = zip(integers.short().split(self.sizes), self.log2_steps.tolist(), strict=True)
        return [Quantised(part.numpy(), step_code(2**log2_step)) for part, log2_step in parts]


class Levels(nn.Module):
    """Train for loss; then cluster the numbers, and tune them and the levels straight-through."""

    def __init__(self, sizes: list[int], settings: TrainingSettings, device: torch.device) -> None:
        super().__init__()
        self.sizes = sizes
        self.latent = nn.Parameter(torch.zeros(sum(sizes), device=device))
        self.levels = nn.Parameter(torch.zeros(settings.levels, device=device))
        self.is_clustered = nn.Buffer(torch.tensor(False))
        groups = [
            {"params": [self.latent], "peak": settings.learning_rate},
            {"params": [self.levels], "peak": settings.learning_rate / 20, "weight_decay": 0},
        ]
        self.optimiser = torch.optim.AdamW(
            groups, betas=(0.9, 0.95), weight_decay=settings.weight_decay, fused=True
        )

    def _nearest(self, levels: Tensor) -> Tensor:
        return torch.bucketize(self.latent.detach(), (levels[1:] + levels[:-1]).detach() / 2)

    @torch.no_grad()
    def _cluster(self) -> None:
        """Lloyd's algorithm from an even grid."""
        reach = 3 * math.sqrt(float(self.latent.square().mean()))
        levels = torch.linspace(-reach, reach, len(self.levels), device=self.latent.device)
        for _ in range(10):
            nearest = self._nearest(levels)
            counts = nearest.bincount(minlength=len(levels))
            sums = torch.zeros_like(levels).index_add_(0, nearest, self.latent)
            levels = torch.where(counts > 0, sums / counts, levels)
        self.levels.copy_(levels)
        self.is_clustered.fill_(True)

    def forward(self, progress: float) -> Sequence[Tensor]:
        if progress < _LEVELS_FROM:
            return self.latent.split(self.sizes)
        if not self.is_clustered:
            self._cluster()
        levels = self.levels.sort().values
        values = levels.index_select(0, self._nearest(levels))
        return _straight_through(values, self.latent).split(self.sizes)

    def quantised(self) -> list[Quantised]:
        code = step_code(float(self.levels.detach().abs().max()) / _LEVEL_RESOLUTION)
        units = (self.levels.detach() / step_of(code)).round().unique()
        nearest = self._nearest(units * step_of(code)).short().cpu()
        levels = tuple(units.long().tolist())
        return [Quantised(part.numpy(), code, levels) for part in nearest.split(self.sizes)]
