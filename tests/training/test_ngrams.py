"""Counting, searching and coding n-gram tables, against a plain reference."""

from collections import Counter
from itertools import pairwise

import numpy as np
import plain_tables as plain
import pytest
from handmade import CPU

from boundlm.codec.arithmetic import RangeDecoder
from boundlm.codec.message import Given
from boundlm.corpus.reading import Reading
from boundlm.ingest.prepare import open_corpus
from boundlm.predictors.builder import Builder
from boundlm.predictors.ngram.alphabet import alphabet_of
from boundlm.predictors.ngram.experts import Router
from boundlm.predictors.ngram.section import code_table, table_under
from boundlm.predictors.ngram.table import NgramTable
from boundlm.predictors.ngram.tree_code import Style
from boundlm.training.ngram import counts as ngram_counts
from boundlm.training.ngram.counted import CountedText
from boundlm.training.ngram.tables import NgramSearch, count_ngrams, encode_expert_rung, naming_bits
from boundlm.training.sampling import TrainingData

NAMES = [*"abcdXY12. ", "end"]
ALPHABET = alphabet_of(NAMES, len(NAMES) - 1)
WORDS = ["ab", "abc", "Xad", "12", "1.2", "cab", "Yd.", "bad"]


def counted_text(seed, documents=150):
    """Weights differ from one position to the next, so that no two choices tie."""
    random = np.random.default_rng(seed)
    texts = [" ".join(random.choice(WORDS, random.integers(1, 5))) for _ in range(documents)]
    tokens = [[*map(NAMES.index, text), len(NAMES) - 1] for text in texts]
    symbols = ALPHABET.symbol_of[np.concatenate(tokens)].astype(np.int32)
    weights = random.uniform(0.5, 1.5, len(symbols)).astype(np.float32)
    lengths = np.array(list(map(len, tokens)))
    return CountedText(None, None, lengths, np.roll(symbols, 1), symbols, weights, 0)


def unigrams_of(text):
    logits = np.rint(4 * np.log2(np.bincount(text.tokens))).astype(np.int64)
    return NgramTable.of_unigrams(ALPHABET, logits)


@pytest.mark.parametrize("shaped", [0, 2])
def test_counts_equal_brute_force_and_miss_nothing_common(shaped):
    text, least = counted_text(0), 6.0
    places, masses, observed = np.arange(len(text.tokens), dtype=np.int32), Counter(), Counter()
    for place, (token, weight) in enumerate(zip(text.tokens, text.weights, strict=True)):
        path = plain.context_of(text.inputs[: place + 1], ALPHABET, shaped)
        for end in range(min(len(path), 5) + 1):
            masses[path[:end]] += weight
            for target in (token, len(NAMES) + ALPHABET.shape_of[token]):
                observed[path[:end], target] += weight
    below = unigrams_of(text)
    below = NgramTable(ALPHABET, below.unigrams, below.tree._replace(shaped=shaped))
    counts = ngram_counts.NgramCounts.of(text, places, below, least, deepest=5)
    found = plain.as_dictionary(counts.tree, counts.observed)
    assert counts.masses == pytest.approx([masses[path] for path in found], rel=1e-4)
    for path, entries in found.items():
        assert entries == pytest.approx({x: observed[path, x] for x in entries}, rel=1e-4)
    assert any(0 in entries.values() for entries in found.values())
    for (path, target), mass in observed.items():
        above = [path[:end] for end in range(len(path))]
        if mass > least and all(
            observed[x, y] < 0.98 * masses[x] for x in above for y in range(11)
        ):
            assert target in found[path]


def test_light_positions_are_sampled_without_bias():
    data = TrainingData(
        open_corpus(
            ["abcab" * 20 + "c" * (n % 7) for n in range(2000)], None, Reading(duplicates="keep")
        ),
        np.arange(2000),
        False,
        0,
    )
    below = table_under(Builder(Given(), CPU), ())
    text = CountedText.draw(data, below.alphabet, 10**6)
    places = np.arange(len(text.tokens), dtype=np.int32)
    counts = ngram_counts.NgramCounts.of(text, places, below, least=24, deepest=0)
    exact = np.bincount(text.tokens, text.weights)
    assert counts.masses[0] == pytest.approx(2000, rel=0.03)
    for symbol in below.alphabet.symbol_of[list(b"abc")]:
        found = plain.as_dictionary(counts.tree, counts.observed)[()][symbol]
        assert found == pytest.approx(exact[symbol], rel=0.1)


@pytest.mark.parametrize(
    ("seed", "shaped", "parts"), [(0, 0, 1), (1, 2, 1), (2, 1, 14), (3, 2, 15)]
)
def test_the_plain_reference_writes_the_same_bytes_and_they_decode(seed, shaped, parts):
    """A trunk's table, and then each expert's on top of it."""
    text, style = counted_text(seed), Style(5, 7, shaped, True)
    table, size = unigrams_of(text), len(NAMES)
    router, every = Router.of(table, parts), np.arange(len(text.tokens), dtype=np.int32)

    def fitted(below, tallies, places, cuts, price):
        counts = count_ngrams(text, places, below, style, price)
        tempered = plain.probs_at((), {}, ALPHABET, below.unigrams.logits) ** (7 / 8)
        tempered = np.append(tempered, np.add.reduceat(tempered, ALPHABET.starts[:-2]))
        search = NgramSearch(counts, below, style)
        reference = plain.Search(counts, below, style, naming_bits(counts, tempered, size))
        search.improve(2 * price, price, sweeps=3)
        for now in (2 * price, price, price):
            reference.sweep(now)
        section, above = encode_expert_rung(search.changes(), below, style, np.array(cuts))
        writer = plain.Writer(ALPHABET, below.unigrams.logits, style, tallies)
        changes = {path: reference.changes[path] for path in reference.held()}
        assert writer.section(plain.as_dictionary(below.tree), changes, cuts) == section.coded
        decoded = code_table(RangeDecoder(section.coded), None, below, style, np.array(cuts))
        assert plain.as_dictionary(decoded.tree) == plain.as_dictionary(above.tree)
        return above, writer.tallies, sum(map(len, changes.values()))

    trunk, tallies, entries = fitted(table, None, every, (0, size * size), price=4)
    owned = zip(text.places_by_expert(router), pairwise(router.cuts.tolist()), strict=True)
    added = sum(fitted(trunk, tallies, *own, price=0.7)[2] for own in owned)
    assert min(entries, added) > 8
    assert parts == 1 or (router.cuts % size).any()
