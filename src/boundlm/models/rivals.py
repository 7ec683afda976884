"""The tokens that memory favours at a position, and how they change a token's rank."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numba import njit

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Ints, chunks
from boundlm.models.predictor import Tilts
from boundlm.models.recall import EXPLAINED, FIRST, Recall, kind_of
from boundlm.models.threads import in_parallel

_RIVALS_AT_ONCE = 1 << 19


@njit(cache=True, nogil=True, inline="always")
def raised(log_prob: float, bonus: float) -> float:
    """`log(exp(log_prob) + bonus)`: what tokens are ranked by. It never lowers one."""
    return max(log_prob, np.log(np.exp(log_prob) + bonus)) if bonus > 0 else log_prob


@njit(cache=True, nogil=True)
def _raise(start: int, stop: int, log_probs: Floats, bonuses: Floats, keys: Floats) -> None:
    for row in range(start, stop):
        keys[row] = raised(log_probs[row], bonuses[row])


def raised_all(log_probs: Floats, bonuses: Floats) -> Floats:
    keys = np.empty(len(bonuses))
    in_parallel(_raise, len(keys), log_probs.astype(np.float64), bonuses, keys)
    return keys


@njit(cache=True, nogil=True)
def _list(
    start: int,
    stop: int,
    places: Ints,
    worth: Floats,
    groups: Ints,
    odds: np.ndarray,
    edges: Ints,
    tokens: Ints,
    guesses: Ints,
    own: np.ndarray,
    same_context: np.ndarray,
    same_token: np.ndarray,
    earlier: np.ndarray,
    next_sighting: np.ndarray,
    rivals: Ints,
    bonuses: Floats,
) -> None:
    """Walk back over each context's sightings. Those that a later one has replaced are unlinked."""
    slots, orders = np.empty(len(groups), np.int64), len(same_context)
    for row in range(start, stop):
        place, slot = places[row], edges[row]
        for order in range(orders):
            sighting = same_context[order, place]
            while sighting >= 0:
                token, latest = tokens[sighting], kind_of(same_token, order, sighting)
                if not order:
                    slots[token], rivals[slot], bonuses[slot], slot = slot, token, 0.0, slot + 1
                tilt = 1.0 if order else float(odds[row, groups[token]])
                for kind in range(3):
                    count = own[sighting, order, kind] + (kind == latest)
                    bonuses[slots[token]] += worth[row, order, kind] * (tilt * count)
                before = earlier[order, sighting]
                while before >= 0 and next_sighting[order, before] < place:
                    before = earlier[order, before]
                earlier[order, sighting], sighting = before, before
        if same_context[1, place] >= 0:
            bonuses[slots[guesses[place]]] += worth[row, orders, EXPLAINED]


@njit(cache=True, nogil=True)
def _overtake(
    start: int,
    stop: int,
    edges: Ints,
    rivals: Ints,
    bonuses: Floats,
    log_probs: Floats,
    keys: Floats,
    tokens: Ints,
    counts: Ints,
) -> None:
    for row in range(start, stop):
        key, token = keys[row], tokens[row]
        for slot in range(edges[row], edges[row + 1]):
            before, wins_ties = log_probs[slot], rivals[slot] < token
            if rivals[slot] != token and not (before > key or (before == key and wins_ties)):
                after = raised(before, bonuses[slot])
                counts[row] += after > key or (after == key and wins_ties)


@dataclass(frozen=True, eq=False)
class Rivals:
    """For each of some rows, every token of the passage so far, and what memory adds to it."""

    rows: Ints
    counts: Ints
    tokens: Ints
    bonuses: Floats

    def overtaking(self, log_probs: Floats, keys: Floats, tokens: Ints) -> Ints:
        """How many rivals, with these `log_probs`, only their bonus puts ahead of each token."""
        ahead, edges = np.zeros_like(tokens), np.append(0, np.cumsum(self.counts))
        own = edges, self.tokens, self.bonuses
        in_parallel(_overtake, len(tokens), *own, log_probs, keys, tokens, ahead)
        return ahead


def list_rivals(
    recall: Recall, places: Ints, rows: Ints, worth: Floats, tilts: Tilts
) -> Iterator[Rivals]:
    """At some ascending rows of `places`, in time proportional to the number of rivals."""
    size, earlier = len(recall.tokens), recall.same_context.copy()
    # The extra column takes the writes of the positions that have no earlier sighting.
    next_sighting = np.full((len(earlier), size + 1), size, np.int32)
    for order in range(len(earlier)):
        next_sighting[order, recall.same_token[order]] = np.arange(size)
    local = places[rows] - recall.offset
    counts = recall.counts.totals[local, 0, FIRST].astype(np.int64)
    known = recall.tokens, recall.guesses, recall.counts.own, recall.same_context, recall.same_token
    for part in chunks(counts + 1, _RIVALS_AT_ONCE) if len(rows) else ():
        some, edges = rows[part], np.append(0, np.cumsum(counts[part]))
        asked = local[part], worth[some], tilts.groups, tilts.odds[some], edges
        found = np.empty(edges[-1], np.int64), np.empty(edges[-1])
        passages = np.searchsorted(local[part], recall.edges)
        in_parallel(_list, passages, *asked, *known, earlier, next_sighting, *found)
        yield Rivals(some, counts[part], *found)
