"""What is asked of any model, and the lines that answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from boundlm.core.claims.inequalities import Inequality
from boundlm.core.claims.loss import Loss
from boundlm.core.claims.units import Unit

if TYPE_CHECKING:
    from boundlm.core.claims.ladder import Ladder


@dataclass(frozen=True)
class Asked:
    """All that decides a certificate's lines, apart from the model."""

    unit: Unit
    inequality: Inequality
    delta: float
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

    @property
    def ladder(self) -> "Ladder | None":
        loss = self.plain.get("bits_per_token")
        return cast("Ladder", loss) if loss and loss.is_ladder else None
