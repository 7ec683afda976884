"""Choosing each tensor's step so that the message has a given length."""

import math

import numpy as np
import torch
from torch import Tensor

from boundlm.codec.message import Section
from boundlm.codec.tensors import LARGEST_INTEGER, STEP_CODE_BITS, Quantised, step_code, step_of
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.predictors.network.backbone import Changes, LowRank, tensors_of
from boundlm.predictors.network.layout import Layout
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import NetworkSpec
from boundlm.predictors.pretrained.backbone import Pretrained
from boundlm.predictors.pretrained.library import guarded
from boundlm.support.progress import progress_bar

_TEXTS, _TOKENS, _SAMPLE = 8, 64, 1 << 16
_VECTOR_OCTAVES, _TOLERANCE = 2, 0.01
_OCTAVES_FINER, _OCTAVES_COARSER = 8, 4


class _Unrounded:
    """One tensor of the message."""

    def __init__(self, values: Tensor, gradient: Tensor, is_vector: bool) -> None:
        self.values, self.is_vector, count = values, is_vector, values.numel()
        self.spread = max(float(values.norm()) / math.sqrt(count), 1e-30)
        # On the model's own samples, the gradient's square estimates the Fisher information.
        self.sensitivity = float(gradient.norm()) ** 2 / count
        self._finest_code = max(0, step_code(float(values.abs().max()) / LARGEST_INTEGER) - 1)
        flat = values.flatten().numpy()
        self._sample = flat if count <= _SAMPLE else np.random.default_rng(0).choice(flat, _SAMPLE)

    def code(self, relative_octaves: float) -> int:
        return min(step_code(self.spread * 2.0**relative_octaves), self._finest_code)

    def size_bits(self, code: int) -> float:
        """About. A gamma code learns each number's length and second digit, and spells the rest."""
        sizes = np.abs(np.rint(self._sample / step_of(code))).astype(np.int64)
        if not sizes.any():
            return 1.0
        spelled = np.maximum(np.frexp(sizes + 1)[1] - 2, 0)
        counts = np.bincount(2 * spelled + (sizes + 1 >> spelled))
        shares, count = counts[counts > 0] / len(sizes), self.values.numel()
        each = -shares @ np.log2(shares) + spelled.mean() + (sizes > 0).mean()
        return STEP_CODE_BITS + each * count + len(shares) * math.log2(1 + count / len(shares)) / 2

    def rounded(self, code: int) -> Quantised:
        integers = (self.values / step_of(code)).round_().to(torch.int16)
        return Quantised(integers.flatten().numpy(), code)


def _own_text(model: Pretrained, tokenizer: Tokenizer) -> Tensor:
    """[texts, tokens + 1] ids, sampled from the model itself."""
    from transformers import GenerationConfig

    # In place of the published settings, which may sharpen the samples or stop them early.
    model.model.generation_config = GenerationConfig(
        do_sample=True,
        top_k=0,
        max_new_tokens=min(_TOKENS, model.longest_context),
        suppress_tokens=list(range(tokenizer.size, model.head.shape[0])) or None,
    )
    ids = torch.full((_TEXTS, 1), tokenizer.end_of_text)
    with guarded("Cannot sample from the model"):
        torch.default_generator.manual_seed(0)
        return model.model.generate(ids, attention_mask=torch.ones_like(ids), use_cache=True)


def _weighed(model: Pretrained, changes: Changes, tokenizer: Tokenizer) -> list[_Unrounded]:
    """In the message's order, each with what its rounding would cost. No corpus is read."""
    ids, sites = _own_text(model, tokenizer), [site for site in model.sites if site in changes]
    weights = [model.parameter(site).requires_grad_() for site in sites]
    with torch.enable_grad():
        logits = model.model(input_ids=ids[:, :-1], use_cache=False).logits[..., : tokenizer.size]
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    model.requires_grad_(False)
    tensors = []
    for site, gradient in zip(sites, gradients, strict=True):
        change, parts = changes[site], [gradient.T if site.transposed else gradient]
        if isinstance(change, LowRank):
            parts = [change.up.T @ parts[0], parts[0] @ change.down.T]
        for values, part in zip(tensors_of(change), parts, strict=True):
            tensors.append(_Unrounded(values, part, len(site.shape) == 1))
    return tensors


def _relative_octaves(tensors: list[_Unrounded]) -> np.ndarray:
    """log2 of each step over its tensor's spread, up to one shift for all.

    For a given length, the loss is least when every number's rounding costs the same: when the
    step is in proportion to 1 / sqrt(sensitivity). The limits guard against a noisy estimate.
    """
    costs = np.array([tensor.sensitivity * tensor.spread**2 for tensor in tensors])
    octaves = -np.log2(np.maximum(costs, costs.max() * 1e-12 + 1e-100)) / 2
    octaves -= np.average(octaves, weights=[tensor.values.numel() for tensor in tensors])
    coarsest = [-_VECTOR_OCTAVES if tensor.is_vector else _OCTAVES_COARSER for tensor in tensors]
    return np.clip(octaves, -_OCTAVES_FINER, coarsest)


def _step_codes(tensors: list[_Unrounded], size_bits: float) -> list[int]:
    """The steps at which the coded tensors come closest to `size_bits`."""
    octaves = _relative_octaves(tensors)

    def codes(shift: float) -> list[int]:
        return [tensor.code(own + shift) for tensor, own in zip(tensors, octaves, strict=True)]

    def excess(shift: float) -> float:
        return sum(map(_Unrounded.size_bits, tensors, codes(shift))) - size_bits

    fine, coarse = -24.0, 24.0
    for _ in range(20):
        middle = (fine + coarse) / 2
        fine, coarse = (middle, coarse) if excess(middle) > 0 else (fine, middle)
    return codes(min(fine, coarse, key=lambda shift: abs(excess(shift))))


def coded_section(
    spec: NetworkSpec, model: Pretrained, changes: Changes, tokenizer: Tokenizer, size_bits: float
) -> Section:
    """`size_bits` is the length to aim at."""
    layout = Layout(model, spec.parameterisation, spec.seed)
    with progress_bar("Weighing the tensors", None):
        numbers = _weighed(model, changes, tokenizer)

    def coded(aim_bits: float) -> Section:
        rounded = map(_Unrounded.rounded, numbers, _step_codes(numbers, aim_bits))
        tensors = [
            next(rounded) if site in changes else Quantised.zeros(size)
            for site, size in zip(layout.owners, layout.sizes, strict=True)
        ]
        return encode_network(spec, tensors)

    with progress_bar("Coding", None):
        aim_bits = size_bits - encode_network(spec).size_bits
        section = coded(aim_bits)
        miss_bits = section.size_bits - size_bits
        return coded(aim_bits - miss_bits) if abs(miss_bits) > _TOLERANCE * size_bits else section
