"""What is asked of a model. It must be fixed without looking at the corpus."""

from typing import Annotated, Literal

from pydantic import Field

from boundlm.records import Record

Unit = Literal["document", "token"]
Inequality = Literal["ladder", "hoeffding"]


class Question(Record):
    """The claim to certify."""

    unit: Unit = "document"
    """`document` covers fresh documents; `token`, a fresh next token after the corpus so far."""
    inequality: Inequality = "ladder"
    """`hoeffding` is the published bound (Azuma's, for tokens)."""
    delta: float = Field(default=0.05, ge=1e-100, lt=1)
    """The probability that the certificate is wrong."""
    samples: Annotated[int, Field(ge=1)] | Literal["all"] = 10_000
    """How many documents to draw and score, or `all`. A corpus no larger is scored whole."""

    def draws(self, documents: int) -> int | None:
        """How many draws to make, or None to score every document."""
        return self.samples if self.samples != "all" and self.samples < documents else None
