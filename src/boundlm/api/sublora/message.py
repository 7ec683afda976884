"""`encode` and `decode`. `docs/sublora.md` has the format."""

from binascii import crc_hqx

import torch
from torch import nn

from boundlm.api.sublora.subspace import Subspace, copy_of, places_of
from boundlm.api.sublora.wrapper import SubLoRA
from boundlm.codec.arithmetic import RangeDecoder
from boundlm.codec.message import Cursor, Section
from boundlm.codec.tensors import Quantised, decode_tensor, encode_tensor
from boundlm.codec.writing import RangeEncoder
from boundlm.support.errors import InputError

_VERSION, _CHECK_BITS = 0, 16


def _written(subspace: Subspace, tensor: Quantised) -> bytes:
    encoder = RangeEncoder()
    for number in _VERSION, subspace.rank, subspace.dimension, subspace.seed:
        encoder.natural(number)
    encoder.fixed(subspace.check, _CHECK_BITS)
    bulk = encode_tensor(encoder, Quantised(tensor.integers, tensor.step_code))
    section = Section(encoder.finish(), bulk).to_bytes()
    return section + crc_hqx(section, 0xFFFF).to_bytes(2)


def encode(wrapped: SubLoRA, *, step: float | None = None) -> bytes:
    """All that training changed, in a prefix-free code. Charge `8 * len(data)` bits for it.

    A `step` replaces that of `sublora`, in `wrapped` too. The unrounded numbers are kept.
    """
    wrapped = getattr(wrapped, "_modules", {}).get("_orig_mod", wrapped)  # Inside `torch.compile`.
    if not isinstance(wrapped, SubLoRA):
        raise InputError(f"`encode` takes what `sublora` returned, not a {type(wrapped).__name__}.")
    if step is not None:
        wrapped.set_step(step)
    wrapped.reset_buffers()
    integers, code = wrapped.rounded()
    return _written(wrapped.subspace, Quantised(integers.long().cpu().numpy(), code))


def decode(data: bytes, module: nn.Module) -> nn.Module:
    """The model to score: a trained copy of `module`, which `sublora` was given, in eval mode."""
    if not isinstance(data, bytes | bytearray | memoryview) or crc_hqx(data := bytes(data), 0xFFFF):
        raise InputError("`data` is not the bytes that `encode` returned, or they are damaged.")
    section = Section.read(Cursor(data, 0))
    decoder = RangeDecoder(section.coded)
    if decoder.natural(0) != _VERSION:
        raise InputError("`data` is in a later format. Upgrade boundlm.")
    rank, dimension, seed = (decoder.natural(0) for _ in range(3))
    subspace = Subspace(copy := copy_of(module), rank, dimension, seed)
    if decoder.fixed(0, _CHECK_BITS) != subspace.check:
        raise InputError(
            "`data` is for a module with other shapes, frozen parameters or starting values. Give "
            "the one that `sublora` was given, or build it again after the same torch.manual_seed."
        )
    tensor, _ = decode_tensor(decoder, memoryview(section.bulk), subspace.size)
    if _written(subspace, tensor) != data:
        raise InputError("`data` is not as `encode` writes it.")
    # In float64, so that the weights do not show which kernels computed them.
    with torch.no_grad():
        starts = list(places_of(copy))
        weights = subspace.weights(tensor.values().double(), starts)
        for start, weight in zip(starts, weights, strict=True):
            start.copy_(weight)
    return copy.eval()
