"""Runs of format 2 verify from their raw files, for good. Never regenerate them."""

import json
from pathlib import Path

import pytest

import boundlm

GOLDEN = Path(__file__).parents[1] / "golden" / "format2"
BASE, ENCODER = GOLDEN.parent / "runs" / "base", GOLDEN / "encoder"
ANSWERS = GOLDEN / "raw" / "answers.jsonl.xz"
RUNS = {
    "experts": ("pages", {}),
    "tokens": ("lines", {}),
    # Random numbers in an order of sections that training does not write, passed to `certify`.
    "assembled": ("lines", {}),
    "tables": ("notes", {"tokenizer": GOLDEN / "tokenizer"}),
    "gate": ("notes", {"tokenizer": GOLDEN / "tokenizer"}),
    "fine-tune": ("answers", {"base": BASE, "tokenizer": BASE}),
    "classifier": ("labelled", {"base": ENCODER, "tokenizer": ENCODER}),
    "evaluated": ("answers", {"model": [BASE], "tokenizer": BASE}),
}


def stated(name):
    return json.loads((GOLDEN / name / "certificate.json").read_text(encoding="utf-8"))


def test_no_golden_run_is_left_out():
    assert {path.parent.name for path in GOLDEN.glob("*/certificate.json")} == {*RUNS, "compared"}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_verifies_from_its_raw_file(name):
    (corpus, copies), certificate = RUNS[name], stated(name)
    found = boundlm.verify(GOLDEN / name, GOLDEN / "raw" / f"{corpus}.jsonl.xz", **copies)
    assert found.format == certificate["format"] == 2
    assert found.corpus.sha256 == certificate["corpus"]["sha256"]
    assert found.model.bits == certificate["model"]["bits"]
    for line, figures in certificate["bounds"].items():
        assert found.bounds[line].bound == pytest.approx(figures["bound"], rel=1e-4, abs=1e-4)
    if "improvement" in certificate:
        proved = certificate["improvement"]["bound"]
        assert found.improvement.bound == pytest.approx(proved, abs=1e-4)


def test_a_comparison_verifies_from_its_raw_file():
    found = boundlm.verify(GOLDEN / "compared", ANSWERS, model=[BASE], base=BASE, tokenizer=BASE)
    certificate = stated("compared")
    assert found.verdict == certificate["verdict"]
    interval = [certificate["difference"][end] for end in ("lower", "upper")]
    assert [found.difference.lower, found.difference.upper] == pytest.approx(interval, abs=1e-4)


def test_a_store_with_marks_stands_for_its_raw_file():
    found = boundlm.verify(GOLDEN / "fine-tune", GOLDEN / "store", base=BASE, tokenizer=BASE)
    assert found.corpus.sha256 == stated("fine-tune")["corpus"]["sha256"]
    assert found.corpus.scored_tokens < found.corpus.tokens
