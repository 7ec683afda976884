"""What a model of no bits reads: documents as runs of ids, each for one forward pass."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from boundlm.corpus.batches import Batch, Ints, Windows


class Passage(NamedTuple):
    ids: Ints
    """Each is predicted from those before it, so the last need not be read."""
    scored: NDArray[np.bool_]
    """One for each id. The first has no context, and is never scored."""


def passages_of(batch: Batch, opening_token: int, context: int, stride: int) -> list[Passage]:
    """Their scored ids, end to end, are the batch's scored tokens, in order."""
    inputs = batch.inputs.copy()
    inputs[batch.starts] = opening_token
    marks = np.ones(len(inputs), bool) if batch.scored is None else batch.scored
    windows, found = Windows.over(batch, context, stride), []
    for start, length, skip in zip(windows.starts, windows.lengths, windows.skips, strict=True):
        span = slice(start, start + length)
        scored = np.append(False, marks[span] & (np.arange(length) >= skip))
        if scored.any():
            found.append(Passage(np.append(inputs[start], batch.tokens[span]), scored))
    return found
