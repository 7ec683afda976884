"""Which of two or more models is better on fresh documents, and how alike two of them are."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import model_validator

from boundlm.core.certificate.fields import Part, Proved
from boundlm.core.certificate.outcome import Interval, Outcome, Verdict
from boundlm.core.certificate.record import Claim, CorpusSummary, ModelSummary, Typical

MOST_MODELS = 26


class Agreement(Part):
    """A document's share of scored positions at which both models rank the same token first."""

    lower: Proved[float]
    empirical: Proved[float]


class Comparison(Outcome, Claim):
    """With probability `1 - delta`, all of its bounds hold, under `assumptions`."""

    kind: Proved[Literal["comparison"]]
    models: Proved[tuple[ModelSummary, ModelSummary]]
    corpora: Proved[tuple[CorpusSummary, CorpusSummary]]
    """The same documents in each model's tokens."""
    losses: Proved[tuple[float, float]]
    """Measured. Only a document that a model's tokens cannot spell is capped here."""
    counts_end: Proved[bool | None] = None
    """Whether the losses include the end marker. In format 2 they always do."""
    agreement: Proved[Agreement | None] = None
    kl: Proved[Typical | None] = None
    """A document's mean of `sum p_B log2(p_B / p_A)`. Its `empirical` is over all finite ones."""


class Pair(Part):
    a: Proved[str]
    b: Proved[str]
    difference: Proved[Interval]
    """Positive when `a` is better."""
    verdict: Proved[Verdict]

    def decided(self) -> dict[str, Any]:
        return {"verdict": self.difference.verdict}


def unbeaten_among(names: Sequence[str], pairs: Sequence[Pair]) -> tuple[str, ...]:
    beaten = {{"A": pair.b, "B": pair.a}.get(pair.verdict) for pair in pairs}
    return tuple(name for name in names if name not in beaten)


class Ranking(Claim):
    """With probability `1 - delta`, all `pairs` hold, so every best model is among `unbeaten`."""

    kind: Proved[Literal["ranking"]]
    names: Proved[tuple[str, ...]]
    """All different. Like `models`, `corpora` and `losses`, they are in the order given."""
    models: Proved[tuple[ModelSummary, ...]]
    corpora: Proved[tuple[CorpusSummary, ...]]
    losses: Proved[tuple[float, ...]]
    """Measured. Only a document that a model's tokens cannot spell is capped here."""
    counts_end: Proved[bool]
    """Whether the losses include the end marker, as they do if all models have the same one."""
    unit: Proved[str]
    cap: Proved[float]
    pairs: Proved[tuple[Pair, ...]]
    unbeaten: Proved[tuple[str, ...]]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.format < 3 or not 2 <= len(self.models) == len(self.corpora) <= MOST_MODELS:
            raise ValueError(f"a ranking is of format 3, on 2 to {MOST_MODELS} models and corpora")
        return self

    def decided(self) -> dict[str, Any]:
        return {"unbeaten": unbeaten_among(self.names, self.pairs)}
