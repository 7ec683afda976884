"""Fitting and writing n-gram tables: one as a rung, or an expert's ladder of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boundlm.codec.message import Section
from boundlm.codec.writing import RangeEncoder
from boundlm.corpus.batches import Ints
from boundlm.predictors.builder import Builder
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.model import plain
from boundlm.predictors.ngram.context_tree import Tree
from boundlm.predictors.ngram.section import Heading, code_heading, table_rung, table_under
from boundlm.predictors.ngram.table import NgramTable
from boundlm.predictors.ngram.table_code import code_table
from boundlm.predictors.ngram.tree_code import Style
from boundlm.predictors.predictor import Predictor
from boundlm.predictors.writing import open_section
from boundlm.training.cache.fit import best_zipf, memory_changes
from boundlm.training.ngram.counted import CountedText
from boundlm.training.ngram.counts import NgramCounts
from boundlm.training.ngram.search import NgramSearch, count_ngrams
from boundlm.training.objective import Objective

SWEEPS = 6
STYLE = Style(step=5, sharpness=7, shaped=2, contexts=True)
_FREQUENCY_STYLE = Style(step=12, sharpness=6, shaped=0, contexts=False)
_WORDS_FROM_VOCABULARY = 1024
_ZIPF_TOKENS = 1 << 20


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
