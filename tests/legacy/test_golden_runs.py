"""Runs that release 1 made verify from their raw files, for good. Never regenerate them."""

import json

import pytest
from legacy.released_calls import BASE, COPIES, RAW, RELEASE

import boundlm

SENTENCES, WORDS = RAW / "sentences.jsonl", RAW / "words.jsonl"
RUNS = {
    "tables": (SENTENCES, {}),
    "network": (SENTENCES, {}),
    "tokens": (SENTENCES, {}),
    "hoeffding": (SENTENCES, {}),
    "subsampled": (SENTENCES, {}),
    "held-out": (SENTENCES, {}),
    "held-out-file": (SENTENCES, {}),
    "from-store": (SENTENCES, {}),
    "grouped": (RAW / "visits.csv", {}),
    "pieces": (RAW / "book.txt", {}),
    "lines": (RAW / "lines.txt", {}),
    "chats": (RAW / "chats.jsonl", {}),
    "fine-tune": (WORDS, COPIES),
    "local-base": (WORDS, COPIES),
    "classifier": (RAW / "labelled.csv", COPIES),
    "checkpoint": (WORDS, {"tokenizer": BASE}),
}


def test_no_golden_run_is_left_out():
    assert {path.parent.name for path in RELEASE.glob("*/model.blm")} == set(RUNS)


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_verifies_from_its_raw_file(name):
    corpus, copies = RUNS[name]
    stated = json.loads((RELEASE / name / "certificate.json").read_text())
    found = boundlm.verify(RELEASE / name, corpus, **copies)
    assert found.corpus.sha256 == stated["corpus"]["sha256"]
    assert found.model.bits == stated["model"]["bits"] == boundlm.inspect(RELEASE / name).bits
    assert len(found.corpus.warnings) >= len(stated["corpus"]["warnings"])
    for line, figures in stated["bounds"].items():
        assert found.bounds[line].bound == pytest.approx(figures["bound"], abs=1e-4)
    if "improvement" in stated:
        assert found.improvement.bound == pytest.approx(stated["improvement"]["bound"], abs=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_released_certificate_is_read_whole(name):
    def within(part, whole):
        if isinstance(part, dict):
            return all(key in whole and within(part[key], whole[key]) for key in part)
        if isinstance(part, list):
            return len(part) == len(whole) and all(map(within, part, whole))
        return part == whole

    path = RELEASE / name / "certificate.json"
    assert within(
        json.loads(path.read_text()), json.loads(boundlm.Certificate.read(path).to_json())
    )


@pytest.mark.parametrize("name", ["from-store", "tables"])
def test_a_released_store_stands_for_its_raw_file(name):
    found = boundlm.verify(RELEASE / name, RELEASE / "store")
    assert found.corpus.sha256 == boundlm.prepare(SENTENCES).sha256


def test_what_a_release_held_out_is_not_taken_for_what_is_held_out_today():
    again = boundlm.certify(RELEASE / "held-out", SENTENCES, holdout=24)
    assert not again.holdout.unseen and again.bounds["bits_per_token"].held_out is None
