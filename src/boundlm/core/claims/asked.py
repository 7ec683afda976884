"""What is asked of any model, and the lines that answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from boundlm.core.claims.loss import Loss


@dataclass(frozen=True)
class Asked:
    """All that decides a certificate's lines, apart from the model."""

    unit: str = "document"
    inequality: str = "ladder"
    delta: float = 0.05
    has_marks: bool = False
    has_byte_lengths: bool = False
    """Whether the tokens are not bytes, and the text's length in bytes is known."""


@dataclass(frozen=True)
class Lines:
    shares: Mapping[str, float]
    plain: Mapping[str, Loss] = field(default_factory=dict)
    ranked: Mapping[str, Sequence[Loss]] = field(default_factory=dict)
    """One loss per ranking, ending with the top one."""
    over_base: Loss | None = None
    by_class: Mapping[str, Loss] = field(default_factory=dict)
    rankings: Sequence[tuple[int, int | None, int]] = ()
    """The rung, tier and bits of each."""
