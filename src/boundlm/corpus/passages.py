"""What a model of no bits reads: documents as runs of ids, each for one forward pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boundlm.corpus.batches import Batch, Ints, Windows


class Passage(NamedTuple):
    ids: Ints
    """Each is predicted from those before it, so the last need not be read."""
    scored: NDArray[np.bool_]
    """One for each id. The first has no context, and is never scored."""


def passages_of(
    batch: Batch, opening: Sequence[int], context: int, stride: int, scores_end: bool = True
) -> list[Passage]:
    """Their scored ids, end to end, are the batch's scored tokens, in order.

    `opening` is the tokenizer's. Without `scores_end`, the end markers are not among them.
    """
    scored = batch.is_scored if scores_end else batch.is_scored & ~batch.end_markers
    # With its opening written out, every document starts at a restart.
    restarts = np.empty(0, np.int64) if batch.restarts is None else batch.restarts
    opened = np.setdiff1d(batch.starts, restarts)
    places, firsts = np.repeat(opened, len(opening)), np.union1d(opened, restarts)
    ids = np.insert(batch.tokens, places, np.tile(opening, len(opened)))
    scored = np.insert(scored, places, False)
    firsts += np.searchsorted(places, firsts)
    lengths, found = np.diff(firsts, append=len(ids)) - 1, []
    for start, length, skip in zip(*Windows.within(firsts, lengths, context, stride), strict=True):
        marks = scored[start : start + length + 1] & (np.arange(length + 1) > skip)
        if marks.any():
            marks = np.trim_zeros(marks, "b")
            found.append(Passage(ids[start : start + len(marks)], marks))
    return found
