"""The families of transformers models whose rows meet only in attention, which is then ours."""

from typing import Any

from torch import Tensor

from boundlm.errors import InputError, UnsoundModelError
from boundlm.models.blocks import Block

ENFORCED = (
    "gemma",
    "gemma2",
    "gemma3_text",
    "gpt2",
    "gpt_neox",
    "granite",
    "llama",
    "mistral",
    "olmo2",
    "opt",
    "phi",
    "phi3",
    "qwen2",
    "qwen3",
    "smollm3",
)
"""Add one only after reading its `forward`, and give it a row in the tests' tiny bases."""


def _attend(
    _: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    block: Block,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_others: Any,
) -> tuple[Tensor, None]:
    """Like transformers' default, `sdpa`, it leaves out Gemma 2's cap on attention scores."""
    query, key, value = (x[0].transpose(0, 1) for x in (query, key, value))
    return block.attend(query, key, value, scaling, sliding_window)[None], None


def attend_in_blocks(model: Any) -> None:
    from transformers import AttentionInterface

    AttentionInterface.register("boundlm", _attend)
    model.config._attn_implementation = "boundlm"


def cannot_tune(name: str) -> InputError:
    return UnsoundModelError(
        f"{name} can be evaluated as it is, but not tuned: boundlm cannot make sure that, with "
        "other weights, its scores would not depend on later tokens. Use a base of one of these "
        f"types: {', '.join(ENFORCED)}."
    )
