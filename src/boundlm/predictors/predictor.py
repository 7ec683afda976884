"""What scoring needs of a model. Tables, memory, networks and pretrained models all provide it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from boundlm.core.claims.scores import TOP_K
from boundlm.corpus.batches import Batch, Floats, Ints

RANK_CAP = max(TOP_K)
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


def no_leaders(places: Ints, bars: Floats) -> np.ndarray:
    return np.tile(np.array([-1, np.inf], np.float32), (len(places), 1, 1))


class Predictor(ABC):
    """A next-token model. Certificates rest on two promises, which hold for any model file:

    - at each position, the probabilities of all tokens sum to at most 1, and their ranks differ;
    - no bit of a score or rank depends on later tokens, the document's length or the batch.
    """

    is_network = False
    is_sparse = False
    """Whether `log_probs_of` and `count_ahead` are about as cheap as looking a number up."""

    def score(self, text: Text, ranked: bool) -> tuple[Floats, Ints]:
        """Each token's natural log-probability and, if `ranked`, how many tokens come before it.

        Ties go to the lower id. Tokens that the batch does not score may get any finite value.
        A predictor that is not sparse has its own way.
        """
        tokens = text.batch.tokens
        places = np.arange(len(tokens))
        log_probs = self.log_probs_of(text, places, tokens)
        ranks = self.count_ahead(text, places, log_probs, tokens) if ranked else 0 * tokens
        return log_probs, ranks

    @abstractmethod
    def logits(self, text: Text, places: Ints) -> np.ndarray:
        """Every token's logit at some places of the batch: [places, V]."""

    @abstractmethod
    def nominal_seconds(self, ranked: bool) -> float:
        """About how long a token takes to score on two CPU cores. It never reads the clock."""

    # The rest is asked only of a sparse predictor, or one that memory sits on.

    def log_probs_of(self, text: Text, places: Ints, tokens: Ints) -> Floats:
        """What `score` would give each token at its place. Places ascend, and may repeat."""
        raise NotImplementedError

    def count_ahead(self, text: Text, places: Ints, log_probs: Floats, tokens: Ints) -> Ints:
        """Each token's rank if it had this log-probability, and the others kept theirs."""
        raise NotImplementedError

    def leaders(self, text: Text, places: Ints, bars: Floats) -> np.ndarray:
        """Some likely tokens, each with its probability over `exp(bar)`: float32 [places, any, 2].

        A place's list ends at token -1, with a ceiling for all tokens not in it. This only saves
        time: memory need not ask about a token that its bonus cannot lift to the bar.
        """
        return no_leaders(places, bars)

    def tilts(self, text: Text, places: Ints) -> Tilts | None:
        """If it has them, memory favours the tokens of the document that fit here."""
        return None


@dataclass(frozen=True, eq=False)
class Experts:
    route: Callable[[Text], Ints]
    """Each position's expert. It follows from the trunk and the text before that position."""
    tiers: Sequence[Predictor]
    """Tier k predicts with rung k of each position's expert, or its top rung if it has fewer.

    At an expert's positions, it depends on the trunk and that expert's first k sections alone.
    """
