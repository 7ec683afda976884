"""The one dial: a network's shape from the corpus, the vocabulary and the minutes.

It goes by nominal speeds and never by the clock, so a run with --steps can be repeated.
"""

import torch

from boundlm.predictors.network.specs import Architecture

_SHAPES = (
    (1, 16, 1),
    (2, 32, 2),
    (2, 64, 2),
    (4, 96, 3),
    (4, 128, 4),
    (6, 256, 4),
    (8, 512, 8),
    (12, 768, 12),
)
_MULTIPLICATIONS_PER_SECOND = {"cpu": 2e10, "mps": 3e11, "cuda": 3e12}
_TOKENS_PER_WEIGHT = 40
_LEAST_TOKENS = 2_000_000


def multiplications(minutes: float, device: torch.device) -> float:
    return minutes * 60 * _MULTIPLICATIONS_PER_SECOND[device.type]


def _training_tokens(shape: Architecture, vocabulary: int, budget: float) -> float:
    # A softmax costs about as much as 32 more channels of head.
    return budget / (3 * (12 * shape.layers * shape.width**2 + (shape.width + 32) * vocabulary))


def size_network(units: int, vocabulary: int, budget: float) -> tuple[Architecture, bool]:
    """The largest shape that the corpus can pay for and `budget` multiplications can train.

    Also whether even that one would see enough text to add anything to the tables.
    """
    shapes = [Architecture(layers=n, width=width, heads=heads) for n, width, heads in _SHAPES]
    best = shapes[0]
    for shape in shapes:
        weights = 12 * shape.layers * shape.width**2
        trained = _training_tokens(shape, vocabulary, budget) >= _TOKENS_PER_WEIGHT * weights
        if trained and weights <= units:
            best = shape
    return best, _training_tokens(best, vocabulary, budget) >= _LEAST_TOKENS
