"""Certificates of format 2: evenly spaced holdouts, draws with replacement, and betting alone."""

from typing import Literal

import numpy as np

from boundlm.core.certificate.assumptions import Assumed, Warned
from boundlm.core.certificate.record import Claim
from boundlm.core.certificate.rules import Rules
from boundlm.core.certificate.subject import Subject
from boundlm.core.claims.betting_sample import BettingSample
from boundlm.core.claims.sample import Sample
from boundlm.corpus.batches import Ints
from boundlm.corpus.store import Corpus


class FormatTwoRules(Rules):
    format: Literal[1, 2] = 2

    def split(self, corpus: Corpus, holdout: int) -> tuple[Ints, Ints]:
        held_out = np.arange(1, holdout + 1, dtype=np.int64) * len(corpus) // max(holdout, 1) - 1
        return np.delete(np.arange(len(corpus), dtype=np.int64), held_out), held_out

    def draws_distinct(self, subject: Subject) -> bool:
        return False

    def sample(self, subject: Subject) -> type[Sample]:
        return BettingSample

    def when_refuted(self, reasons: str) -> Assumed:
        yield Warned("held-out-refutes", f"Its own held-out documents refute it: {reasons}")

    def as_written(self, stated: Claim, found: Claim) -> Claim:
        """Its codes came in another order."""
        is_same = set(stated.assumption_codes or ()) == set(found.assumption_codes or ())
        return found.changed(assumption_codes=stated.assumption_codes) if is_same else found
