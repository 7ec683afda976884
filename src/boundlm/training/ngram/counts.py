"""The contexts and entries that are common enough to be worth their bits, with their counts."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from boundlm.codec.jit import compiled
from boundlm.corpus.batches import Floats, Ints, ranges
from boundlm.predictors.ngram.context_tree import UNIT_NATS, Symbols, Tree, nearest_entry
from boundlm.predictors.ngram.table import NgramTable
from boundlm.predictors.threads import in_parallel, in_threads
from boundlm.training.ngram.counted import CountedText, Weights

_LOWERED_FROM = 1 / 16
"""A token that has this share of a context may need lowering in a longer one that lacks it."""
_SETTLED = 0.98
"""Where one token has this share, no longer context has much to add."""
_DRAWS_PER_ENTRY = 24
_LOW = 0xFFFFFFFF

Places = Symbols | None
"""None is every place: listing them all takes longer than reading them."""


class _Positions(NamedTuple):
    """Those of one level, in a stretch per node."""

    places: Symbols
    tokens: Symbols
    weights: Weights
    edges: Ints


@compiled
def mass_at(places: Places, weights: Weights) -> float:
    total = 0.0
    for index in range(len(weights) if places is None else len(places)):
        total += weights[index if places is None else places[index]]
    return total


@compiled
def _thinned(places: Places, tokens: Symbols, weights: Weights, floor: float) -> _Positions:
    """Positions lighter than `floor` are kept in proportion to their weight."""
    size, count = len(tokens) if places is None else len(places), 0
    kept, kept_tokens = np.empty(size, np.int32), np.empty(size, np.int32)
    kept_weights = np.empty(size, np.float32)
    for index in range(size):
        place = index if places is None else places[index]
        kept[count], kept_tokens[count] = place, tokens[place]
        kept_weights[count] = max(weights[place], np.float32(floor))
        count += (place * 0x9E3779B1 & _LOW) * floor < weights[place] * 2.0**32
    return _Positions(kept[:count], kept_tokens[:count], kept_weights[:count], np.array([0, count]))


@compiled
def _tally(
    symbols: Symbols, weights: Weights, edges: Ints, forced: Ints, groups: Ints, least: float
) -> tuple[Ints, Floats, Ints]:
    """The keys `stretch << 32 | symbol` that are common or `forced`, their masses and counts.

    Each symbol also counts for its group, if there are `groups`. `forced` rises.
    """
    room = len(forced) + int(2.01 * np.sum(weights) / least) + 16
    keys, masses, counts = np.empty(room, np.int64), np.empty(room), np.empty(room, np.int64)
    size = len(groups)
    mass_of, count_of, seen = np.zeros(size), np.zeros(size, np.int64), np.empty(size + 1, np.int64)
    found = next_forced = 0
    for stretch in range(len(edges) - 1):
        distinct = 0
        for index in range(edges[stretch], edges[stretch + 1]):
            symbol = symbols[index]
            if not count_of[symbol]:
                seen[distinct] = symbol
                distinct += 1
            count_of[symbol] += 1
            mass_of[symbol] += weights[index]
        for index in range(distinct):
            symbol, group = seen[index], groups[seen[index]]
            if group >= 0:
                seen[distinct] = group
                distinct += count_of[group] == 0
                count_of[group] += count_of[symbol]
                mass_of[group] += mass_of[symbol]
        while next_forced < len(forced) and forced[next_forced] >> 32 == stretch:
            symbol = forced[next_forced] & _LOW
            keys[found], masses[found] = forced[next_forced], mass_of[symbol]
            counts[found], count_of[symbol] = count_of[symbol], 0
            found, next_forced = found + 1, next_forced + 1
        for index in range(distinct):
            symbol = seen[index]
            if mass_of[symbol] >= least and count_of[symbol] > 1 and found < room:
                keys[found], masses[found] = stretch << 32 | symbol, mass_of[symbol]
                counts[found] = count_of[symbol]
                found += 1
            mass_of[symbol] = count_of[symbol] = 0
    return keys[:found], masses[:found], counts[:found]


@compiled
def _split(
    start: int,
    stop: int,
    held: _Positions,
    symbols: Symbols,
    keys: Ints,
    into: _Positions,
    size: int,
) -> None:
    """Sort the positions into one stretch for each of the rising `keys`, and drop the others."""
    lowest = np.searchsorted(held.edges, start)
    ends, child = np.zeros(size, np.int64), np.searchsorted(keys, lowest << 32)
    for stretch in range(lowest, np.searchsorted(held.edges, stop)):
        first = child
        while child < len(keys) and keys[child] >> 32 == stretch:
            ends[keys[child] & _LOW] = 1 + into.edges[child]
            child += 1
        for index in range(held.edges[stretch], held.edges[stretch + (child > first)]):
            end = ends[symbols[index]] - 1
            if end >= 0:
                into.places[end], into.tokens[end] = held.places[index], held.tokens[index]
                into.weights[end] = held.weights[index]
                ends[symbols[index]] += 1
        for done in range(first, child):
            ends[keys[done] & _LOW] = 0


@compiled
def _links(parents: Ints, first_entry: Ints, targets: Ints) -> Ints:
    links = np.empty_like(targets)
    for node, parent in enumerate(parents):
        for entry in range(first_entry[node], first_entry[node + 1]):
            links[entry] = nearest_entry(parents, first_entry, targets, parent, targets[entry])
    return links


@compiled
def _read_back(
    start: int, stop: int, inputs: Symbols, places: Symbols, back: int, names: Ints, out: Symbols
) -> None:
    # A loop that only fetches keeps more reads in flight.
    some, found = places[start:stop], out[start:stop]
    for index in range(len(some)):
        found[index] = inputs[some[index] - back]
    for index in range(len(found)):
        found[index] = names[np.uint32(found[index])]


def _tallied(arrays: tuple[Any, Any, Any, Any, Any], least: float) -> tuple[Ints, Floats, Ints]:
    """In the order of their keys."""
    keys, masses, counts = _tally(*arrays, least)
    order = np.argsort(keys, kind="stable")
    return keys[order], masses[order], counts[order]


def _runs(owners: Ints, firsts: Ints) -> tuple[Ints, Ints]:
    """For each owner that is not -1, its own number and the items from `firsts[owner]` on."""
    counts = np.where(owners >= 0, firsts[owners + 1] - firsts[owners], 0)
    return np.repeat(np.arange(len(owners)), counts), ranges(firsts[owners], counts)


def _spread(keys: Ints, some_keys: Ints, values: Ints, default: int) -> Ints:
    """`values` at the places of `some_keys` among `keys`."""
    spread = np.full(len(keys), default)
    spread[np.searchsorted(keys, some_keys)] = values
    return spread


@dataclass(frozen=True)
class NgramCounts:
    """Masses are sums of the positions' weights."""

    tree: Tree
    """All candidates, with the weights that the table below gives them."""
    levels: Ints
    is_old: NDArray[np.bool_]
    masses: Floats
    observed: Floats
    """Per entry."""
    links: Ints
    """Each entry's nearest one for the same symbol on the way to the root, or -1."""

    @classmethod
    def of(
        cls, text: CountedText, places: Places, below: NgramTable, least: float, deepest: int
    ) -> Self:
        """Level by level, each node's positions are sorted by the next symbol back."""
        alphabet, old, floor = below.alphabet, below.tree, least / _DRAWS_PER_ENTRY
        size, held = len(alphabet.token_of), _thinned(places, text.tokens, text.weights, floor)
        # No level is longer than the last, so all share their memory. Fresh pages are slow.
        spare = _Positions(*map(np.empty_like, held))
        earlier = np.empty_like(held.places)
        shapes = np.where(alphabet.shape_of < alphabet.shapes, size + alphabet.shape_of, -1)
        odds = np.append(np.exp(below.unigrams.logits * UNIT_NATS), below.unigrams.sums)
        # The symbols that are likely in each node of the level above, as keys, and their shares.
        strong, shares = np.arange(len(odds)), odds / below.unigrams.sums.sum()
        parents, symbols, was = np.array([0]), np.array([-1]), np.array([0])
        masses, first, above = np.array([held.weights.sum(dtype=np.float64)]), 0, -1
        nodes, entries = [], []
        for level in range(deepest + 1):
            firsts = np.searchsorted(strong >> 32, np.arange(parents[-1] + 2))
            owners, likely = _runs(parents, firsts)
            is_missed = shares[likely] * masses[owners] > 4 * least
            lowered = (owners << 32 | strong[likely] & _LOW)[is_missed]
            owners, inherited = _runs(was, old.first_entry)
            old_keys = owners << 32 | old.targets[inherited]
            owners, children = _runs(was, old.first_child)
            old_children = owners << 32 | old.symbols[children]
            back = level // 2 if level < 2 * old.shaped else level - old.shaped
            names = shapes if level < 2 * old.shaped and level % 2 == 0 else np.arange(size)
            earlier = earlier[: len(held.places) * (level < deepest)]
            in_parallel(_read_back, len(earlier), text.inputs, held.places, back, names, earlier)
            jobs = [
                (held.tokens, held.weights, held.edges, np.union1d(lowered, old_keys), shapes),
                (earlier, held.weights, held.edges, old_children, np.full_like(shapes, -1)),
            ]
            found = in_threads(lambda job: _tallied(job, least), jobs[: 1 + (level < deepest)])
            keys, observed, _ = found[0]
            before = _spread(keys, old_keys, old.weights[inherited], 0)
            nodes.append((above + parents, symbols, np.full(len(was), level), was >= 0, masses))
            entries.append((first + (keys >> 32), keys & _LOW, before, observed))
            if level == deepest:
                break
            shares = observed / np.maximum(masses[keys >> 32], floor)
            is_open = (symbols != alphabet.end) & (masses >= least)
            is_open[keys[(shares > _SETTLED) & (keys & _LOW < size)] >> 32] = False
            strong, shares = keys[shares > _LOWERED_FROM], shares[shares > _LOWERED_FROM]

            keys, masses, counts = found[1]
            was = _spread(keys, old_children, children, -1)
            kept = np.where(was >= 0, counts > 0, is_open[keys >> 32])
            if not kept.any():
                break
            keys, masses, was, edges = keys[kept], masses[kept], was[kept], np.cumsum(counts[kept])
            used, edges = slice(edges[-1]), np.append(0, edges)
            into = _Positions(spare.places[used], spare.tokens[used], spare.weights[used], edges)
            in_parallel(_split, held.edges, held, earlier, keys, into, len(shapes))
            held, spare, above, first = into, held, first, first + len(parents)
            parents, symbols = keys >> 32, keys & _LOW
        parents, symbols, levels, is_old, masses = map(np.concatenate, zip(*nodes, strict=True))
        owners, targets, before, observed = map(np.concatenate, zip(*entries, strict=True))
        edges = np.arange(len(parents) + 1)
        first_child = 1 + np.searchsorted(parents[1:], edges)
        firsts = np.searchsorted(owners, edges)
        tree = Tree(parents, symbols, first_child, firsts, targets, before, old.shaped)
        return cls(tree, levels, is_old, masses, observed, _links(parents, firsts, targets))
