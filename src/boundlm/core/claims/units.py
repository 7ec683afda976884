"""What a mean is taken over: documents, or their tokens."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from boundlm.bounds.betting import Floats, soften


class Unit(ABC):
    name: str
    is_token: bool

    @abstractmethod
    def count(self, lengths: np.ndarray) -> int:
        """m, for documents of these lengths."""

    @abstractmethod
    def draw(self, below: Callable[[int], np.ndarray], lengths: np.ndarray) -> np.ndarray:
        """The documents that hold units drawn by `below(m)`."""

    @abstractmethod
    def weights(self, lengths: np.ndarray) -> np.ndarray | None:
        """What each document counts for in a mean over units."""

    @abstractmethod
    def rates(self, shares: Floats) -> Floats:
        """Each document's share of hits, as `Sample.evidence` takes it."""


class Documents(Unit):
    name, is_token = "document", False

    def count(self, lengths: np.ndarray) -> int:
        return len(lengths)

    def draw(self, below: Callable[[int], np.ndarray], lengths: np.ndarray) -> np.ndarray:
        return below(len(lengths))

    def weights(self, lengths: np.ndarray) -> None:
        return None

    def rates(self, shares: Floats) -> Floats:
        return shares


class Tokens(Unit):
    name, is_token = "token", True

    def count(self, lengths: np.ndarray) -> int:
        return int(lengths.sum())

    def draw(self, below: Callable[[int], np.ndarray], lengths: np.ndarray) -> np.ndarray:
        return np.searchsorted(np.cumsum(lengths), below(self.count(lengths)), side="right")

    def weights(self, lengths: np.ndarray) -> np.ndarray:
        return lengths

    def rates(self, shares: Floats) -> Floats:
        # Each token's hit is 0 or 1, and must be softened before a document is averaged.
        return shares[:, None] * soften(1.0)


UNITS: dict[str, Unit] = {unit.name: unit for unit in (Documents(), Tokens())}
