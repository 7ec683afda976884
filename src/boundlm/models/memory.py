"""Memory: a predictor that learns from the document that it is reading.

Each stage of `Recall` in turn mixes its counts into the probability so far, as in PPM:

    p <- (weighted sightings of the token + escape * p) / (all weighted sightings + escape)

The weights and the escape are positive, and never depend on the token, so p sums to at most 1.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import torch
from numba import njit

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Ints
from boundlm.models.predictor import RANK_CAP, Predictor, Text
from boundlm.models.recall import (
    EXPLAINED,
    FIRST,
    PLACE_FEATURES,
    STAGE_FEATURES,
    Counts,
    Recall,
    orders_for,
    recalls,
)
from boundlm.models.rivals import RivalLister, raised
from boundlm.models.threads import in_parallel

if TYPE_CHECKING:
    from boundlm.models.network import Network

UNIT = 1 / 64
BASE_FEATURES = ("guess is sure", "guess", "rare token")
COLUMNS = ("first", "explained", "escape", *STAGE_FEATURES, *PLACE_FEATURES, *BASE_FEATURES)
LARGEST_EXPONENT = 16.0
"""With it, the product of all the stages' normalisers stays far inside a float's range."""

_SURE = np.log(0.6)
_DENSE_LOGITS = 1 << 21


@dataclass(frozen=True)
class Memory:
    vocabulary: int
    numbers: tuple[int, ...]
    """[stages, COLUMNS], flat, in `UNIT`s. An order's row adds to the row of the order below."""

    @classmethod
    def blank(cls, vocabulary: int) -> Self:
        return cls(vocabulary, (0,) * (orders_for(vocabulary) + 1) * len(COLUMNS))

    def __add__(self, other: "Memory") -> "Memory":
        return Memory(self.vocabulary, tuple(map(operator.add, self.numbers, other.numbers)))


def coefficients_of(numbers: Floats) -> Floats:
    """Each stage's own row. The match's row stands alone."""
    rows = numbers.reshape(-1, len(COLUMNS)) * UNIT
    return np.vstack([np.cumsum(rows[:-1], axis=0), rows[-1:]])


def sighting_weights(coefficients: Floats) -> Floats:
    """[..., kinds]. With all numbers 0, a first sighting counts half and an explained one not."""
    first = np.exp(coefficients[..., 0].clip(-LARGEST_EXPONENT, LARGEST_EXPONENT)) / 2
    return np.stack([first, np.ones_like(first), coefficients[..., 1].clip(0, 1024)], axis=-1)


def base_features(base: Predictor, text: Text, places: Ints, guesses: Ints, size: int) -> Floats:
    """What the base thinks of the match's token, and of one that its tables seldom name."""
    if not base.is_sparse:
        return np.zeros((len(places), len(BASE_FEATURES)))
    guess = base.log_probs_of(text, places, guesses)
    rare = base.log_probs_of(text, places, np.full_like(places, size - 2))
    doubt = -np.log1p(-np.minimum(np.exp(guess), 1 - 2.0**-10))
    return np.column_stack([doubt, guess / 2, (rare + np.log(size)) / 2])


@njit(cache=True, nogil=True)
def _mix(
    start: int,
    stop: int,
    places: Ints,
    routes: Ints,
    coefficients: Floats,
    weights: Floats,
    own: np.ndarray,
    totals: np.ndarray,
    stage_features: np.ndarray,
    place_features: np.ndarray,
    from_base: Floats,
    worth: Floats,
    bonuses: Floats,
    log_normalisers: Floats,
) -> None:
    for row in range(start, stop):
        place, route, bonus, normaliser = places[row], routes[row], 0.0, 1.0
        for stage in range(totals.shape[1]):
            if totals[place, stage, FIRST] + totals[place, stage, EXPLAINED] == 0:
                continue
            exponent, column = coefficients[route, stage, 2], 3
            for index in range(stage_features.shape[2]):
                exponent += coefficients[route, stage, column] * stage_features[place, stage, index]
                column += 1
            for index in range(place_features.shape[1]):
                exponent += coefficients[route, stage, column] * place_features[place, index]
                column += 1
            for index in range(from_base.shape[1]):
                exponent += coefficients[route, stage, column + index] * from_base[row, index]
            exponent = min(LARGEST_EXPONENT, max(-LARGEST_EXPONENT, exponent))
            share = normaliser * np.exp(-exponent) / max(1, totals[place, stage, FIRST])
            for kind in range(3):
                each = share * weights[route, stage, kind]
                bonus += each * own[place, stage, kind]
                normaliser += each * totals[place, stage, kind]
                if len(worth):
                    worth[row, stage, kind] = each
        bonuses[row], log_normalisers[row] = bonus, np.log(normaliser)


@njit(cache=True, nogil=True)
def _raise(start: int, stop: int, log_probs: Floats, bonuses: Floats, keys: Floats) -> None:
    for row in range(start, stop):
        keys[row] = raised(log_probs[row], bonuses[row])


def _keys(log_probs: Floats, bonuses: Floats) -> Floats:
    keys = np.empty(len(bonuses))
    in_parallel(_raise, len(keys), log_probs.astype(np.float64), bonuses, keys)
    return keys


class Mixed(NamedTuple):
    """A token's probability is (the base's + its bonus) / the normaliser."""

    worth: Floats
    """[places, stages, kinds]: the bonus for one sighting. Empty unless it was asked for."""
    bonuses: Floats
    log_normalisers: Floats


def mix(
    coefficients: Floats,
    routes: Ints,
    counts: Counts,
    places: Ints,
    from_base: Floats,
    with_worth: bool,
) -> Mixed:
    """`routes` choose among the `coefficients`, [memories, stages, COLUMNS], place by place."""
    if not 0 <= routes.min() <= routes.max() < len(coefficients):
        raise ValueError("A position is routed to a memory that is not there.")
    size, weights = len(places), sighting_weights(coefficients)
    worth = np.zeros((size * with_worth, *counts.own.shape[1:]))
    mixed, routes = Mixed(worth, np.empty(size), np.empty(size)), routes.astype(np.int64)
    in_parallel(_mix, size, places, routes, coefficients, weights, *counts, from_base, *mixed)
    return mixed


@dataclass(frozen=True, eq=False)
class WithMemory(Predictor):
    base: Predictor
    memories: Sequence[Memory]
    route: Callable[[Text], Ints] | None = None
    """Which of the memories serves each position, if there are several."""

    @property
    def vocabulary(self) -> int:
        return self.memories[0].vocabulary

    @cached_property
    def _coefficients(self) -> Floats:
        return np.stack([coefficients_of(np.array(x.numbers, float)) for x in self.memories])

    def _mixed(self, text: Text, recall: Recall, places: Ints, with_worth: bool) -> Mixed:
        coefficients, local = self._coefficients, places - recall.offset
        routes = np.zeros_like(places) if self.route is None else self.route(text)[places]
        from_base = np.empty((len(places), 0))
        if coefficients[..., -len(BASE_FEATURES) :].any():
            guesses = recall.guesses[local]
            from_base = base_features(self.base, text, places, guesses, self.vocabulary)
        return mix(coefficients, routes, recall.counts, local, from_base, with_worth)

    def _passes(self, text: Text, with_worth: bool) -> Iterator[tuple[Recall, Ints, Mixed]]:
        scored = text.batch.scored
        places = np.arange(len(text.batch.tokens)) if scored is None else np.flatnonzero(scored)
        for recall, part in recalls(text, self.vocabulary, places):
            yield recall, places[part], self._mixed(text, recall, places[part], with_worth)

    def score(self, text: Text, ranked: bool) -> tuple[Floats, Ints]:
        below = self.base.score(text, ranked=False)[0]
        log_probs, ranks = np.zeros(len(below)), np.zeros_like(text.batch.tokens)
        for recall, places, mixed in self._passes(text, with_worth=ranked):
            keys = _keys(below[places], mixed.bonuses)
            log_probs[places] = keys - mixed.log_normalisers
            if ranked and self.base.is_sparse:
                ranks[places] = self._sparse_ranks(text, recall, places, mixed, keys)
            elif ranked:
                ranks[places] = self._dense_ranks(text, recall, places, mixed)
        return log_probs, ranks

    def linear_parts(self, text: Text) -> tuple[Floats, Floats]:
        """A and B, where each scored token's probability is `A + B * the base's`."""
        added, kept = np.zeros(len(text.batch.tokens)), np.ones(len(text.batch.tokens))
        for _, places, mixed in self._passes(text, with_worth=False):
            kept[places] = np.exp(-mixed.log_normalisers)
            added[places] = mixed.bonuses * kept[places]
        return added, kept

    def _sparse_ranks(
        self, text: Text, recall: Recall, places: Ints, mixed: Mixed, keys: Floats
    ) -> Ints:
        """The tokens that the base alone puts ahead, and those that their bonus does."""
        tokens, ranks = text.batch.tokens[places], np.zeros_like(places)
        rows = np.flatnonzero(keys - mixed.log_normalisers < _SURE)
        ranks[rows] = self.base.count_ahead(text, places[rows], keys[rows], tokens[rows])
        rows = rows[ranks[rows] < RANK_CAP]
        lister = RivalLister(recall, self.vocabulary)
        for part, rivals in lister.blocks(places[rows] - recall.offset, mixed.worth[rows]):
            some = rows[part]
            below = self.base.log_probs_of(text, places[some][rivals.rows], rivals.tokens)
            ranks[some] += rivals.overtaking(below, keys[some], tokens[some])
        return ranks

    def _dense_keys(
        self, text: Text, recall: Recall, places: Ints, mixed: Mixed
    ) -> Iterator[tuple[slice, Floats]]:
        lister, step = RivalLister(recall, self.vocabulary), _DENSE_LOGITS // self.vocabulary
        for start in range(0, len(places), step):
            block = slice(start, start + step)
            logits = torch.from_numpy(self.base.logits(text, places[block]))
            keys = logits.log_softmax(1, torch.float64).numpy()
            for part, rivals in lister.blocks(places[block] - recall.offset, mixed.worth[block]):
                cells = part.start + rivals.rows, rivals.tokens
                keys[cells] = _keys(keys[cells], rivals.bonuses)
            yield block, keys

    def _dense_ranks(self, text: Text, recall: Recall, places: Ints, mixed: Mixed) -> Ints:
        ranks = np.empty_like(places)
        for block, keys in self._dense_keys(text, recall, places, mixed):
            for row, token in enumerate(text.batch.tokens[places[block]].tolist()):
                lower, own, higher = keys[row, :token], keys[row, token], keys[row, token + 1 :]
                ahead = np.count_nonzero(lower >= own) + np.count_nonzero(higher > own)
                ranks[block.start + row] = ahead
        return ranks

    def logits(self, text: Text, places: Ints) -> np.ndarray:
        ascending, rows = np.unique(places, return_inverse=True)
        logits = np.empty((len(ascending), self.vocabulary), np.float32)
        for recall, part in recalls(text, self.vocabulary, ascending):
            mixed = self._mixed(text, recall, ascending[part], with_worth=True)
            for block, keys in self._dense_keys(text, recall, ascending[part], mixed):
                logits[part][block] = keys - mixed.log_normalisers[block, None]
        return logits[rows]

    @property
    def networks(self) -> "list[Network]":
        return self.base.networks

    def nominal_seconds(self, ranked: bool) -> float:
        base = self.base.nominal_seconds(ranked)
        if self.base.is_sparse:
            return base + 2e-7 + ranked * (1e-6 if self.vocabulary <= 512 else 4e-6)
        return 2e-7 + ranked * (base + 4e-9 * self.vocabulary)


def plain(rung: Predictor) -> Predictor:
    """The rung without its memory."""
    return rung.base if isinstance(rung, WithMemory) else rung
