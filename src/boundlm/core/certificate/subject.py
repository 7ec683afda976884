"""What is certified. Issuing asks it for scores, lines and a summary, and knows no more of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from boundlm.core.certificate.plan import Cost
from boundlm.core.certificate.record import Bound, Improvement, ModelSummary
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.claims.lines import Asked, Lines
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import Census, Scores
from boundlm.corpus.batches import Batch, Ints
from boundlm.corpus.store import Corpus
from boundlm.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Setting:
    """The documents that are certified, and what is asked about them."""

    corpus: Corpus
    documents: Ints
    asked: Asked
    format: int = 2


@dataclass(frozen=True)
class Findings:
    model: ModelSummary
    bounds: dict[str, Bound]
    improvement: Improvement | None = None


class Subject(ABC):
    sha256: str
    """The draws follow from it."""
    pins: dict[str, Any]
    """The fields of the model's summary that do not depend on the corpus."""
    first_format: int = 2
    """The earliest format of certificate that can be about it."""
    tokenizer: str
    tokenizer_sha256: str
    vocabulary: int
    handicaps: tuple[str, ...] = ()
    """The ways in which its base is read worse than by the fixed rule, each to follow "it"."""
    is_enforced: bool
    """Whether it is causal by construction, and not on the word of whoever made its base."""

    def check_fit(self, corpus: Corpus, asked: Asked) -> None:
        info = corpus.info
        if (info.tokenizer_sha256, info.vocabulary) != (self.tokenizer_sha256, self.vocabulary):
            raise InputError(f"The corpus must be prepared with the tokenizer {self.tokenizer}.")

    @abstractmethod
    def costs(self, setting: Setting, mean_length: float) -> tuple[Cost, list[Cost]]:
        """What `choose_plan` asks for."""

    @abstractmethod
    def score(self, batch: Batch, corpus: Corpus, asked: Asked) -> Scores: ...

    @abstractmethod
    def census(self, setting: Setting, work: SharedWork, parts_in_full: int) -> Census: ...

    @abstractmethod
    def lines(self, setting: Setting, sample: Sample) -> Lines: ...

    @abstractmethod
    def findings(
        self, setting: Setting, sample: Sample, lines: Lines, bounds: dict[str, Bound]
    ) -> Findings:
        """The model's summary, and `bounds` with the figures that stand beside them."""
