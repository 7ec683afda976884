"""Several models on the same documents: every pair, and those that none is proved to beat."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import model_validator

from boundlm.core.certificate.fields import Part, Proved
from boundlm.core.certificate.outcome import Interval, Verdict
from boundlm.core.certificate.record import Claim, CorpusSummary, ModelSummary

MOST_MODELS = 26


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
