"""Which documents are held out. Only their positions decide."""

import numpy as np

from boundlm.corpus.batches import Ints
from boundlm.support.errors import InputError


def default_holdout(documents: int) -> int:
    return min(2000, documents // 20)


def split(documents: int, holdout: int) -> tuple[Ints, Ints]:
    """The indices of the certified documents and of the held-out ones, which are evenly spaced."""
    if not 0 <= holdout < documents:
        raise InputError(
            f"--holdout must be from 0 to {documents - 1}, as the corpus has {documents} documents."
        )
    held_out = np.arange(1, holdout + 1, dtype=np.int64) * documents // max(holdout, 1) - 1
    return np.delete(np.arange(documents, dtype=np.int64), held_out), held_out
