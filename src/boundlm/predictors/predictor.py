"""What scoring needs of a model. Tables, memory, networks and pretrained models all provide it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Batch, Ints

FAIR_CONTEXT = 1024
"""A base that reads fewer tokens at a time, and could read more, is handicapped."""
RANK_CAP = 100
"""No claim looks further down a ranking, so any rank from here on may stand for another."""
STEEPEST_TILT = 2.0**12

_Found = TypeVar("_Found")


@dataclass(eq=False)
class Text:
    """A batch, with what several predictors would each work out from it."""

    batch: Batch
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    def shared(self, key: Hashable, compute: Callable[[], _Found]) -> _Found:
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]

    def branch(self) -> "Text":
        """It starts with what is known here, and what it adds is not kept here."""
        return Text(self.batch, dict(self._shared))


class Tilts(NamedTuple):
    """How much likelier than usual a predictor finds each group of tokens, at some places."""

    groups: Ints
    """Per token."""
    odds: np.ndarray
    """[places, groups], float32, within a factor of `STEEPEST_TILT` of 1."""


class Windowing(NamedTuple):
    """How a network reads, as a certificate states it, and what it is trusted for."""

    context: int
    stride: int
    opening_token: int
    states_opening: bool
    """Whether the message names that token, which is otherwise a base's `bos_token_id`."""
    longest_context: int
    is_enforced: bool
    """Whether a predictor's promises hold by construction, and not on its maker's word."""
    handicaps: tuple[str, ...]
    """The ways in which it is read worse than a base should be, each to follow "it"."""


def no_leaders(places: Ints, bars: Floats) -> np.ndarray:
    return np.tile(np.array([-1, np.inf], np.float32), (len(places), 1, 1))


class Predictor(ABC):
    """A next-token model. Certificates rest on two promises, which hold for any model file:

    - at each position, the probabilities of all tokens sum to at most 1, and their ranks differ;
    - no bit of a score or rank depends on later tokens, the document's length or the batch.
    """

    is_sparse = False
    """Whether `log_probs_of` and `count_ahead` are about as cheap as looking a number up."""

    @abstractmethod
    def score(self, text: Text, ranked: bool) -> tuple[Floats, Ints]:
        """Each token's natural log-probability and, if `ranked`, how many tokens come before it.

        Ties go to the lower id. Tokens that the batch does not score may get any finite value.
        """

    @abstractmethod
    def logits(self, text: Text, places: Ints) -> np.ndarray:
        """Every token's logit at some places of the batch: [places, V]."""

    def log_probs_of(self, text: Text, places: Ints, tokens: Ints) -> Floats:
        """What `score` would give each token at its place. Places ascend, and may repeat."""
        return self._log_prob_rows(text, places)[np.arange(len(places)), tokens]

    def count_ahead(self, text: Text, places: Ints, log_probs: Floats, tokens: Ints) -> Ints:
        """Each token's rank if it had this log-probability, and the others kept theirs."""
        rows, own = self._log_prob_rows(text, places), log_probs[:, None]
        order = np.arange(rows.shape[1]) - tokens[:, None]
        return np.where(order < 0, rows >= own, (rows > own) & (order > 0)).sum(axis=1)

    def leaders(self, text: Text, places: Ints, bars: Floats) -> np.ndarray:
        """Some likely tokens, each with its probability over `exp(bar)`: float32 [places, any, 2].

        A place's list ends at token -1, with a ceiling for all tokens not in it. This only saves
        time: memory need not ask about a token that its bonus cannot lift to the bar.
        """
        return no_leaders(places, bars)

    def tilts(self, text: Text, places: Ints) -> Tilts | None:
        """If it has them, memory favours the tokens of the document that fit here."""
        return None

    def _log_prob_rows(self, text: Text, places: Ints) -> Floats:
        rows = self.logits(text, places).astype(np.float64)
        return rows - np.logaddexp.reduce(rows, axis=1, keepdims=True)

    @abstractmethod
    def nominal_seconds(self, ranked: bool) -> float:
        """About how long a token takes to score on two CPU cores. It never reads the clock."""

    @property
    def is_plain_base(self) -> bool:
        """Whether it is the file's base as published, with nothing added."""
        return False

    @property
    def windowing(self) -> Windowing | None:
        """That of the network that it runs, if any."""
        return None


@dataclass(frozen=True, eq=False)
class Experts:
    route: Callable[[Text], Ints]
    """Each position's expert. It follows from the trunk and the text before that position."""
    tiers: Sequence[Predictor]
    """Tier k predicts with rung k of each position's expert, or its top rung if it has fewer.

    At an expert's positions, it depends on the trunk and that expert's first k sections alone.
    """


class Labeller(ABC):
    """What scoring needs of a classifier. A document's logits depend on that document alone."""

    is_enforced = True
    """Whether boundlm knows that the model's code keeps nothing between documents."""
    spelling: dict[str, list[tuple[str, float]]]
    """Each label's words, with their signed sizes. Empty unless it is spelled in words."""

    @abstractmethod
    def logits(self, batch: Batch) -> Floats:
        """[documents, classes]"""

    def classes(self, batch: Batch) -> Ints:
        """Ties go to the first."""
        return self.logits(batch).argmax(axis=1)

    @abstractmethod
    def nominal_seconds(self) -> float:
        """About how long a token takes on two CPU cores."""
