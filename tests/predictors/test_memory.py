"""Memory against a plain reference, and its promises under hostile numbers."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from brute_force import check_promises
from handmade import random_phrases, rungs_of, table_of, table_sections

from boundlm.corpus.batches import Batch
from boundlm.predictors import threads
from boundlm.predictors.cache import candidates as candidates
from boundlm.predictors.cache import counts as counts
from boundlm.predictors.cache.interpolation import COLUMNS, Memory
from boundlm.predictors.cache.model import WithMemory
from boundlm.predictors.cache.zipf import Zipf, bands_of
from boundlm.predictors.ngram.experts import Router, Tier
from boundlm.predictors.predictor import RANK_CAP, Predictor, Text, Tilts
from boundlm.training.ngram.counted import linear_parts


@dataclass(frozen=True, eq=False)
class Bigrams(Predictor):
    """A base with many ties. It tilts three groups of tokens, by the previous token."""

    table: np.ndarray
    is_sparse: bool

    @classmethod
    def random(cls, size, is_sparse):
        odds = 2.0 ** np.random.default_rng(size).integers(4, size=(size, size))
        return cls(np.log(odds).astype(np.float32), is_sparse)

    def logits(self, text, places):
        return self.table[text.batch.inputs[places]]

    def score(self, text, ranked):
        tokens = text.batch.tokens
        return self.log_probs_of(text, np.arange(len(tokens)), tokens), 0 * tokens

    def log_prob_rows(self, text, places):
        rows = self.logits(text, places).astype(np.float64)
        return rows - np.logaddexp.reduce(rows, axis=1, keepdims=True)

    def log_probs_of(self, text, places, tokens):
        return self.log_prob_rows(text, places)[np.arange(len(places)), tokens]

    def count_ahead(self, text, places, log_probs, tokens):
        rows, own = self.log_prob_rows(text, places), log_probs[:, None]
        order = np.arange(rows.shape[1]) - tokens[:, None]
        return np.where(order < 0, rows >= own, (rows > own) & (order > 0)).sum(axis=1)

    def tilts(self, text, places):
        odds = np.exp(self.table[text.batch.inputs[places], :3] - 1)
        return Tilts(np.arange(len(self.table)) % 3, odds)

    def nominal_seconds(self, ranked):
        return 0.0


def random_memory(size, spread, seed=0):
    count = len(Memory.blank(size).numbers)
    numbers = np.random.default_rng(seed).integers(-spread, spread + 1, count)
    return Memory(size, tuple(numbers.tolist()))


def repetitive(size, length, seed=0):
    random, document = np.random.default_rng(seed), []
    while len(document) < length:
        start = random.integers(len(document) + 1)
        document += document[start : start + random.geometric(0.15)]
        document += random.integers(size - 1, size=random.integers(3)).tolist()
    return document[:length]


def gate_offsets(memory, features, previous):
    weights, stages = np.reshape(memory.gating, (-1, 16)) / 64, (len(features) - 9) // 5
    reading, writing, embedding = np.split(weights, np.cumsum([len(features) + 1, 2 * stages]))
    own_class = previous if previous < 512 else 494 + int(2 * math.log2(previous + 1))
    hidden = np.maximum([*features, 1] @ reading + embedding[own_class], 0)
    return (hidden @ writing.reshape(16, -1)).reshape(stages, 2)


def reference(document, base, base_rows, memory):
    """Each position's whole distribution, as docs/format.md words it."""
    size = memory.vocabulary
    orders = min(12, 1 + 48 // math.ceil(math.log2(size)))
    rows = np.reshape(memory.linear, (orders + 1, -1)) / 64
    rows[:-1] = rows[:-1].cumsum(axis=0)
    seen, last = defaultdict(lambda: np.zeros((3, size))), {}
    outcomes, result = Counter(), []
    match, length, recent, hits, novelty = None, 0, 0, 0, 0
    for i, token in enumerate(document):
        contexts = [tuple(document[i - k : i]) for k in range(min(orders, i + 1))]
        known = [context for context in contexts if context in last]
        p = base_rows[i]
        if known:
            if length >= orders - 1 and document[match] == document[i - 1]:
                match, length = match + 1, length + 1
            else:
                match = last[known[-1]]
                fit = range(min(32, match) + 1)
                length = max(k for k in fit if document[match - k : match] == document[i - k : i])
            guess = document[match] if length else 0
            shared = [math.log(1 + length), math.log(i) / 4, recent, hits, novelty]
            shared += [math.log(1 + document[i - 1]) / 4, -math.log(max(1 - p[guess], 2**-10))]
            tilt = np.exp(base.table[document[i - 1], np.arange(size) % 3] - 1)
            tilted = (1 + seen[()][0] @ tilt) / (1 + seen[()][0].sum())
            shared += [math.log(p[guess]) / 2, math.log(tilted)]
            stages = [(len(context), context, seen[context], last[context]) for context in known]
            if length:
                stages.append((orders, known[-1], np.outer([0, 0, 1], np.eye(size)[guess]), match))
            features = np.zeros((orders + 1, 5))
            for stage, context, sighted, earlier in stages:
                followers, sightings = seen[context][0].sum(), seen[context].sum()
                missed, foreseen = (1 + outcomes[stage, followers > 1, x] for x in (False, True))
                ratios = [followers, sightings / followers, 1, (i - earlier) ** 0.25]
                features[stage] = np.log([*ratios, missed / foreseen])
                features[stage, 2] = stage == len(known) - 1
                outcomes[stage, followers > 1, sighted[:, token].any()] += 1
            offsets = gate_offsets(memory, [*features.ravel(), *shared], document[i - 1])
            for stage, _, sighted, _ in stages:
                exponents = [rows[stage, 0], rows[stage, 2:] @ [1, *features[stage], *shared]]
                first, escape = np.exp(np.clip(exponents + offsets[stage], -16, 16))
                escape *= max(1, sighted[0].sum())
                weighted = np.array([first / 2, 1, np.clip(rows[stage, 1], 0, 1024)]) @ sighted
                weighted *= 1 if stage else tilt
                p = (weighted + escape * p) / (weighted.sum() + escape)
            hit = length > 0 and guess == token
            recent += (2 * hit - recent) / 8
            hits += (4 * hit - hits) / min(1 + i, 128)
            novelty += (2 * (token not in document[:i]) - novelty) / 4
        result.append(p)
        had = [seen[context][0, token] for context in contexts] + [0]
        for order, context in enumerate(contexts):
            seen[context][int(had[order] + had[order + 1]), token] += 1
            last[context] = i
    return np.array(result)


@pytest.mark.parametrize(("size", "spread"), [(3, 8), (20, 0), (20, 16), (600, 16), (257, 400)])
def test_memory_agrees_with_the_reference(size, spread):
    base, memory = Bigrams.random(size, is_sparse=True), random_memory(size, spread)
    documents = [repetitive(size, length, seed=length) for length in (300, 0, 1, 60)]
    text = Text(Batch.of([np.array(ids, int) for ids in documents], size - 1))
    tokens, places = text.batch.tokens, np.arange(len(text.batch.tokens))
    base_rows = torch.from_numpy(base.logits(text, places)).double().softmax(1).numpy()
    by_document = zip(documents, np.split(base_rows, text.batch.starts[1:]), strict=True)
    expected = np.vstack(
        [reference([*ids, size - 1], base, rows, memory) for ids, rows in by_document]
    )
    model, expected = WithMemory(base, memory), np.log(expected)
    np.testing.assert_allclose(model.score(text, False)[0], expected[places, tokens], atol=1e-3)
    np.testing.assert_allclose(model.logits(text, places[::-3]), expected[::-3], atol=1e-3)
    added, kept = linear_parts(model, text)
    together = np.log(added + kept * base_rows[places, tokens])
    np.testing.assert_allclose(together, expected[places, tokens], atol=1e-3)


@pytest.mark.parametrize("spread", [0, 24, 1 << 24])
@pytest.mark.parametrize("base", [Zipf(130), Zipf(130, 4), *(Bigrams.random(9, x) for x in (0, 1))])
def test_any_numbers_keep_the_promises(base, spread):
    size = base.vocabulary if isinstance(base, Zipf) else len(base.table)
    model = WithMemory(base, random_memory(size, spread, seed=1))
    totals = check_promises(model, size, repetitive(size, 50))
    np.testing.assert_allclose(totals, 1, atol=1e-9)


def test_the_largest_numbers_do_not_overflow_on_a_long_run():
    rows = np.zeros((counts.orders_for(3) + 1, len(COLUMNS)), int)
    rows[:, :3] = 1 << 24, 1 << 24, -(1 << 24)
    model = WithMemory(Zipf(3), Memory(3, (*rows.ravel().tolist(), *Memory.blank(3).gating)))
    log_probs, _ = model.score(Text(Batch.of([np.zeros(counts.HORIZON - 1, int)], 2)), False)
    assert np.isfinite(log_probs).all()
    assert log_probs.max() <= 1e-12


@pytest.mark.parametrize("is_sparse", [False, True])
def test_ranks_are_those_of_the_probabilities(is_sparse, monkeypatch):
    monkeypatch.setattr(candidates, "_CANDIDATES_AT_ONCE", 999)
    size = 200
    model = WithMemory(Bigrams.random(size, is_sparse), random_memory(size, 16))
    text = Text(Batch.of([np.array(repetitive(size, 700, seed)) for seed in (0, 1)], size - 1))
    tokens = text.batch.tokens
    order = np.argsort(-model.logits(text, np.arange(len(tokens))), axis=1, kind="stable")
    expected = (order == tokens[:, None]).argmax(axis=1).clip(max=RANK_CAP)
    np.testing.assert_array_equal(model.score(text, True)[1].clip(max=RANK_CAP), expected)
    assert {0, RANK_CAP} < set(expected)


@pytest.mark.parametrize("spread", [0, 16])
@pytest.mark.parametrize("kind", ["table", "tier", "zipf"])
def test_tables_tilt_memory_and_save_it_lookups_without_changing_a_rank(kind, spread, monkeypatch):
    size, document = 257, repetitive(257, 600)
    phrases = [table_of(random_phrases(seed, size, 600, 24), size) for seed in (0, 1)]
    tables = rungs_of(table_sections(*phrases), size)
    router = Router(tables[0].alphabet, np.array([0, 100, size]) * size)
    base = {"table": tables[0], "tier": Tier(router, tables), "zipf": Zipf(size, 4)}[kind]
    model = WithMemory(base, random_memory(size, spread))
    np.testing.assert_allclose(
        check_promises(model, size, document[:150], prefixes=1), 1, atol=1e-6
    )
    text = Text(Batch.of([np.array(document)], size - 1))
    ranks = model.score(text, True)[1].clip(max=RANK_CAP)
    monkeypatch.setattr(type(base), "leaders", Predictor.leaders)
    np.testing.assert_array_equal(model.score(text, True)[1].clip(max=RANK_CAP), ranks)


def test_threads_passages_and_given_tokens_change_no_bit(monkeypatch):
    size, model = 30, WithMemory(Zipf(30, 2), random_memory(30, 16))
    document = np.array(repetitive(size, 2999))
    passages = np.split(np.append(document, size - 1), 6)
    alone = [model.score(Text(Batch(ids, np.array([500]), size - 1)), True) for ids in passages]
    monkeypatch.setattr(counts, "HORIZON", 500)
    monkeypatch.setattr(counts, "_KEPT_TOKENS", 0)
    np.testing.assert_array_equal(
        model.score(Text(Batch.of([document], size - 1)), True), np.hstack(alone)
    )
    monkeypatch.undo()
    monkeypatch.setattr(threads, "_LEAST_PER_THREAD", 10)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    scored = np.arange(3000) % 7 > 2
    batch = Batch(np.concatenate(passages), np.full(6, 500), size - 1, scored=scored)
    found = np.array(model.score(Text(batch), True))
    np.testing.assert_array_equal(found[:, scored], np.hstack(alone)[:, scored])


def test_zipf_follows_its_formula_and_keeps_the_promises():
    odds = 1 / (np.arange(120) + 32)
    np.testing.assert_allclose(np.exp(Zipf(120, 32).log_probs), odds / odds.sum())
    assert bands_of(1 << 20).tolist() == [(x * x).bit_length() - 1 for x in range(1, 2**20 + 1)]
    for steps in [(), (64, -(1 << 20)) * 7, (0, 0, 1 << 20, 0, 0, -5, 0) * 2]:
        np.testing.assert_allclose(check_promises(Zipf(120, 0, steps), 120), 1)
