"""Whole certificates, redone from the theory alone, with delta's exact shares."""

import hashlib
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import oracle
import pytest
import second_network
from handmade import CPU, decoded, issued, network_section, scratch_spec, sentences, word_model
from markov_model import (
    FEE_BITS,
    OWN_BITS,
    RUNG_BITS,
    TRUNK_BITS,
    WEIGHTS,
    blurred,
    by_definition,
    mixture_of,
)

from boundlm.codec.container import ModelFile
from boundlm.codec.message import Given
from boundlm.core.certificate import sharing
from boundlm.core.certificate.issuing import issue
from boundlm.core.certificate.plan import choose_plan, draw
from boundlm.core.certificate.question import Question
from boundlm.core.certificate.record import Holdout
from boundlm.core.certificate.rules import Plan
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Cost
from boundlm.core.claims.betting_sample import BettingSample
from boundlm.core.claims.labels import label_lines
from boundlm.core.claims.lines import Asked, text_lines
from boundlm.core.claims.scores import Census, Scores
from boundlm.corpus.batches import Batch
from boundlm.corpus.reading import Reading
from boundlm.corpus.splits import split_by_content
from boundlm.corpus.store import BYTES_TYPE, Corpus, CorpusInfo
from boundlm.ingest.prepare import open_corpus
from boundlm.predictors.subject import TextSubject
from boundlm.predictors.torchrun import TorchProcesses

V, DELTA, DRAWS, SIXTEENTH = 12, 0.03, 700, 0.03 / 16
SHIFTS = np.array(oracle.SHIFTS, float)
RANDOM = np.random.default_rng(0)
TRUTH = 0.85 * np.c_[RANDOM.dirichlet([0.05] * (V - 1), V), np.zeros(V)] + 0.15 * np.eye(V)[-1]
TABLES = blurred(TRUTH)


def written():
    ids = [V - 1]
    while len(ids) == 1 or ids[-1] != V - 1:
        ids.append(RANDOM.choice(V, p=TRUTH[ids[-1]]))
    return np.array(ids[1:])


DOCUMENTS = [written() for _ in range(1200)]
MARKS = [np.arange(len(ids)) >= min(1, len(ids) - 1) for ids in DOCUMENTS]
FOUND = [by_definition(TABLES, *pair) for pair in zip(DOCUMENTS, MARKS, strict=True)]
LENGTHS = np.array([found["length"] for found in FOUND])
BYTES = np.array(
    [(3 * length - 2, index % 50 > 0) for index, length in enumerate(LENGTHS)], BYTES_TYPE
)
OFFSETS = np.cumsum([0, *map(len, DOCUMENTS)])
INFO = CorpusInfo(
    sha256="ab" * 32,
    documents=1200,
    tokens=int(OFFSETS[-1]),
    vocabulary=V,
    end_of_text=V - 1,
    tokenizer="twelve",
    tokenizer_sha256="cd",
    bytes_sha256="ef",
)
CORPUS = Corpus(np.concatenate(DOCUMENTS), OFFSETS, None, INFO, np.concatenate(MARKS), BYTES)
KEPT, HELD_OUT = (part.tolist() for part in split_by_content(CORPUS, 100))
RANKING_BITS = [24, 32, TRUNK_BITS + 8 + 8 + 16, TRUNK_BITS + 8 + 24 + 32, 136]


class Handmade(TextSubject):
    tokenizer, bits = SimpleNamespace(name="twelve", sha256="cd", size=V), 136

    def __init__(self):
        self.mixture, self.rung_bits = mixture_of(TABLES, base_rung=1), RUNG_BITS
        self.names, self.pins = ["a", "b", "c"], {"sha256": "12" * 32, "bits": 136, "tokenizer": ""}


def certified(plan=None, **asked):
    question, holdout = Question(delta=DELTA, **asked), Holdout.counted(100, unseen=True)
    return issue(Handmade(), SharedWork(TorchProcesses(CPU)), CORPUS, question, holdout, plan=plan)


def soft(values):
    return SHIFTS * np.log1p(np.asarray(values, float)[..., None] / SHIFTS)


def lower(softened, bits, delta, m=1100, drawn=False, weights=None):
    """`softened` has a row per scored draw and a column per shift. Draws take half of `delta`."""
    means = np.average(softened, axis=0, weights=weights)
    if drawn:
        rows, counts = np.unique(softened, axis=0, return_counts=True)
        inner = np.average(soft(rows), axis=0, weights=counts) / SHIFTS
        charge = math.log(64 * 128 / delta) / len(softened)
        means = np.maximum(0, (SHIFTS * np.expm1(inner - charge)).max(axis=1))
    return float(oracle.charged(means, bits, delta / 2 if drawn else delta, m))


def steps(probs, length):
    return np.diff(np.log2(np.cumsum(probs))) / length


RUNG_GAINS = np.array(
    [
        [*steps(x["trunk"], x["length"]), *steps([x["together"], x["top"]], x["length"])]
        for x in FOUND
    ]
)
EXPERT_GAINS = [
    np.array([steps(x["experts"].get(j, [1] + [0] * len(own)), x["length"]) for x in FOUND])
    for j, own in enumerate(OWN_BITS)
]
FLAT_BITS = [24, 32, RANKING_BITS[3], 136]
BYTE_GAINS = np.array(
    [
        steps(
            [
                WEIGHTS[0] / 2 * 257.0 ** -int(size),
                *x["trunk"][1:] / 2,
                x["together"] / 2,
                x["top"],
            ],
            size,
        )
        * spelt
        for x, (size, spelt) in zip(FOUND, BYTES.tolist(), strict=True)
    ]
)


def ranks(ranking, index):
    ids, mixture = DOCUMENTS[index], Handmade().mixture
    rows = mixture.predictors[ranking].probs[[V - 1, *ids[:-1]]]
    own, order = rows[range(len(ids)), ids][:, None], np.arange(V) < ids[:, None]
    return ((rows > own) | (rows == own) & order).sum(axis=1)[MARKS[index]]


RANKS = [[ranks(ranking, index) for index in range(1200)] for ranking in range(5)]


def assert_rounded_up(stated, exact):
    assert -1e-9 < stated - exact < 1.001e-6


@pytest.mark.parametrize("kind", ["ladder", "hoeffding"])
def test_the_shares_sum_to_delta(kind):
    lines = text_lines(Asked(inequality=kind, delta=DELTA), Handmade().mixture.charges)
    assert math.fsum(lines.shares.values()) == pytest.approx(DELTA, rel=1e-12)


@pytest.mark.parametrize(
    ("samples", "plan"),
    [
        ("all", Plan(None)),
        (DRAWS, Plan(None)),
        (DRAWS, Plan(DRAWS, 1)),
        (DRAWS, Plan(DRAWS, 3)),
        (DRAWS, Plan(DRAWS, 4)),
    ],
)
def test_the_ladder_with_experts_in_tokens_and_in_bytes(samples, plan):
    found = certified(plan, samples=samples)
    certificate, rows = found.certificate, found.sample.scores.documents

    def bound(values, bits, delta, part=99):
        if plan.draws and part >= plan.parts_in_full:
            return lower(soft(values[rows]), bits, delta, drawn=True)
        return lower(soft(values[KEPT]), bits, delta if samples == "all" else delta / 2)

    def mean_share(shares, bits=0):
        return 1 - lower(soft(1 - shares[KEPT]), bits, SIXTEENTH)

    gains = [
        bound(RUNG_GAINS[:, k], RUNG_BITS[k], 5 * SIXTEENTH / 3, (0, 1, 3)[k]) for k in range(3)
    ]
    experts = [
        bound(EXPERT_GAINS[j][:, k], TRUNK_BITS + bits, 2 * SIXTEENTH / 3 / len(own), part=2)
        for j, own in enumerate(OWN_BITS)
        for k, bits in enumerate(own)
    ]
    in_bytes = [bound(BYTE_GAINS[:, k], FLAT_BITS[k], 2 * SIXTEENTH / 4, k) for k in range(4)]
    assert min(*gains, *experts, *in_bytes) > 0, "a slip in a term that counts for 0 would not show"
    inverse, fee = mean_share(1 / LENGTHS), FEE_BITS * mean_share(np.minimum(3 / LENGTHS, 1), 8)
    risk = math.log2(V) + 3 * inverse + fee - sum(gains) - sum(experts)
    line, model = certificate.bounds["bits_per_token"], certificate.model
    assert_rounded_up(line.bound, risk)
    for rung, gain in zip(model.rungs[1:], gains, strict=True):
        assert_rounded_up(-rung.certified_gain, -gain)
    net = model.experts.net_gain + sum(rung.net_gain for rung in model.rungs[1:])
    assert math.log2(V) - net == pytest.approx(risk, abs=1e-5)
    losses = np.array([-math.log2(x["together"] + x["top"]) / x["length"] for x in FOUND])
    assert (line.empirical, line.held_out) == pytest.approx(
        (losses[rows].mean(), losses[HELD_OUT].mean())
    )
    risk = math.log2(257) + 4 * mean_share(1 / BYTES["length"]) - sum(in_bytes)
    assert_rounded_up(certificate.bounds["bits_per_byte"].bound, risk)
    over_base = 4 * inverse + fee - sum(gains[1:]) - sum(experts)
    assert found.lines.over_base.decompose(found.sample).bound == pytest.approx(over_base)
    measured = (
        losses[rows] + np.log2([FOUND[i]["trunk"][1] / WEIGHTS[1] for i in rows]) / LENGTHS[rows]
    )
    assert (found.lines.over_base.values(found.sample.scores) >= measured - 1e-12).all()

    rates = {"top1_error": lambda x: (x < 1).mean(), "top10_error": lambda x: (x < 10).mean()}
    for name, rate in {**rates, "exact_match_error": lambda x: (x < 1).all()}.items():
        errors = [
            1 - bound(np.array(list(map(rate, own))), bits, SIXTEENTH / (3 + 4))
            for own, bits in zip(RANKS, RANKING_BITS, strict=True)
        ]
        assert_rounded_up(certificate.bounds[name].bound, errors[-1])
        assert_rounded_up(certificate.bounds[name].best.bound, min(errors))
        assert certificate.bounds[name].best.bits == RANKING_BITS[np.argmin(errors)]
    assert "top100_error" not in certificate.bounds


def test_the_rankings_are_charged_all_that_they_use():
    rankings = [(1, None), (2, None), (2, 1), (2, 2), (3, None)]
    expected = [(*name, bits) for name, bits in zip(rankings, RANKING_BITS, strict=True)]
    assert Handmade().mixture.charges.rankings == expected


def by_token(index):
    """Each scored token's probabilities, with the experts' conditional as one rung."""
    ids, places = DOCUMENTS[index], np.flatnonzero(MARKS[index])
    prefixes = [by_definition(TABLES, ids[: end + 1], MARKS[index])["together"] for end in places]
    together = np.divide(prefixes, [sum(WEIGHTS[:3]), *prefixes[:-1]])
    own = [table[np.array([V - 1, *ids])[places], ids[places]] for table in TABLES]
    return np.column_stack([np.full(len(places), 1 / V), own[0], own[1], together, own[4]])


@pytest.fixture(scope="module")
def tokens():
    return [by_token(index) for index in range(1200)]


@pytest.mark.parametrize("samples", ["all", DRAWS])
def test_tokens_are_softened_one_by_one(samples, tokens):
    found, drawn = certified(samples=samples, unit="token"), samples != "all"
    rows, m = found.sample.scores.documents, int(LENGTHS[KEPT].sum())
    weights = [*np.divide(WEIGHTS[:3], 2), sum(WEIGHTS[:3]) / 2, WEIGHTS[3]]
    gains = [np.diff(np.log2(np.cumsum(tokens[index] * weights, axis=1))) for index in rows]
    softened, how = (
        np.array([soft(x).mean(axis=0) for x in gains]),
        (m, drawn, None if drawn else LENGTHS[rows]),
    )
    assured = [lower(softened[:, k], FLAT_BITS[k], 5 * SIXTEENTH / 4, *how) for k in range(4)]
    bounds = found.certificate.bounds
    assert_rounded_up(bounds["bits_per_token"].bound, math.log2(V) + 4 - sum(assured))
    hits = np.array([(RANKS[-1][index] < 1).mean() * soft(1) for index in rows])
    assert_rounded_up(bounds["top1_error"].bound, 1 - lower(hits, 136, SIXTEENTH / 7, *how))
    assert not {"bits_per_byte", "exact_match_error"} & set(bounds)
    assert found.certificate.corpus.scored_tokens == m < found.certificate.corpus.tokens


@pytest.mark.parametrize("unit", ["document", "token"])
@pytest.mark.parametrize("samples", ["all", DRAWS])
def test_the_published_bound(unit, samples, tokens):
    found = certified(samples=samples, unit=unit, inequality="hoeffding")
    rows, per_token, n = (
        found.sample.scores.documents,
        unit == "token",
        None if samples == "all" else DRAWS,
    )
    smoothed = [-np.log2(0.95 * tokens[index][:, -1] + 0.05 / V).mean() for index in rows]
    errors = [(RANKS[-1][index] >= 1).mean() for index in rows]
    for name, losses, width, delta in (
        ("bits_per_token", smoothed, math.log2(1 + 19 * V), 12 * SIXTEENTH),
        ("top1_error", errors, 1, SIXTEENTH / 7),
    ):
        risk = np.average(losses, weights=LENGTHS[rows] if per_token and not n else None)
        m = int(LENGTHS[KEPT].sum()) if per_token else len(KEPT)
        exact = oracle.hoeffding(risk, width, 136, m, n, delta, per_token)
        line = found.certificate.bounds[name]
        assert_rounded_up(line.bound, exact)
        assert line.vacuous == (exact >= line.random_guess)


@pytest.mark.parametrize("unit", ["document", "token"])
def test_the_draws_follow_from_the_two_hashes(unit):
    seed = hashlib.sha256(bytes.fromhex("12" * 32 + INFO.sha256)).digest()
    words = second_network.words(int.from_bytes(seed[:8]), int.from_bytes(seed[8:16]), 50)
    slots = np.repeat(KEPT, LENGTHS[KEPT] if unit == "token" else 1)
    rows = certified(samples=50, unit=unit).sample.scores.documents
    assert rows.tolist() == [slots[word % len(slots)] for word in words]


def test_golden_draws_and_their_distribution():
    seed, lengths = bytes(range(16)), np.array([1, 5, 2, 9, 3])
    assert draw(seed, np.ones(5, int), 8).tolist() == [2, 3, 3, 1, 4, 3, 1, 1]
    assert draw(seed, lengths, 8).tolist() == [3, 3, 3, 2, 3, 3, 3, 2]
    for sizes, shares in ((np.ones(5, int), 0.2), (lengths, lengths / 20)):
        counts = np.bincount(draw(seed, sizes, 40_000))
        np.testing.assert_allclose(counts / 40_000, shares, atol=0.008)


def test_everything_is_scored_where_that_is_cheap_unless_draws_were_asked_for():
    cheap, dear, sizes = Cost(1e-7), Cost(1e-4), (100_000, 10**7)
    assert choose_plan(Question(), cheap, [cheap], *sizes).draws is None
    for question, whole, draws in ((Question(samples=500), cheap, 500), (Question(), dear, 10_000)):
        assert replace(choose_plan(question, whole, [cheap, dear], *sizes), seconds=0) == Plan(
            draws, 1
        )


def labelled(labels, rare=()):
    file = ModelFile(
        Given(labels=labels),
        (network_section(scratch_spec(form={"roles": ()}), classes=len(labels)),),
    )
    texts = sentences(1200)
    said = decoded(file).classifier.classes(
        Batch.of([np.array(list(x.encode())) for x in texts], 256)
    )
    truth = np.array(labels)[np.where(np.arange(1200) % 10 > 0, said, said == 0) % 2]
    truth[: len(rare)] = rare
    rows = [{"text": text, "class": str(label)} for text, label in zip(texts, truth, strict=True)]
    corpus = open_corpus(rows, None, Reading(label="class", duplicates="keep"))
    certificate, _ = issued(file, corpus, label="class", samples="all", delta=DELTA)
    return certificate, file.size_bits, truth, np.array(labels)[said] == truth


def clopper_pearson(hits, bits, delta):
    """The largest error rate at which so many hits still have a chance of `delta 2^-bits`."""
    counts, low, high = range(int(hits.sum()), len(hits) + 1), 0.0, 1.0
    ways = np.array([math.log(math.comb(len(hits), count)) for count in counts])
    for _ in range(50):
        error = (low + high) / 2
        chances = ways + np.multiply(counts, math.log1p(-error))
        chances += np.subtract(len(hits), counts) * math.log(error)
        is_likely = np.logaddexp.reduce(chances) > math.log(delta) - bits * math.log(2)
        low, high = (error, high) if is_likely else (low, error)
    return low


def test_a_classifier_and_its_classes():
    certificate, bits, truth, hits = labelled(("a", "b"))
    line = certificate.bounds["error"]
    assert line.empirical == pytest.approx(0.1)
    assert_rounded_up(line.bound, clopper_pearson(hits, bits, 6 * SIXTEENTH))
    assert "labels-fixed" in certificate.assumption_codes
    for name in "ab":
        exact = clopper_pearson(hits[truth == name], bits, 2 * SIXTEENTH / 2)
        assert_rounded_up(line.by_class[name].bound, exact)


def test_drawn_classes_are_bounded_by_their_own_numbers_of_documents():
    hits, classes = np.arange(400) % 10 > 0, np.arange(400) % 3 // 2
    scores = Scores(np.ones(400), hits=hits[:, None] * 1.0, classes=classes)
    sample = BettingSample(
        scores, Census(class_counts=np.array([2000, 1000])), "document", 3000, True
    )
    line = label_lines(DELTA, 100, {"a": 0, "b": 1}, 2).by_class["b"]
    exact = 1 - lower(soft(hits[classes == 1]), 100, SIXTEENTH, 1000, drawn=True)
    assert 1 > line.decompose(sample).bound == pytest.approx(exact)


@pytest.mark.parametrize(("rare", "classes"), [((), 2), (("é",), 3)])
def test_labels_that_occur_once_or_never_are_charged_and_are_no_baseline(rare, classes):
    certificate, bits, _, hits = labelled(("a", "b", "é"), rare)
    line = certificate.bounds["error"]
    assert (certificate.model.label_bits, line.random_guess) == (64, 1 - 1 / classes)
    assert line.bound < 1
    assert_rounded_up(line.bound, clopper_pearson(hits, bits + 64, 6 * SIXTEENTH))


def test_chunks_do_not_change_a_certificate(monkeypatch):
    whole, _ = issued(word_model(), sentences(200), samples=80)
    monkeypatch.setattr(sharing, "_CHUNK_TOKENS", 300)
    chunked, _ = issued(word_model(), sentences(200), samples=80)
    for name, line in whole.bounds.items():
        assert (chunked.bounds[name].bound, chunked.bounds[name].empirical) == (
            line.bound,
            line.empirical,
        )


def test_exact_match_needs_every_token_and_has_one_rankings_share():
    lengths, matches = np.full(1000, 5), np.arange(1000) % 4 > 0
    hits = np.broadcast_to((4 + matches)[:, None, None], (1000, 5, 3))
    sample = BettingSample(Scores(lengths, ranking_hits=hits), Census(), "document", 1000)
    lines = text_lines(
        Asked(sample.unit, "ladder", DELTA, has_marks=True), Handmade().mixture.charges
    )
    for loss, bits in zip(lines.ranked["exact_match_error"], RANKING_BITS, strict=True):
        exact = 1 - float(oracle.lower_bound(matches, bits, SIXTEENTH / 7))
        assert 1 > loss.decompose(sample).bound == pytest.approx(exact, abs=1e-9)
