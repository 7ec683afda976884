"""A model as the claims see it: its weights, and the bits that each of its parts is charged."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

MAX_TIERS = 4


class RankedRung(NamedTuple):
    """A rung's own order of the next tokens or, with a tier, that of the experts on it."""

    rung: int
    tier: int | None
    bits: int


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

    @cached_property
    def log2_weights(self) -> np.ndarray:
        """[experts, tiers + 1]. A rung that an expert lacks has a weight of 0."""
        table = np.full((len(self.parts), self.tiers + 1), -np.inf)
        for expert, row in enumerate(table):
            row[: 1 + len(self.parts[expert])] = np.log2(self.weights(expert))
        return table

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
    base_rung: int | None = None
    """The unchanged base, if the rungs above it are to be compared with it."""

    @property
    def trunk_rungs(self) -> int:
        return len(self.rung_bits) if self.experts is None else self.experts.trunk_rungs

    @property
    def rankings(self) -> list[RankedRung]:
        """In the order of the message, so the last is charged all of it."""
        found = [RankedRung(rung, None, bits) for rung, bits in enumerate(self.rung_bits, 1)]
        if (experts := self.experts) is not None:
            trunk, tiers = experts.trunk_rungs, range(1, experts.tiers + 1)
            found[trunk:trunk] = [RankedRung(trunk, k, experts.tier_bits(k)) for k in tiers]
        return found

    @property
    def ranking_slots(self) -> int:
        """At least the number of rankings, and known from the header, which they all pay for."""
        return len(self.rung_bits) + (0 if self.experts is None else MAX_TIERS)

    def flat(self) -> "Charges":
        """With all the experts as one rung, charged in full, on half of the trunk's weight."""
        if (experts := self.experts) is None:
            return self
        trunk, bits = experts.trunk_rungs, list(self.rung_bits)
        halves = [weight / 2 for weight in self.weights[: trunk + 1]]
        weights = [*halves, sum(halves), *self.weights[trunk + 1 :]]
        bits.insert(trunk, experts.tier_bits(MAX_TIERS))
        base = self.base_rung and self.base_rung + (self.base_rung > trunk)
        return Charges(self.vocabulary, weights, bits, self.alpha, None, base)
