"""What a message says about a network, apart from its numbers. Recipes use the same records."""

from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from boundlm.support.records import Record

MAX_WEIGHTS = 1 << 31
MAX_CONTEXT = 1 << 14
MAX_DEPTH = 1024
FAIR_CONTEXT = 1024
"""A base that reads fewer tokens at a time, and could read more, is handicapped."""
_BASE_CONTEXT = 2048

Role = Literal["embedding", "query", "key", "value", "attention", "mlp", "head", "vector"]
ROLES: tuple[Role, ...] = get_args(Role)

Structure = Literal["dense", "lora", "kronecker", "monarch", "factors"]
STRUCTURES: tuple[Structure, ...] = get_args(Structure)
"""A message holds a place in this list, so append only."""
Start = Literal["scratch", "base", "random", "checkpoint"]


class Architecture(Record):
    """A transformer built from a seed."""

    style: Literal["gpt2", "rotary", "copying"] = "rotary"
    """`gpt2` is the paper's. `rotary` has rotary positions, shifted inputs and an untied head.
    `copying` has rotary's layers, and then attention that copies from the start."""
    layers: int = Field(ge=1, le=96)
    width: int = Field(ge=2, le=8192)
    heads: int = Field(ge=1, le=256)

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % (self.heads * (1 if self.style == "gpt2" else 2)):
            raise ValueError("the width must be a multiple of 2 x heads (for gpt2, of heads)")
        if self.style == "copying" and self.width % 16:
            raise ValueError("a copying network's width must be a multiple of 16")
        return self

    def weights(self, vocabulary: int, context: int) -> int:
        outer = vocabulary + (context if self.style == "gpt2" else vocabulary)
        outer += (vocabulary + 3 * self.width + 27) * (self.style == "copying")
        return self.width * (12 * self.layers * self.width + outer)


class Parameterisation(Record):
    """How the message's numbers become changes to a network's weights."""

    structure: Structure = "dense"
    """The form of the change to each matrix."""
    rank: int = Field(default=1, ge=1, le=1024)
    """The rank of `lora` and `factors`, or the number of `kronecker` terms."""
    roles: tuple[Role, ...] = ()
    """Which weights may change. `attention` is its output matrix; `vector`, norms and biases."""
    dimension: int = Field(default=0, ge=0, le=1 << 24)
    """If positive, all changes come from this many numbers, through a random projection."""

    @property
    def label(self) -> str:
        rank = "" if self.structure in ("dense", "monarch") else f"rank-{self.rank} "
        subspace = f" in a subspace of {self.dimension:,}" if self.dimension else ""
        return f"{rank}{self.structure} changes{subspace} on {', '.join(self.roles)}"


class NetworkSpec(Record):
    start: Start
    """`scratch` and `random` (the base's architecture) are seeded; `checkpoint` starts at zero."""
    architecture: Architecture | None = None
    """For `scratch`."""
    config: str | None = Field(default=None, max_length=8192)
    """For `checkpoint`: the transformers configuration, as JSON."""
    depth: int = Field(default=0, ge=0, le=MAX_DEPTH)
    """For a classifier: if positive, only so many of the base's blocks are used."""
    opening: int | None = Field(default=None, ge=0)
    """The token read before a document, where that is not the usual one."""
    context: int = Field(ge=1, le=MAX_CONTEXT)
    stride: int = Field(ge=1)
    seed: int = Field(default=0, ge=0, lt=1 << 32)
    on_table: bool = False
    """Whether the logits of the table under this rung are added to the network's."""
    parameterisation: Parameterisation = Parameterisation()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.stride > self.context:
            raise ValueError(f"the stride must be at most the context, {self.context}")
        if (self.start == "scratch") != (self.architecture is not None):
            raise ValueError("an architecture goes with a start from scratch, and with no other")
        if (self.start == "checkpoint") != (self.config is not None):
            raise ValueError("a configuration goes with a checkpoint, and with no other start")
        return self


def base_spec(longest_context: int) -> NetworkSpec:
    """The one rule by which a published model is read, so that no author can choose a worse one."""
    context = min(longest_context, _BASE_CONTEXT)
    return NetworkSpec(start="base", context=context, stride=-(-context // 2))
