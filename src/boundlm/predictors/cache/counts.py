"""What a document has shown so far: exact counts of the tokens that followed each context.

Nothing here has a parameter, so all the rungs with memory share the counts of a batch.
A position has one *stage* for each order (the length of a context), and a last one for the *match*:
the token that followed when the longest stretch before the position last occurred.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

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
    return (orders_for(vocabulary) + 1) * len(STAGE_FEATURES) + len(PLACE_FEATURES)


class PassageCounts(NamedTuple):
    """Of some whole passages of a batch. Its positions count from `offset`."""

    vocabulary: int
    offset: int
    edges: Ints
    tokens: Ints
    starts: Ints
    """Of each position's passage."""
    same_context: np.ndarray
    """[orders, positions]: the last earlier position with this context, or -1."""
    same_token: np.ndarray
    """The same, with this token after it. An extra last row is all -1."""
    guesses: Ints
    """The match's token, or 0."""
    own: np.ndarray
    """[positions, stages, kinds]: sightings of the position's token. Nothing else depends on it."""
    totals: np.ndarray
    """The sum of `own` over every token that could stand at the position."""
    features: np.ndarray
    """Each stage's, then the position's."""


@compiled
def _link(start: int, stop: int, counts: PassageCounts) -> None:
    vocabulary, _, _, tokens, starts, same_context, same_token = counts[:7]
    latest, following = np.full(vocabulary, -1, np.int32), np.empty(len(tokens), np.int32)
    for order in range(len(same_context)):
        for place in range(start, stop):
            following[place] = -1
            if starts[place] == place or (order and same_token[order - 1, place - 1] < 0):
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
def _count(start: int, stop: int, counts: PassageCounts) -> None:
    tokens, starts, same_context, same_token, guesses, own, totals, features = counts[3:]
    orders, log = len(same_context), lambda count: math.log(np.float32(count))
    outcomes = np.ones((orders + 1, 2, 2), np.int64)
    opened, match, length, recent, hits, novelty = start, -1, 0, 0.0, 0.0, 0.0
    for place in range(start, stop):
        if starts[place] == place:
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
            missed, met = outcomes[stage, several, 0], outcomes[stage, several, 1]
            features[place, column + 4] = log(missed / met)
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


def _counted(batch: Batch, edges: Ints, vocabulary: int) -> PassageCounts:
    """`edges` are the places where some passages start, and where the last one ends."""
    offset, orders = int(edges[0]), orders_for(vocabulary)
    tokens = batch.tokens[offset : edges[-1]]
    if not 0 <= tokens.min() <= tokens.max() < vocabulary:
        raise ValueError("A token is outside the vocabulary.")
    size, edges = len(tokens), edges - offset
    counts = PassageCounts(
        vocabulary,
        offset,
        edges,
        tokens,
        starts=np.repeat(edges[:-1], np.diff(edges)),
        same_context=np.full((orders, size), -1, np.int32),
        same_token=np.full((orders + 1, size), -1, np.int32),
        guesses=np.zeros(size, np.int64),
        own=np.zeros((size, orders + 1, 3), np.int32),
        totals=np.zeros((size, orders + 1, 3), np.int32),
        features=np.zeros((size, feature_count(vocabulary)), np.float32),
    )
    in_parallel(_link, edges, counts)
    in_parallel(_count, edges, counts)
    return counts


def passage_counts(
    text: Text, vocabulary: int, places: Ints
) -> Iterator[tuple[PassageCounts, slice]]:
    """The counts that hold some of the ascending `places`, and which of them each holds."""
    batch = text.batch
    passages = -(-batch.lengths // HORIZON)
    starts = np.repeat(batch.starts, passages) + HORIZON * ranges(0 * passages, passages)
    edges = np.append(starts, len(batch.tokens))
    for part in chunks(np.diff(edges), HORIZON):
        first, stop = np.searchsorted(places, edges[[part.start, part.stop]]).tolist()
        if first < stop:
            find = partial(_counted, batch, edges[part.start : part.stop + 1], vocabulary)
            is_kept = len(batch.tokens) <= _KEPT_TOKENS
            counts = text.shared((_counted, vocabulary, part.start), find) if is_kept else find()
            yield counts, slice(first, stop)
