"""A model as the claims see it: its weights, and the bits that each of its parts is charged."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ExpertCharges:
    trunk_rungs: int
    trunk_bits: int
    """The header, the rungs under the experts, and the router."""
    fee_bits: int
    parts: Sequence[Sequence[float]]
    """Per expert: how its rungs divide the weight that the trunk leaves."""
    own_bits: Sequence[Sequence[int]]
    """Per expert: its own bytes up to the end of each of its rungs."""

    def weights(self, expert: int) -> list[float]:
        """The trunk's first."""
        trunk = 2.0**-self.fee_bits
        return [trunk, *((1 - trunk) * part for part in self.parts[expert])]

    @property
    def tiers(self) -> int:
        return max(map(len, self.own_bits))

    def tier_bits(self, tier: int) -> int:
        """What it takes to use every expert's rung number `tier`, counted from 1."""
        return self.trunk_bits + sum(ends[:tier][-1] for ends in self.own_bits)


@dataclass(frozen=True)
class Charges:
    vocabulary: int
    weights: Sequence[float]
    """Of the uniform model and the rungs."""
    rung_bits: Sequence[int]
    """The message up to the end of each rung."""
    alpha: float = 0.1
    experts: ExpertCharges | None = None
