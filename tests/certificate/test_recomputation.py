"""Whole certificates, redone from scores.npz and the theory alone, with delta's exact shares."""

import hashlib
import json
import math

import numpy as np
import oracle
import pytest
import second_network
from handmade import (
    decoded,
    issued,
    network_section,
    score_rungs,
    scratch_spec,
    sentences,
    word_model,
    write_run,
)

from boundlm.certificate import sharing
from boundlm.certificate.issuing import draw
from boundlm.certificate.record import Holdout
from boundlm.codec.container import ModelFile
from boundlm.codec.message import Given
from boundlm.corpus.batches import Batch

FILE, TEXTS = word_model(), sentences(1200)
DELTA, HELD_OUT, DRAWS = 0.03, 100, 500
KEPT = [index for index in range(len(TEXTS)) if index % 12 != 11]
LENGTHS = np.array([len(TEXTS[index]) + 1 for index in KEPT])
SHIFTS = np.array(oracle.SHIFTS, float)


def lower_bound(softened, bits, delta, m, subsampled, weights=None):
    """`softened` has a row per scored draw and a column per shift."""
    means = np.average(softened, axis=0, weights=weights)
    if subsampled:
        inner = SHIFTS * np.log1p(softened[:, :, None] / SHIFTS)
        charge = math.log(64 * 128 / delta) / len(softened)
        means = np.maximum(0, (SHIFTS * np.expm1(inner.mean(axis=0) / SHIFTS - charge)).max(axis=1))
    return float(oracle.charged(means, bits, delta / 2 if subsampled else delta, m))


def soft(values):
    return SHIFTS * np.log1p(np.asarray(values)[..., None] / SHIFTS)


def gains_of(log2_probs, lengths):
    losses = -np.log2(np.cumsum(np.exp2(log2_probs) * FILE.weights, axis=1)) / np.c_[lengths]
    return -np.diff(losses), losses[:, -1]


def assert_rounded_up(stated, exact):
    assert -1e-10 < stated - exact < 1e-6


@pytest.fixture(scope="module")
def by_token():
    """Each document's log2 probabilities and ranks, one row per token."""
    batch = Batch.of([np.array(list(text.encode())) for text in TEXTS], 256)
    scored = score_rungs(decoded(FILE).rungs, batch, 257, ranked=True)
    return [np.split(values, batch.starts[1:]) for values in scored]


@pytest.fixture(
    scope="module",
    params=[(unit, samples) for unit in ("document", "token") for samples in ("all", DRAWS)],
    ids=str,
)
def runs(request, tmp_path_factory):
    """The certificate and scores under each inequality."""
    (unit, samples), found = request.param, {}
    for inequality in ("ladder", "hoeffding"):
        folder, holdout = tmp_path_factory.mktemp("run"), Holdout(documents=HELD_OUT, unseen=True)
        asked = {"unit": unit, "samples": samples, "inequality": inequality, "delta": DELTA}
        write_run(folder, FILE, TEXTS, holdout, **asked)
        stated = json.loads((folder / "certificate.json").read_text())
        found[inequality] = stated, dict(np.load(folder / "scores.npz"))
    return found


def test_the_draws_follow_from_the_two_hashes(runs):
    stated, scores = runs["ladder"]
    assert (stated["corpus"]["documents"], stated["corpus"]["tokens"]) == (1100, LENGTHS.sum())
    expected = KEPT
    if stated["subsampled"]:
        seed = hashlib.sha256(bytes.fromhex(FILE.sha256 + stated["corpus"]["sha256"])).digest()
        words = second_network.words(int.from_bytes(seed[:8]), int.from_bytes(seed[8:16]), DRAWS)
        slots = np.repeat(KEPT, LENGTHS if stated["unit"] == "token" else 1)
        expected = [slots[word % len(slots)] for word in words]
    assert scores["documents"].tolist() == expected
    assert stated["scored"] == len(expected)


def test_the_scores_are_those_of_the_drawn_documents(runs, by_token):
    stated, scores = runs["ladder"]
    for row, index in enumerate(scores["documents"][:150]):
        log2_probs, ranks = by_token[0][index], by_token[1][index]
        assert scores["lengths"][row] == len(TEXTS[index]) + 1
        assert scores["hits"][row].tolist() == [(ranks < k).sum() for k in (1, 10, 100)]
        np.testing.assert_allclose(scores["log2_probs"][row], log2_probs.sum(axis=0), rtol=1e-6)
        smoothed = -np.log2(0.95 * np.exp2(log2_probs[:, -1]) + 0.05 / 257).mean()
        assert scores["smoothed_losses"][row] == pytest.approx(smoothed, rel=1e-6)
        if stated["unit"] == "token":
            softened = soft(gains_of(log2_probs, 1)[0]).mean(axis=0)
            np.testing.assert_allclose(scores["softened_gains"][row], softened, atol=1e-6)


def test_the_ladder(runs, by_token):
    stated, scores = runs["ladder"]
    per_token, subsampled = stated["unit"] == "token", stated["subsampled"]
    m, lengths = int(LENGTHS.sum()) if per_token else len(KEPT), scores["lengths"]
    weights = lengths if per_token and not subsampled else None
    each, bits = DELTA * 7 / 8 / (3 + 3), [rung["bits"] for rung in stated["model"]["rungs"][1:]]
    assert bits == FILE.rung_bits
    if per_token:
        inverse_length, softened = 1, scores["softened_gains"]
        losses = [gains_of(by_token[0][index], 1)[1].mean() for index in scores["documents"]]
    else:
        inverse_length = 1 - float(oracle.lower_bound(1 - 1 / LENGTHS, 0, DELTA / 8))
        gains, losses = gains_of(scores["log2_probs"], lengths)
        softened = soft(gains)
    certified = [
        lower_bound(softened[:, k], bits[k], each, m, subsampled, weights) for k in range(3)
    ]
    if subsampled and not per_token:
        everything = np.array([by_token[0][index].sum(axis=0) for index in KEPT])
        softened = soft(gains_of(everything, LENGTHS)[0])
        np.testing.assert_allclose(scores["table_softened_means"], softened[:, :2].mean(axis=0))
        certified[:2] = [lower_bound(softened[:, k], bits[k], each, m, False) for k in range(2)]
    assert min(certified) > 0, "each rung must count, or a slip in its charge would not show"
    for rung, gain in zip(stated["model"]["rungs"][1:], certified, strict=True):
        assert_rounded_up(-rung["certified_gain"], -gain)
    line = stated["bounds"]["bits_per_token"]
    assert_rounded_up(line["bound"], math.log2(257) + 4 * inverse_length - sum(certified))
    assert line["empirical"] == pytest.approx(np.average(losses, weights=weights), rel=1e-6)
    assert line["held_out"] < line["bound"] < line["random_guess"] == math.log2(257)
    assert not line["vacuous"]
    for k, shares in zip((1, 10, 100), scores["hits"].T / lengths, strict=True):
        softened = shares[:, None] * soft(1) if per_token else soft(shares)
        hit_rate = lower_bound(softened, bits[-1], each, m, subsampled, weights)
        assert hit_rate > 0
        assert_rounded_up(stated["bounds"][f"top{k}_error"]["bound"], 1 - hit_rate)


def test_the_published_bound(runs):
    stated, scores = runs["hoeffding"]
    per_token, n = stated["unit"] == "token", DRAWS if stated["subsampled"] else None
    m, lengths = int(LENGTHS.sum()) if per_token else len(KEPT), scores["lengths"]
    lines = {"bits_per_token": (scores["smoothed_losses"], math.log2(1 + 19 * 257), math.inf)}
    for k, hits in zip((1, 10, 100), scores["hits"].T, strict=True):
        lines[f"top{k}_error"] = 1 - hits / lengths, 1, 1
    for name, (losses, width, most) in lines.items():
        risk = np.average(losses, weights=lengths if per_token and not n else None)
        exact = oracle.hoeffding(risk, width, FILE.rung_bits[-1], m, n, DELTA / 4, per_token)
        line = stated["bounds"][name]
        assert_rounded_up(line["bound"], min(most, exact))
        assert line["empirical"] == pytest.approx(risk)
        assert line["vacuous"] == (exact >= line["random_guess"])


def test_a_classifier_has_one_line_and_all_of_delta():
    spec = scratch_spec(form={"roles": ()})
    file = ModelFile(Given(labels=("a", "b")), (network_section(spec, classes=2),))
    batch = Batch.of([np.array(list(text.encode())) for text in TEXTS], 256)
    hits = np.arange(len(TEXTS)) % 10 > 0
    truth = np.where(decoded(file).classifier.classes(batch) == hits, "b", "a")
    rows = [{"text": text, "class": str(label)} for text, label in zip(TEXTS, truth, strict=True)]
    certificate, _ = issued(file, rows, label="class", samples="all", delta=DELTA)
    assert certificate.bounds["error"].empirical == pytest.approx(0.1)
    exact = 1 - oracle.lower_bound(hits, file.rung_bits[0], DELTA)
    assert_rounded_up(certificate.bounds["error"].bound, exact)


def test_chunks_do_not_change_a_certificate(monkeypatch):
    whole, _ = issued(FILE, TEXTS[:200], samples=80)
    monkeypatch.setattr(sharing, "_CHUNK_TOKENS", 300)
    chunked, _ = issued(FILE, TEXTS[:200], samples=80)
    for name, line in whole.bounds.items():
        assert chunked.bounds[name].bound == pytest.approx(line.bound, abs=2e-6)
        assert chunked.bounds[name].empirical == pytest.approx(line.empirical, abs=1e-6)


def test_golden_draws_and_their_distribution():
    seed, lengths = bytes(range(16)), np.array([1, 5, 2, 9, 3])
    assert draw(seed, lengths, 8, per_token=False).tolist() == [2, 3, 3, 1, 4, 3, 1, 1]
    assert draw(seed, lengths, 8, per_token=True).tolist() == [3, 3, 3, 2, 3, 3, 3, 2]
    for per_token, shares in ((False, 0.2), (True, lengths / 20)):
        counts = np.bincount(draw(seed, lengths, 40_000, per_token))
        np.testing.assert_allclose(counts / 40_000, shares, atol=0.008)
