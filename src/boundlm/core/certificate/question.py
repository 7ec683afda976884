"""What is asked of a model. It must be fixed without looking at the corpus."""

from typing import Annotated, Literal

from pydantic import Field

from boundlm.support.records import Record

Unit = Literal["document", "token"]
Inequality = Literal["ladder", "hoeffding"]
USUAL_DRAWS = 10_000


class Question(Record):
    """The claim to certify."""

    unit: Unit = "document"
    """`document` covers fresh documents; `token`, a fresh next token after the corpus so far."""
    inequality: Inequality = "ladder"
    """`hoeffding` is the published bound (Azuma's, for tokens)."""
    delta: float = Field(default=0.05, ge=1e-100, lt=1)
    """The probability that the certificate is wrong."""
    samples: Annotated[int, Field(ge=1)] | Literal["all"] | None = None
    """How many documents to draw and score, or `all` (default: all where that is cheap, and
    otherwise at least 10,000). A corpus no larger is scored whole."""

    def draws(self, documents: int) -> int | None:
        """How many draws the question allows for, or None if every document must be scored."""
        count = self.samples or USUAL_DRAWS
        return count if count != "all" and count < documents else None

    def distinct_draws(self, documents: int) -> int | None:
        """The same where no bits are charged. Gaffke's bound needs it fixed in advance."""
        return None if not self.samples and documents <= 2 * USUAL_DRAWS else self.draws(documents)
