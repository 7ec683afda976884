"""Certificates of format 2: evenly spaced holdouts, draws with replacement, and betting alone."""

from functools import partial

import numpy as np

from boundlm.core.certificate.assumptions import Assumed, Warned
from boundlm.core.certificate.record import Certificate, Claim
from boundlm.core.certificate.rules import Rules
from boundlm.core.certificate.subject import Subject
from boundlm.core.certificate.verification import recheck
from boundlm.core.claims.sample import Sample
from boundlm.corpus.batches import Ints
from boundlm.corpus.store import Corpus


def in_stated_order(stated: Claim, found: Claim) -> dict[str, object]:
    """Its codes came in another order."""
    is_same = sorted(set(stated.assumption_codes or ())) == sorted(
        set(found.assumption_codes or ())
    )
    return {"assumption_codes": (stated if is_same else found).assumption_codes}


class FormatTwoRules(Rules):
    format = 2

    def split(self, corpus: Corpus, holdout: int) -> tuple[Ints, Ints]:
        held_out = np.arange(1, holdout + 1, dtype=np.int64) * len(corpus) // max(holdout, 1) - 1
        return np.delete(np.arange(len(corpus), dtype=np.int64), held_out), held_out

    def draws_distinct(self, subject: Subject) -> bool:
        return False

    def sample(self, subject: Subject) -> type[Sample]:
        return Sample

    def when_refuted(self, reasons: str) -> Assumed:
        yield Warned("held-out-refutes", f"Its own held-out documents refute it: {reasons}")

    def as_written(self, stated: Certificate, found: Certificate) -> Certificate:
        return found.changed(**in_stated_order(stated, found))


recheck_format_2 = partial(recheck, rules=FormatTwoRules())
