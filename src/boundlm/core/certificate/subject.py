"""What is certified. Issuing asks it for scores, lines and a summary, and knows no more of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from boundlm.core.certificate.assumptions import Assumed, about_the_model
from boundlm.core.certificate.record import Bound, CorpusSummary, Improvement, ModelSummary
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.claims.asked import Asked, Lines
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import Census, Scores
from boundlm.corpus.batches import Batch, Ints
from boundlm.corpus.store import Corpus
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.support.errors import InputError


class Cost(NamedTuple):
    seconds_per_token: float
    values_per_document: float = 0


class Setting(NamedTuple):
    """The documents that are certified, and what is asked about them."""

    corpus: Corpus
    documents: Ints
    asked: Asked


@dataclass(frozen=True)
class Findings:
    model: ModelSummary
    bounds: dict[str, Bound]
    improvement: Improvement | None = None


def with_bytes(scores: Scores, corpus: Corpus, documents: Ints) -> Scores:
    if corpus.byte_lengths is None or corpus.decodes_back is None:
        return scores
    lengths, decodes_back = corpus.byte_lengths[documents], corpus.decodes_back[documents]
    return replace(scores, byte_lengths=lengths, decodes_back=decodes_back)


class Subject(ABC):
    pins: dict[str, Any]
    """The fields of the model's summary that do not depend on the corpus."""
    tokenizer: Tokenizer
    bits: int = 0
    """What the whole model is charged."""
    sample: type[Sample]
    """How its means are bounded."""
    leading_parts: int = 0
    """How many parts of it could have their gains from every document, when others are drawn."""
    first_format: int = 2
    """The earliest format of certificate that can be about it."""
    handicaps: tuple[str, ...] = ()
    """The ways in which its base is read worse than by the fixed rule, each to follow "it"."""
    tolerance_bits: float = 0.0
    """How far one token's loss moves, as a rule, from one processor to another."""

    @property
    def identity(self) -> ModelSummary:
        return ModelSummary(**self.pins, rungs=())

    def conditions(self, model: ModelSummary) -> Assumed:
        """What a claim about it takes on trust. `model` is its summary in that claim."""
        return about_the_model(model)

    def check_fit(self, corpus: Corpus, asked: Asked) -> None:
        info, own = corpus.info, self.tokenizer
        if (info.tokenizer_sha256, info.vocabulary) != (own.sha256, own.size):
            raise InputError(f"The corpus must be prepared with the tokenizer {own.name}.")

    @property
    def key(self) -> object:
        """All that its scores depend on, for saved work."""
        return self.pins

    def token_log2_probs(self, batch: Batch) -> np.ndarray:
        """What stands for it in a comparison: one for each token, and 0 where none is scored."""
        raise InputError("A comparison is of language models, not of classifiers.")

    def certifying(self, corpus: Corpus) -> Ints | None:
        """If its weights came uncharged from this corpus: the only documents that can prove it."""
        return None

    def covered(self, corpus: CorpusSummary) -> CorpusSummary:
        return corpus  # A replay adds the copies that it leaves out itself.

    def rebuild(self, corpus: Corpus, work: SharedWork) -> int:
        """Make such weights again, or raise. Returns the further bits that this took."""
        return 0

    def census(self, setting: Setting, work: SharedWork, parts_in_full: int) -> Census:
        return Census()

    @abstractmethod
    def costs(self, setting: Setting, mean_length: float) -> tuple[Cost, list[Cost]]:
        """What `choose_plan` asks for."""

    @abstractmethod
    def score(self, batch: Batch, corpus: Corpus, asked: Asked) -> Scores: ...

    @abstractmethod
    def near_ties(self, batch: Batch, corpus: Corpus) -> np.ndarray:
        """[documents, 3]: how many hits in each top k its precision could turn either way."""

    @abstractmethod
    def lines(self, setting: Setting, sample: Sample) -> Lines: ...

    @abstractmethod
    def findings(
        self, setting: Setting, sample: Sample, lines: Lines, bounds: dict[str, Bound]
    ) -> Findings:
        """The model's summary, and `bounds` with the figures that stand beside them."""
