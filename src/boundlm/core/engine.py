"""The seam to a model of no bits: an engine runs it in its own library, and claims see scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from boundlm.corpus.batches import Floats, Ints
from boundlm.corpus.passages import Passage
from boundlm.corpus.tokenizer import Tokenizer


@dataclass(frozen=True)
class Predictions:
    """One entry for each scored id, passage after passage."""

    log2_probs: Floats
    ranks: Ints | None = None
    """How many ids come before the true one, ties going to the lower id. Exact below 100."""
    likeliest: Ints | None = None
    """The id that is ranked first."""


class Engine(ABC):
    pins: dict[str, Any]
    """Fields of the certificate's `model`: name, sha256, engine, dtype, and any of revision,
    subfolder, quantisation and made_for."""
    tokenizer: Tokenizer
    """The corpus is read in its ids."""
    context: int
    """The most ids that one pass reads."""
    seconds_per_token: float
    """Nominal, so that the plan is the same on every machine."""
    tolerance_bits: float
    """How far its precision lets one token's loss move, as a rule, with kernels and shapes."""
    base: "Engine | None" = None
    """An adapter's base, untouched."""
    has_distributions: bool = True
    """Whether it sees the logits. If not, it gives neither ranks nor `distributions`."""
    identity: str = ""
    """Whatever else its scores depend on, for saved work alone."""
    has_prefixes: bool = True
    """Whether it can score any prefix of a passage, so that its causality can be checked."""
    scores_end: bool = True
    """False if it cannot score the end marker, which is then left out of its passages."""

    @abstractmethod
    def predict(self, passages: Sequence[Passage], ranked: bool) -> Predictions:
        """`ranked` asks for `ranks` and `likeliest` too."""

    def distributions(self, passages: Sequence[Passage]) -> Iterator[np.ndarray]:
        """Natural log-probabilities of every id, a row for each scored id in order, in blocks."""
        raise NotImplementedError
