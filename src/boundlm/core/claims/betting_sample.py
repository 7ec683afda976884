"""Means by the betting bound, which allows tokens, repeats and any number of draws."""

from boundlm.bounds.betting import Evidence, Floats, soften, softened_sum
from boundlm.core.claims.sample import MeanEvidence, Sample


class BettingSample(Sample):
    def for_messages(self, delta: float) -> float:
        """The model decides what is cheap enough to score in full, so the draws keep their half."""
        return delta if self.asked_draws is None else delta / 2

    def of_census(self, softened_mean: Floats, delta: float) -> Evidence:
        return Evidence.of_all(softened_mean, self.units, self.for_messages(delta))

    def evidence(self, values: Floats, delta: float) -> MeanEvidence:
        """A row may also hold 64 values that were softened token by token."""
        if self.is_drawn:
            softened = soften(values) if values.ndim == 1 else values
            return Evidence.of_draws(softened, self.units, delta)
        softened = softened_sum(values) / len(values) if values.ndim == 1 else self.mean(values)
        return self.of_census(softened, delta)

    def of_hits(self, rates: Floats, delta: float) -> MeanEvidence:
        # Each token's hit is 0 or 1, and must be softened before a document is averaged.
        return self.evidence(rates[:, None] * soften(1.0) if self.unit == "token" else rates, delta)
