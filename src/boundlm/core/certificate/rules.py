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
from boundlm.corpus.batches import Ints
from boundlm.corpus.store import Corpus
from boundlm.support.errors import VerificationError


@dataclass(frozen=True)
class Plan:
    draws: int | None
    """None to score every document."""
    parts_in_full: int = 0
    seconds: float = 0.0


class Rules:
    format: Literal[1, 2, 3] = FORMAT

    def split(self, corpus: Corpus, holdout: int) -> tuple[Ints, Ints]:
        """The certified documents, and the held-out ones."""
        if not holdout:
            return np.arange(len(corpus)), np.arange(0)
        from boundlm.corpus.splits import split_by_content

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
        from boundlm.core.certificate.refuting import unseen_documents

        return unseen_documents(holdout, setting, set_aside, other)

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
