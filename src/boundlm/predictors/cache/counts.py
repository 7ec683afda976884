"""What a document has shown so far: exact counts of the tokens that followed each context.

Nothing here has a parameter, so all the rungs with memory share one `Recall` of a batch.
A position has one *stage* for each order (the length of a context), and a last one for the *match*:
the token that followed when the longest stretch before the position last occurred.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from boundlm.codec.jit import compiled
from boundlm.corpus.batches import Batch, Ints, chunks, ranges
from boundlm.predictors.predictor import Text
from boundlm.predictors.threads import in_parallel

HORIZON = 1 << 18
"""A document is read in passages of this many tokens, and each starts with nothing remembered."""

FIRST, REPEAT, EXPLAINED = range(3)
"""A sighting of a token after a context: its first, a later one, or one that the next order had
seen too. Leaving out the third kind is PPM's update exclusion, and Kneser and Ney's count."""

STAGE_FEATURES = ("followers", "sightings", "is longest", "distance", "misses")
PLACE_FEATURES = ("match length", "position", "recent hits", "hits", "novelty", "last token")

_CONTEXT_BITS, _MOST_ORDERS, _LONGEST_CHECK = 48, 12, 32
_KEPT_TOKENS = 1 << 21


def orders_for(vocabulary: int) -> int:
    """Contexts have 0 to `orders - 1` tokens: 6 orders for bytes, and 4 for GPT-2's tokens."""
    return min(_MOST_ORDERS, 1 + _CONTEXT_BITS // (vocabulary - 1).bit_length())


def feature_count(vocabulary: int) -> int:
    stages = orders_for(vocabulary) + 1
    return stages * len(STAGE_FEATURES) + len(PLACE_FEATURES)


@compiled
def _link(
    start: int,
    stop: int,
    tokens: Ints,
    opens: np.ndarray,
    vocabulary: int,
    same_context: np.ndarray,
    same_token: np.ndarray,
) -> None:
    """For each order, the last earlier position with this context, and with this token after it."""
    latest, following = np.full(vocabulary, -1, np.int32), np.empty(len(tokens), np.int32)
    for order in range(len(same_context)):
        for place in range(start, stop):
            following[place] = -1
            if opens[place] or (order and same_token[order - 1, place - 1] < 0):
                continue
            earlier = same_token[order - 1, place - 1] + 1 if order else place - 1
            same_context[order, place], following[earlier] = earlier, place
        for first in range(start, stop):
            if same_context[order, first] < 0 and following[first] >= 0:
                place = first
                while place >= 0:
                    same_token[order, place] = latest[tokens[place]]
                    latest[tokens[place]], place = place, following[place]
                place = first
                while place >= 0:
                    latest[tokens[place]], place = -1, following[place]


@compiled(inline="always")
def kind_of(same_token: np.ndarray, order: int, place: int) -> int:
    if same_token[order, place] < 0:
        return FIRST
    return REPEAT if same_token[order + 1, place] < 0 else EXPLAINED


@compiled
def _count(
    start: int,
    stop: int,
    tokens: Ints,
    opens: np.ndarray,
    same_context: np.ndarray,
    same_token: np.ndarray,
    guesses: Ints,
    own: np.ndarray,
    totals: np.ndarray,
    features: np.ndarray,
) -> None:
    orders, log = len(same_context), lambda count: math.log(np.float32(count))
    outcomes = np.ones((orders + 1, 2, 2), np.int64)
    opened, match, length, recent, hits, novelty = start, -1, 0, 0.0, 0.0, 0.0
    for place in range(start, stop):
        if opens[place]:
            opened, match, length, recent, hits, novelty = place, -1, 0, 0.0, 0.0, 0.0
            outcomes[:] = 1
            continue
        seen = 1
        while seen < orders and same_context[seen, place] >= 0:
            seen += 1
        if length >= orders - 1 and tokens[match] == tokens[place - 1]:
            match, length = match + 1, length + 1
        else:
            match, length = same_context[seen - 1, place], seen - 1
            while length < min(_LONGEST_CHECK, match - opened) and (
                tokens[match - length - 1] == tokens[place - length - 1]
            ):
                length += 1
        hit = length > 0 and tokens[match] == tokens[place]
        for order in range(seen):
            context, pair = same_context[order, place], same_token[order, place]
            for kind in range(3):
                totals[place, order, kind] = totals[context, order, kind]
                own[place, order, kind] = own[pair, order, kind] if pair >= 0 else 0
            totals[place, order, kind_of(same_token, order, context)] += 1
            if pair >= 0:
                own[place, order, kind_of(same_token, order, pair)] += 1
        if length:
            guesses[place] = tokens[match]
            totals[place, orders, EXPLAINED], own[place, orders, EXPLAINED] = 1, hit
        for index in range(seen + (length > 0)):
            stage, order = index if index < seen else orders, min(index, seen - 1)
            followers = totals[place, order, FIRST]
            sightings = followers + totals[place, order, REPEAT] + totals[place, order, EXPLAINED]
            earlier = same_context[order, place] if index < seen else match
            several, column = 1 if followers > 1 else 0, stage * len(STAGE_FEATURES)
            features[place, column] = log(followers)
            features[place, column + 1] = log(sightings / followers)
            features[place, column + 2] = index == seen - 1
            features[place, column + 3] = log(place - earlier) / 4
            features[place, column + 4] = log(
                outcomes[stage, several, 0] / outcomes[stage, several, 1]
            )
            foreseen = same_token[order, place] >= 0 if index < seen else hit
            outcomes[stage, several, 1 if foreseen else 0] += 1
        column = (orders + 1) * len(STAGE_FEATURES)
        features[place, column] = log(1 + length)
        features[place, column + 1] = log(place - opened) / 4
        features[place, column + 2] = recent
        features[place, column + 3] = hits
        features[place, column + 4] = novelty
        features[place, column + 5] = log(1 + tokens[place - 1]) / 4
        recent += (2 * hit - recent) / 8
        hits += (4 * hit - hits) / min(1 + place - opened, 128)
        novelty += (2 * (same_token[0, place] < 0) - novelty) / 4


class Counts(NamedTuple):
    own: np.ndarray
    """[positions, stages, kinds]: sightings of the position's token. Nothing else depends on it."""
    totals: np.ndarray
    """The sum of `own` over every token that could stand at the position."""
    features: np.ndarray
    """Each stage's, then the position's."""


@dataclass(frozen=True, eq=False)
class Recall:
    """Of some whole passages of a batch. Its positions count from `offset`."""

    vocabulary: int
    offset: int
    edges: Ints
    """Where the passages start, and where the last one ends."""
    tokens: Ints
    same_context: np.ndarray
    """[orders, positions]; -1 where there is no earlier position."""
    same_token: np.ndarray
    """[orders + 1, positions]; the last row is all -1."""
    guesses: Ints
    """The match's token, or 0."""
    counts: Counts

    def openings(self, positions: Ints) -> Ints:
        """Where each one's passage starts."""
        return self.edges[np.searchsorted(self.edges, positions, side="right") - 1]

    @classmethod
    def find(cls, batch: Batch, starts: Ints, stop: int, vocabulary: int) -> Self:
        offset, orders = int(starts[0]), orders_for(vocabulary)
        tokens, edges, size = batch.tokens[offset:stop], np.append(starts, stop), stop - offset
        if not 0 <= tokens.min() <= tokens.max() < vocabulary:
            raise ValueError("A token is outside the vocabulary.")
        edges, opens = edges - offset, np.zeros(size, np.bool_)
        opens[edges[:-1]] = True
        links = [np.full((orders + extra, size), -1, np.int32) for extra in (0, 1)]
        guesses = np.zeros(size, np.int64)
        counts = Counts(
            np.zeros((size, orders + 1, 3), np.int32),
            np.zeros((size, orders + 1, 3), np.int32),
            np.zeros((size, feature_count(vocabulary)), np.float32),
        )
        in_parallel(_link, edges, tokens, opens, vocabulary, *links)
        in_parallel(_count, edges, tokens, opens, *links, guesses, *counts)
        return cls(vocabulary, offset, edges, tokens, links[0], links[1], guesses, counts)


def recalls(text: Text, vocabulary: int, places: Ints) -> Iterator[tuple[Recall, slice]]:
    """Each `Recall` that holds some of the ascending `places`, and which of them it holds."""
    batch = text.batch
    passages = -(-batch.lengths // HORIZON)
    starts = np.repeat(batch.starts, passages) + HORIZON * ranges(0 * passages, passages)
    edges = np.append(starts, len(batch.tokens))
    for part in chunks(np.diff(edges), HORIZON):
        first, stop = np.searchsorted(places, edges[[part.start, part.stop]]).tolist()
        if first < stop:
            find = partial(Recall.find, batch, starts[part], int(edges[part.stop]), vocabulary)
            is_kept = len(batch.tokens) <= _KEPT_TOKENS
            recall = text.shared((Recall, vocabulary, part.start), find) if is_kept else find()
            yield recall, slice(first, stop)
