"""The gating network: one hidden layer that says how far to trust each stage of memory.

It reads only what precedes a position, and has no output per token, so a large vocabulary costs it
nothing. Each position is summed by itself in a fixed order: no bit depends on the batch.
"""

from typing import NamedTuple, Self

import numpy as np

from boundlm.codec.jit import compiled
from boundlm.corpus.batches import Ints
from boundlm.predictors.cache.zipf import bands_of
from boundlm.predictors.threads import in_parallel

HIDDEN = 16
_OWN_CLASSES, _FIRST_BAND, _BANDS = 512, 18, 41


def classes_of(vocabulary: int) -> Ints:
    """The first 512 tokens have a class each, and the others one for each half-octave of ids."""
    tokens, shared = np.arange(vocabulary), _OWN_CLASSES + bands_of(vocabulary) - _FIRST_BAND
    return np.where(tokens < _OWN_CLASSES, tokens, shared)


@compiled
def _run(start: int, stop: int, gate: "GateNetwork", given: tuple, offsets: np.ndarray) -> None:
    (reading, writing, embedding), (inputs, more_inputs, classes) = gate, given
    hidden, width = np.empty(HIDDEN, np.float32), inputs.shape[1]
    for row in range(start, stop):
        for unit in range(HIDDEN):
            hidden[unit] = reading[-1, unit] + embedding[classes[row], unit]
        for index in range(width + more_inputs.shape[1]):
            value = inputs[row, index] if index < width else more_inputs[row, index - width]
            if value != 0:
                for unit in range(HIDDEN):
                    hidden[unit] += value * reading[index, unit]
        for unit in range(HIDDEN):
            value = hidden[unit]
            if value > 0:
                for index in range(offsets.shape[1]):
                    offsets[row, index] += value * writing[unit, index]


class GateNetwork(NamedTuple):
    reading: np.ndarray
    """[inputs + 1, HIDDEN]; the last row is the bias."""
    writing: np.ndarray
    """[HIDDEN, outputs]"""
    embedding: np.ndarray
    """[classes of the previous token, HIDDEN]"""

    @staticmethod
    def size(inputs: int, outputs: int) -> int:
        return HIDDEN * (inputs + 1 + outputs + _OWN_CLASSES + _BANDS - _FIRST_BAND)

    @classmethod
    def of(cls, weights: np.ndarray, inputs: int, outputs: int) -> Self:
        """Views of the flat float32 `weights`."""
        reading, writing, rest = np.split(weights, HIDDEN * np.cumsum([inputs + 1, outputs]))
        return cls(
            reading.reshape(-1, HIDDEN), writing.reshape(HIDDEN, -1), rest.reshape(-1, HIDDEN)
        )

    def __call__(self, inputs: np.ndarray, more_inputs: np.ndarray, classes: Ints) -> np.ndarray:
        offsets = np.zeros((len(inputs), self.writing.shape[1]), np.float32)
        in_parallel(_run, len(inputs), self, (inputs, more_inputs, classes), offsets)
        return offsets
