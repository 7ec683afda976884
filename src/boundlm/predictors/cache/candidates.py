"""The tokens that memory favours at a position, and how they change a token's rank."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from boundlm.codec.jit import compiled
from boundlm.corpus.batches import Floats, Ints, chunks, ranges
from boundlm.predictors.cache.counts import EXPLAINED, FIRST, PassageCounts, kind_of
from boundlm.predictors.predictor import RANK_CAP, Tilts, no_leaders
from boundlm.predictors.threads import in_parallel

_CANDIDATES_AT_ONCE = 1 << 22
_MARGIN = 2.0**-16
"""Far above any rounding. A token this close to the bar is kept, and compared exactly."""


@compiled(inline="always")
def raised(log_prob: float, bonus: float) -> float:
    """`log(exp(log_prob) + bonus)`: what tokens are ranked by. It never lowers one."""
    return max(log_prob, np.log(np.exp(log_prob) + bonus)) if bonus > 0 else log_prob


@compiled
def _raise(start: int, stop: int, log_probs: Floats, bonuses: Floats, keys: Floats) -> None:
    for row in range(start, stop):
        keys[row] = raised(log_probs[row], bonuses[row])


def raised_all(log_probs: Floats, bonuses: Floats) -> Floats:
    keys = np.empty(len(bonuses))
    in_parallel(_raise, len(keys), log_probs.astype(np.float64), bonuses, keys)
    return keys


class Candidates(NamedTuple):
    """For each of some rows, tokens of the passage so far, and what memory adds to each."""

    rows: Ints
    counts: Ints
    tokens: Ints
    bonuses: Floats

    def overtaking(self, log_probs: Floats, keys: Floats, tokens: Ints) -> Ints:
        """How many of them, with these `log_probs`, only their bonus puts ahead of each token."""
        ahead, edges = np.zeros_like(tokens), np.append(0, np.cumsum(self.counts))
        in_parallel(_overtake, len(tokens), self, (edges, log_probs, keys, tokens), ahead)
        return ahead


@compiled
def _list(start: int, stop: int, known: PassageCounts, asked: tuple, found: Candidates) -> None:
    """Find the bonus of each token seen so far, and keep those that it may lift past the bar."""
    tokens, starts, same_context, same_token, guesses, own = known[3:9]
    places, worth, (groups, odds), scales, leaders, earlier, next_sighting, firsts = asked
    _, counts, kept, kept_bonuses = found
    size, orders = len(groups), len(same_context)
    slots, (seen, seen_groups) = np.zeros(size, np.int64), np.empty((2, size), np.int64)
    sightings, bonuses, ceilings = np.empty((3, size)), np.empty(size), np.empty(size)
    distinct, counted, written = 0, 0, firsts[start] if start < stop else 0
    for row in range(start, stop):
        place = places[row]
        if row == start or starts[place] != starts[places[row - 1]]:
            distinct, counted = 0, starts[place]
        for past in range(counted, place):
            token, kind = tokens[past], kind_of(same_token, 0, past)
            if kind == FIRST:
                slots[token], seen[distinct], seen_groups[distinct] = distinct, token, groups[token]
                sightings[0, distinct] = sightings[1, distinct] = sightings[2, distinct] = 0
                distinct += 1
            sightings[kind, slots[token]] += 1
        counted, each = place, (worth[row, 0, 0], worth[row, 0, 1], worth[row, 0, 2])
        for slot in range(distinct):
            tilt = np.float64(odds[row, seen_groups[slot]])
            bonus = each[0] * (tilt * sightings[0, slot]) + each[1] * (tilt * sightings[1, slot])
            bonuses[slot], ceilings[slot] = bonus + each[2] * (tilt * sightings[2, slot]), -1.0
        for order in range(1, orders):
            # Walk back over the context's sightings, unlinking those that a later one replaced.
            sighting = same_context[order, place]
            while sighting >= 0:
                slot, latest = slots[tokens[sighting]], kind_of(same_token, order, sighting)
                for kind in range(3):
                    count = own[sighting, order, kind] + (kind == latest)
                    bonuses[slot] += worth[row, order, kind] * count
                before = earlier[order, sighting]
                while before >= 0 and next_sighting[order, before] < place:
                    before = earlier[order, before]
                earlier[order, sighting], sighting = before, before
        if same_context[1, place] >= 0:
            bonuses[slots[guesses[place]]] += worth[row, orders, EXPLAINED]
        listed = 0
        while leaders[row, listed, 0] >= 0:
            token = int(leaders[row, listed, 0])
            if slots[token] < distinct and seen[slots[token]] == token:
                ceilings[slots[token]] = leaders[row, listed, 1]
            listed += 1
        firsts[row], others = written, leaders[row, listed, 1]
        for slot in range(distinct):
            ceiling = others if ceilings[slot] < 0 else ceilings[slot]
            if ceilings[slot] < 1 + _MARGIN and ceiling + bonuses[slot] * scales[row] > 1 - _MARGIN:
                kept[written], kept_bonuses[written] = seen[slot], bonuses[slot]
                written += 1
        counts[row] = written - firsts[row]


@compiled
def _overtake(start: int, stop: int, candidates: Candidates, asked: tuple, counts: Ints) -> None:
    (_, _, others, bonuses), (edges, log_probs, keys, tokens) = candidates, asked
    for row in range(start, stop):
        key, token = keys[row], tokens[row]
        for slot in range(edges[row], edges[row + 1]):
            before, wins_ties = log_probs[slot], others[slot] < token
            if others[slot] != token and not (before > key or (before == key and wins_ties)):
                after = raised(before, bonuses[slot])
                counts[row] += after > key or (after == key and wins_ties)


def list_candidates(
    counts: PassageCounts,
    places: Ints,
    rows: Ints,
    worth: Floats,
    tilts: Tilts,
    bars: Floats,
    leaders_at: Callable[[Ints, Floats], np.ndarray],
) -> Iterator[Candidates]:
    """At some ascending rows of `places`, each with a bar, as `Predictor.leaders` takes them."""
    size, earlier = len(counts.tokens), counts.same_context.copy()
    # The extra column takes the writes of the positions that have no earlier sighting.
    next_sighting = np.full((len(earlier), size + 1), size, np.int32)
    for order in range(1, len(earlier)):
        next_sighting[order, counts.same_token[order]] = np.arange(size)
    local = places[rows] - counts.offset
    most = counts.totals[local, 0, FIRST].astype(np.int64)
    for part in chunks(most + RANK_CAP, _CANDIDATES_AT_ONCE) if len(rows) else ():
        some, edges = rows[part], np.append(0, np.cumsum(most[part]))
        asked = local[part], worth[some], tilts._replace(odds=tilts.odds[some])
        scaled = np.exp(-bars[some].clip(min=-700)), leaders_at(places[some], bars[some])
        found = Candidates(some, 0 * some, np.empty(edges[-1], np.int64), np.empty(edges[-1]))
        passages = np.searchsorted(local[part], counts.edges)
        links = earlier, next_sighting
        in_parallel(_list, passages, counts, (*asked, *scaled, *links, edges), found)
        kept = ranges(edges[:-1], found.counts)
        yield found._replace(tokens=found.tokens[kept], bonuses=found.bonuses[kept])


def all_candidates(
    counts: PassageCounts, places: Ints, worth: Floats, tilts: Tilts
) -> Iterator[Candidates]:
    rows = np.arange(len(places))
    return list_candidates(counts, places, rows, worth, tilts, np.zeros(len(rows)), no_leaders)
