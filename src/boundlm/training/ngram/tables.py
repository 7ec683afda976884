"""Fitting n-gram tables, as a rung or as an expert's ladder, on loss + price x bits."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boundlm.codec.message import Section
from boundlm.codec.writing import RangeEncoder
from boundlm.corpus.batches import Floats, Ints
from boundlm.predictors.builder import Builder
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.model import plain
from boundlm.predictors.ngram.context_tree import UNIT_NATS, Tree, tree_of
from boundlm.predictors.ngram.section import (
    Heading,
    code_heading,
    code_table,
    table_rung,
    table_under,
)
from boundlm.predictors.ngram.table import NgramTable
from boundlm.predictors.ngram.tree_code import Style
from boundlm.predictors.predictor import Predictor
from boundlm.predictors.writing import open_section
from boundlm.training.cache.fit import best_zipf, memory_changes
from boundlm.training.ngram.counted import CountedText
from boundlm.training.ngram.counts import NgramCounts, Places, mass_at
from boundlm.training.ngram.sweep import FACTOR, SUMS, Pricing, Sweeping, sweep
from boundlm.training.objective import Objective

_BITS_PER_ENTRY, _DEEPEST = 12, 16
_MOST_CONTEXTS = 1_500_000
"""Roughly. Each takes about 500 bytes."""
SWEEPS = 6
STYLE = Style(step=5, sharpness=7, shaped=2, contexts=True)
_FREQUENCY_STYLE = Style(step=12, sharpness=6, shaped=0, contexts=False)
_WORDS_FROM_VOCABULARY = 1024
_ZIPF_TOKENS = 1 << 20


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
    """Coordinate descent in integers. Prices are in nats of weighted loss per bit."""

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


def has_words(vocabulary: int) -> bool:
    return vocabulary >= _WORDS_FROM_VOCABULARY


def encode_table(
    heading: Heading, changes: Tree, builder: Builder, below: Sequence[Predictor]
) -> tuple[Predictor, Section]:
    """The rung as it will decode, and its section."""
    encoder = open_section("table")
    code_heading(encoder, heading, builder.given.vocabulary, is_first=not below)
    return table_rung(encoder, heading, changes, builder, below), Section(encoder.finish())


def encode_router(heading: Heading, parts: int) -> Section:
    encoder = RangeEncoder()
    encoder.fixed(parts - 1, 8)
    code_heading(encoder, heading, heading.memory_changes.vocabulary, is_first=False)
    return Section(encoder.finish())


def encode_expert_rung(
    changes: Tree, below: NgramTable, style: Style, cuts: Ints
) -> tuple[Section, NgramTable]:
    encoder = RangeEncoder()
    table = code_table(encoder, changes, below, style, cuts)
    return Section(encoder.finish()), table


def with_table(
    model: Objective, counted: CountedText, multiple: float, contexts: bool
) -> Objective:
    """One more rung, fitted at a multiple of ln 2 / m for a bit."""
    size, builder, zipf = model.data.vocabulary, model.builder, None
    if not model.rungs:
        masses = np.bincount(counted.tokens[:_ZIPF_TOKENS], counted.weights[:_ZIPF_TOKENS], size)
        zipf = best_zipf(size, table_under(builder, ()).alphabet.token_of, masses)
    below = table_under(builder, [zipf] if zipf else model.rungs)
    style, price = STYLE if contexts else _FREQUENCY_STYLE, counted.price(multiple)
    search = NgramSearch(count_ngrams(counted, None, below, style, price), below, style)
    search.improve((4 if contexts else 64) * price, price, SWEEPS if contexts else 3 * SWEEPS)
    heading, tree = Heading(style, Memory.blank(size), zipf), search.changes()
    rung, section = encode_table(heading, tree, builder, model.rungs)
    if any((changes := memory_changes(model, plain(rung), multiple)).numbers):
        heading = replace(heading, memory_changes=changes)
        rung, section = encode_table(heading, tree, builder, model.rungs)
    return model.with_rung(rung, section)


def fit_ladder(
    counts: NgramCounts, shared: NgramTable, cuts: Ints, prices: list[float], sweeps: int
) -> tuple[list[NgramTable], list[Section]]:
    """An expert's tables. `prices` are the search's own."""
    search, tables, sections = NgramSearch(counts, shared, STYLE), [shared], list[Section]()
    for price in prices:
        search.improve((4 if sections else 8) * price, price, sweeps)
        section, table = encode_expert_rung(search.changes(), tables[-1], STYLE, cuts)
        search.settle()
        tables.append(table)
        sections.append(section)
    return tables[1:], sections
