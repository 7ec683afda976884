"""The model file of a replayed fine-tune: a charged recipe, and what travels beside it for free."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field
from safetensors import SafetensorError
from safetensors.numpy import load, save

from boundlm.codec.container import sealed, unsealed
from boundlm.codec.message import Given, varint
from boundlm.corpus.splits import shuffled
from boundlm.corpus.store import Corpus, Ints
from boundlm.support.errors import InputError
from boundlm.support.records import Record

_Count = Annotated[int, Field(ge=0, lt=1 << 32)]
_VERSION_BITS = 2
"""Messages of formats 1 and 2 begin with 0 and 10, and these with 11."""
CHANGES_BITS = 2
"""After those, 11 is kept for messages in which a verifier changed some roundings."""
SCALE = 2
"""What the product of an adapter's two factors is multiplied by."""
_CLOSE_CALLS = "close_calls"


def gamma_bits(number: int) -> int:
    """The length of Elias's code, for numbers from 1."""
    return 2 * number.bit_length() - 1


def round_bits(number: int, usual_digits: int) -> int:
    """The length of a code that is short for round numbers of about so many binary digits."""
    offset = number.bit_length() - usual_digits
    significant = len(f"{number:b}"[1:].rstrip("0"))
    return 3 + max(2 * offset, -2 * offset - 1) // 4 + max(1, 2 * significant)


class ReplayRecipe(Record):
    """The message. With the base and the training documents, it decides every weight."""

    steps: _Count
    certifying: _Count = Field(ge=1)
    held_out: _Count = 0
    seed: _Count = 0
    rank: int = Field(default=8, ge=1, le=256)
    rate: int = Field(default=0, ge=-40, le=40)
    """The learning rate is the usual one for the base, times the root of 2 to this."""
    batch_tokens: int = Field(default=512, ge=1, le=1 << 20)

    def split(self, corpus: Corpus, is_original: np.ndarray) -> tuple[Ints, Ints]:
        """The documents that train and those that certify, in the shuffle's order.

        Memorising costs no bits here, so copies are left out however few they are.
        """
        order = shuffled(corpus)[: max(len(corpus) - self.held_out, 0)]
        order = order if corpus.info.reading.duplicates == "keep" else order[is_original[order]]
        if len(order) <= self.certifying:
            raise InputError("A fine-tune needs a document to train on, and others to prove it.")
        return order[: -self.certifying], order[-self.certifying :]

    @property
    def size_bits(self) -> int:
        bits = _VERSION_BITS + round_bits(self.steps, 8) + round_bits(self.certifying, 10)
        if self == ReplayRecipe(steps=self.steps, certifying=self.certifying):
            return bits + 1
        bits += 2 + round_bits(self.rank, 5) + round_bits(self.batch_tokens, 11)
        numbers = max(2 * self.rate, -2 * self.rate - 1), self.held_out, self.seed
        return bits + sum(gamma_bits(number + 1) for number in numbers)


class _Header(Record):
    given: Given
    recipe: ReplayRecipe
    documents_sha256: str


@dataclass(frozen=True, eq=False)
class ReplayFile:
    given: Given
    recipe: ReplayRecipe
    documents_sha256: str
    """Of the corpus that it was trained on, in any order."""
    weights: dict[str, np.ndarray]
    """By peft's names."""
    close_calls: np.ndarray
    """Each is twice the number of a rounding, plus 1 if it went up."""
    content: bytes
    version = 3

    @classmethod
    def of(cls, weights: dict[str, np.ndarray], close_calls: list[int], **header: Any) -> Self:
        named = _Header(**header).model_dump_json(exclude_defaults=True).encode()
        tensors = save({**weights, _CLOSE_CALLS: np.array(close_calls, np.int64)})
        return cls.from_bytes(sealed(cls.version, varint(len(named)) + named + tensors))

    def to_bytes(self) -> bytes:
        return self.content

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        cursor = unsealed(data, cls.version)
        header = _Header.checked(cursor.take(cursor.varint()), "its preamble")
        try:
            weights = load(data[cursor.place :])
            close_calls = weights.pop(_CLOSE_CALLS)
        except (SafetensorError, KeyError):
            raise InputError("its weights cannot be read") from None
        is_plain = close_calls.dtype == np.int64 and close_calls.ndim == 1
        if not is_plain or {str(x.dtype) for x in weights.values()} != {"float32"}:
            raise InputError("its weights or close calls are of the wrong type")
        if header.given.base is None or header.given.labels:
            raise InputError("only a language model with a base can be replayed")
        return cls(**dict(header), weights=weights, close_calls=close_calls, content=data)

    def write_adapter(self, folder: Path) -> None:
        """As peft saves one. A local base goes by its hash, in place of a revision."""
        given, rank = self.given, self.recipe.rank
        layers = {name.removeprefix("base_model.model.").rsplit(".", 2)[0] for name in self.weights}
        settings = {
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": given.base,
            "revision": given.base_revision or given.base_sha256,
            "r": rank,
            "lora_alpha": SCALE * rank,
            "target_modules": sorted(layers),
            "fan_in_fan_out": any(layer.endswith(".c_attn") for layer in layers),
            "inference_mode": True,
        }
        (folder / "adapter_config.json").write_text(json.dumps(settings, indent=2) + "\n")
        (folder / "adapter_model.safetensors").write_bytes(save(self.weights, {"format": "pt"}))
