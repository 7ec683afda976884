"""Which of two models is better on fresh documents, and how alike their predictions are."""

from typing import Literal

from boundlm.core.certificate.fields import Part, Proved
from boundlm.core.certificate.outcome import Outcome
from boundlm.core.certificate.record import Claim, CorpusSummary, ModelSummary, Typical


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
