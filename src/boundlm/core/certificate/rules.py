"""What a certificate's format fixes beside the model: who is held out, who is drawn, which lines.

`legacy/` overrides these for the released formats.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from boundlm.core.certificate.assumptions import Assumed
from boundlm.core.certificate.record import FORMAT, Certificate, Holdout
from boundlm.core.certificate.subject import Setting, Subject
from boundlm.core.claims.asked import Lines
from boundlm.core.claims.sample import Sample
from boundlm.corpus.batches import Ints, lengths_of
from boundlm.corpus.splits import shuffled, split_by_content
from boundlm.corpus.store import Corpus
from boundlm.support.errors import VerificationError


@dataclass(frozen=True)
class Plan:
    draws: int | None
    """None to score every document."""
    parts_in_full: int = 0
    seconds: float = 0.0


def first_documents(corpus: Corpus, count: int, entropy: bytes | None = None) -> Ints:
    """Without replacement: the start of a shuffle that follows from the corpus alone."""
    if entropy is None:
        return np.sort(shuffled(corpus)[:count])
    return np.sort(np.random.default_rng(list(entropy)).permutation(len(corpus))[:count])


def also_in(corpus: Corpus, documents: Ints, other: Corpus, others: Ints) -> np.ndarray:
    """For each of `documents`, whether one of `others` has the same tokens."""
    wanted = [corpus.document(index).tobytes() for index in documents]
    candidates = others[np.isin(lengths_of(other, others), lengths_of(corpus, documents))]
    found = set(wanted).intersection(other.document(index).tobytes() for index in candidates)
    return np.array([tokens in found for tokens in wanted], bool)


class Rules:
    format: Literal[1, 2, 3] = FORMAT

    def split(self, corpus: Corpus, holdout: int) -> tuple[Ints, Ints]:
        """The certified documents, and the held-out ones."""
        return split_by_content(corpus, holdout)

    def draws_distinct(self, subject: Subject) -> bool:
        """Such draws are independent draws from the source, and stand in for the corpus."""
        return not subject.bits

    def sample(self, subject: Subject) -> type[Sample]:
        return subject.sample

    def lines(self, subject: Subject, setting: Setting, sample: Sample) -> Lines:
        return subject.lines(setting, sample)

    def held_out(
        self, holdout: Holdout, setting: Setting, set_aside: Ints, other: Corpus | None
    ) -> tuple[Holdout, Corpus, Ints]:
        """The record with its overlap counted, and the documents to score, with their corpus."""
        corpus, certified = setting.corpus, setting.documents
        if other is None:
            # Repeats within one corpus may be chance, and leaving them out would bias the figure.
            repeated = corpus.info.duplicates and len(set_aside)
            count = int(also_in(corpus, set_aside, corpus, certified).sum()) if repeated else 0
            scored = set_aside if holdout.unseen else set_aside[:0]
            return holdout.changed(also_in_corpus=count or None), corpus, scored
        every = np.arange(len(other))
        seen = also_in(other, every, corpus, certified)
        counted = holdout.changed(unseen=not seen.any(), also_in_corpus=int(seen.sum()) or None)
        return counted, other, every[~seen]

    def when_refuted(self, reasons: str) -> Assumed:
        raise VerificationError(
            f"No certificate is issued, as the held-out documents refute it: {reasons}. So the "
            "documents are not independent draws from one source. Leave out copies (--duplicates "
            "drop), join related rows (--group), or hold out documents of the same source."
        )

    def must_state(self, code: str, warning: str) -> bool:
        """Whether every copy of a corpus gives this warning, so that leaving it out is forgery."""
        return code in ("cut-sequences", "cut-text", "altered-answers", "repeated-text")

    def plan_of(self, stated: Certificate, subject: Subject) -> Plan:
        if not stated.subsampled:
            return Plan(None)
        return Plan(stated.scored, min(max(stated.parts_in_full or 0, 0), subject.leading_parts))

    def as_written(self, stated: Any, found: Any) -> Any:
        """What an honest author's file holds."""
        return found

    def as_told(self, found: Certificate, subject: Subject, sample: Sample) -> Certificate:
        """What its verifier is told."""
        return found


TODAY = Rules()
