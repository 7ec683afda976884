"""Choosing each tensor's step so that the message has a given length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from boundlm.codec.message import Section
from boundlm.codec.tensors import LARGEST_INTEGER, STEP_CODE_BITS, Quantised, step_code, step_of
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.interop.sensitivity import sensitivities
from boundlm.predictors.network.backbone import Changes, tensors_of
from boundlm.predictors.network.layout import Layout
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import NetworkSpec
from boundlm.predictors.pretrained.backbone import Pretrained
from boundlm.support.progress import progress_bar

# Smaller tensors go through the adaptive coder, and are small enough to be counted exactly.
_SAMPLE = 1 << 18
_LANE_OVERHEAD = 1.0015
_VECTOR_OCTAVES, _TOLERANCE = 2, 0.01
_OCTAVES_FINER, _OCTAVES_COARSER = 8, 4


def _entropy_bits(symbols: np.ndarray) -> tuple[float, int]:
    """In total, and how many different symbols there are."""
    counts = np.bincount(symbols - symbols.min())
    counts = counts[counts > 0]
    return float(counts @ np.log2(len(symbols) / counts)), len(counts)


def _adaptive_bits(integers: np.ndarray) -> float:
    """A gamma code learns each number's length and second digit, and spells out the rest."""
    shifted = np.abs(integers) + 1
    spelled = np.maximum(np.frexp(shifted)[1] - 2, 0)
    learned, kinds = _entropy_bits(2 * spelled + (shifted >> spelled))
    learning = kinds * math.log2(1 + len(integers) / kinds) / 2
    return learned + learning + int(spelled.sum()) + np.count_nonzero(integers)


@dataclass(eq=False)
class UnroundedTensor:
    """One tensor of the message, before rounding."""

    values: Tensor
    sensitivity: float
    is_vector: bool
    _sizes_bits: dict[int, float] = field(default_factory=dict)

    @cached_property
    def _sample(self) -> np.ndarray:
        values = self.values.numpy()
        if values.size <= _SAMPLE:
            return values.ravel()
        places = np.random.default_rng(0).integers(values.size, size=_SAMPLE)
        return values[np.unravel_index(places, values.shape)]

    @cached_property
    def spread(self) -> float:
        return max(float(self.values.norm()) / math.sqrt(self.values.numel()), 1e-30)

    @cached_property
    def _finest_code(self) -> int:
        return max(0, step_code(float(self.values.abs().max()) / LARGEST_INTEGER) - 1)

    def code(self, relative_octaves: float) -> int:
        return min(step_code(self.spread * 2.0**relative_octaves), self._finest_code)

    def size_bits(self, code: int) -> float:
        if code not in self._sizes_bits:
            integers = np.rint(self._sample / step_of(code)).astype(np.int64)
            if not integers.any():
                size_bits = 1.0
            elif self.values.numel() < _SAMPLE:
                size_bits = STEP_CODE_BITS + _adaptive_bits(integers)
            else:
                sampled, kinds = _entropy_bits(integers)
                size_bits = sampled * self.values.numel() / _SAMPLE * _LANE_OVERHEAD + 12 * kinds
            self._sizes_bits[code] = size_bits
        return self._sizes_bits[code]

    def rounded(self, code: int) -> Quantised:
        integers = (self.values / step_of(code)).round_().to(torch.int16)
        return Quantised(integers.flatten().numpy(), code)


def _relative_octaves(tensors: Sequence[UnroundedTensor]) -> np.ndarray:
    """log2 of each step over its tensor's spread, up to one shift for all.

    For a given length, the loss is least when every number's rounding costs the same: when the
    step is in proportion to 1 / sqrt(sensitivity). The limits guard against a noisy estimate.
    """
    costs = np.array([tensor.sensitivity * tensor.spread**2 for tensor in tensors])
    octaves = -np.log2(np.maximum(costs, costs.max() * 1e-12 + 1e-100)) / 2
    octaves -= np.average(octaves, weights=[tensor.values.numel() for tensor in tensors])
    coarsest = [-_VECTOR_OCTAVES if tensor.is_vector else _OCTAVES_COARSER for tensor in tensors]
    return np.clip(octaves, -_OCTAVES_FINER, coarsest)


def _step_codes(tensors: Sequence[UnroundedTensor], size_bits: float) -> list[int]:
    """The steps at which the coded tensors come closest to `size_bits`."""
    octaves = _relative_octaves(tensors)

    def codes(shift: float) -> list[int]:
        return [tensor.code(own + shift) for tensor, own in zip(tensors, octaves, strict=True)]

    def excess(shift: float) -> float:
        return sum(map(UnroundedTensor.size_bits, tensors, codes(shift))) - size_bits

    fine, coarse = -24.0, 24.0
    for _ in range(20):
        middle = (fine + coarse) / 2
        fine, coarse = (middle, coarse) if excess(middle) > 0 else (fine, middle)
    return codes(min(fine, coarse, key=lambda shift: abs(excess(shift))))


def coded_section(
    spec: NetworkSpec, model: Pretrained, changes: Changes, tokenizer: Tokenizer, size_bits: float
) -> Section:
    """`size_bits` is the length to aim at."""
    with progress_bar("Weighing the tensors", None):
        weighed = sensitivities(model, changes, tokenizer.size, tokenizer.end_of_text)
        numbers: list[UnroundedTensor] = []
        for site in filter(changes.__contains__, model.sites):
            for values, sensitivity in zip(tensors_of(changes[site]), weighed[site], strict=True):
                numbers.append(UnroundedTensor(values, sensitivity, len(site.shape) == 1))
    layout = Layout(model, spec.parameterisation, spec.seed)

    def coded(aim_bits: float) -> Section:
        rounded = map(UnroundedTensor.rounded, numbers, _step_codes(numbers, aim_bits))
        tensors = [
            next(rounded) if site in changes else Quantised.zeros(size)
            for site, size in zip(layout.owners, layout.sizes, strict=True)
        ]
        return encode_network(spec, tensors)

    with progress_bar("Coding", None):
        aim_bits = size_bits - encode_network(spec).size_bits
        section = coded(aim_bits)
        # The estimate of a length is rough only for small tensors, which are quick to code again.
        miss_bits = section.size_bits - size_bits
        return coded(aim_bits - miss_bits) if abs(miss_bits) > _TOLERANCE * size_bits else section
