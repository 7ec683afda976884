"""Rate-aware fitting of an n-gram table: coordinate descent on loss + price x bits, in integers."""

import math
from dataclasses import replace

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.predictors.ngram.context_tree import UNIT_NATS, Tree, tree_of
from boundlm.predictors.ngram.table import NgramTable
from boundlm.predictors.ngram.tree_code import Style
from boundlm.training.ngram.counted import CountedText
from boundlm.training.ngram.counts import NgramCounts, Places, mass_at
from boundlm.training.ngram.sweep import FACTOR, SUMS, Pricing, Sweeping, sweep

_BITS_PER_ENTRY, _DEEPEST = 12, 16
_MOST_CONTEXTS = 1_500_000
"""Roughly. Each takes about 500 bytes."""


def least_mass(below: NgramTable, price: float) -> float:
    """What a context needs, to pay for an entry: that gains at most about ln V nats a sighting."""
    return price * _BITS_PER_ENTRY / math.log(max(len(below.unigrams.logits), 64))


def naming_bits(counts: NgramCounts, tempered: Floats, size: int) -> Floats:
    """About what each node's symbol costs, from the masses by which all symbols are named."""
    tree, masses = counts.tree, counts.masses + 1e-30
    above = tree.symbols[tree.parents]
    among = np.where(above >= size, tempered[above], tempered[:size].sum())
    bits = np.log2(among / tempered[tree.symbols])
    # An expert has only a few of the previous tokens to choose from.
    is_first = counts.levels <= 1 + (tree.shaped > 0)
    return np.where(is_first, np.minimum(bits, np.log2(masses[tree.parents] / masses)), bits)


class NgramSearch:
    """Prices are in nats of weighted loss per bit."""

    def __init__(self, counts: NgramCounts, below: NgramTable, style: Style) -> None:
        tree, alphabet, unigrams = counts.tree, below.alphabet, below.unigrams
        odds, power = np.exp(unigrams.logits * UNIT_NATS), style.sharpness / 8
        tempered = (odds / odds.sum()) ** power
        self._pricing = Pricing(0.0, 0.0, style.step, power, math.log2(tempered.sum()))
        tempered = np.append(tempered, np.add.reduceat(tempered, alphabet.starts[:-2]))
        # The last row stands for the root's parent.
        sheets = np.empty((len(tree.parents) + 1, 4, alphabet.shapes))
        sheets[-1, SUMS], sheets[-1, FACTOR] = unigrams.sums, 1
        self._below = below
        self._search = Sweeping(
            tree=tree._replace(weights=tree.weights.copy()),
            level_starts=np.searchsorted(counts.levels, np.arange(counts.levels[-1] + 2)),
            masses=counts.masses,
            observed=counts.observed,
            links=counts.links,
            shape_of=alphabet.shape_of,
            plain_odds=odds,
            naming_bits=naming_bits(counts, tempered, len(odds)),
            written=np.zeros_like(tree.parents),
            changes=np.zeros_like(tree.weights),
            holders=np.zeros_like(tree.parents),
            odds=np.empty(len(tree.targets)),
            excess=np.empty(len(tree.targets)),
            sheets=sheets,
        )
        self._hold(counts.is_old)

    def _hold(self, nodes: np.ndarray) -> None:
        children = np.bincount(self._search.tree.parents[1:][nodes[1:]], minlength=len(nodes))
        self._search.written[:] = nodes
        self._search.holders[:] = nodes + children

    def improve(self, first_price: float, price: float, sweeps: int) -> None:
        """The price falls from `first_price`, so the most useful entries claim their gain first."""
        falling = np.geomspace(first_price, price, sweeps - sweeps // 3)
        for now in [*falling, *[price] * (sweeps // 3)]:
            least = least_mass(self._below, now)
            sweep(self._search, self._pricing._replace(price=float(now), least=float(least)))

    def changes(self) -> Tree:
        """What the search adds to the table so far."""
        search, tree = self._search, self._search.tree
        held, entries = search.holders > 0, np.flatnonzero(search.changes)
        numbers = np.append(np.cumsum(held) - 1, -1)
        nodes = numbers[np.searchsorted(tree.first_entry, entries, side="right") - 1]
        rows = np.column_stack([nodes, tree.targets[entries], search.changes[entries]])
        return tree_of(numbers[tree.parents[held]], tree.symbols[held], rows, tree.shaped)

    def settle(self) -> None:
        """Take the changes as written, so that the next ones build on them."""
        search = self._search
        search.tree.weights[:] += search.changes
        search.changes[:] = 0
        self._hold(search.holders > 0)


def count_ngrams(
    text: CountedText, places: Places, below: NgramTable, style: Style, price: float
) -> NgramCounts:
    """All that could pay at this price, as far as it fits in memory."""
    least = max(least_mass(below, price), mass_at(places, text.weights) / _MOST_CONTEXTS)
    below = replace(below, tree=below.tree._replace(shaped=style.shaped))
    return NgramCounts.of(text, places, below, least, _DEEPEST * style.contexts)
