"""What release 3 wrote verifies for good. Never regenerate it.

It was made from release 2's raw files and models. The replayed runs freeze every rule of their
training: the split, the batches, the roundings and the optimiser.
"""

import json
from pathlib import Path

import pytest

import boundlm

GOLDEN = Path(__file__).parents[1] / "golden"
MODELS, RAW = GOLDEN / "release2" / "models", GOLDEN / "release2" / "raw"
RUNS, STORES = GOLDEN / "release3" / "runs", GOLDEN / "release3" / "stores"
ON_PLAIN = {"base": MODELS / "plain", "tokenizer": MODELS / "plain"}
CERTIFIED = {
    "replayed": ("logs.jsonl", ON_PLAIN),
    # Every part of the recipe differs from its default.
    "replayed-answers": ("pairs.jsonl", ON_PLAIN),
    "replayed-chats": ("chats.jsonl", ON_PLAIN),
    "replayed-exported": ("logs.jsonl", ON_PLAIN),
    "compressed": ("logs.jsonl", ON_PLAIN),
    "transformer": ("logs.jsonl", {"tokenizer": MODELS / "plain"}),
    "default": ("logs.jsonl", {}),
    "classifier": ("cargo.csv", ON_PLAIN),
    "adapter": ("chats.jsonl", {"model": MODELS / "adapter", "base": MODELS / "plain"}),
    "subsampled": ("logs.jsonl", {"model": MODELS / "plain"}),
}
COMPARED = {"compared": ("tuned", "plain"), "ranked": ("tuned", "plain", "sentencepiece")}
RUN_OF_STORE = {"chats": "replayed-chats", "logs": "default"}


def stated(name):
    return json.loads((RUNS / name / "certificate.json").read_text(encoding="utf-8"))


def close_to(figure):
    return pytest.approx(figure, rel=1e-4, abs=1e-4)


def assert_same_figures(found, certificate):
    assert found.format == certificate["format"] == 3
    assert found.model.bits == certificate["model"]["bits"]
    bounds = {line: figures["bound"] for line, figures in certificate["bounds"].items()}
    assert {line: figures.bound for line, figures in found.bounds.items()} == close_to(bounds)
    if "improvement" in certificate:
        assert found.improvement.bound == close_to(certificate["improvement"]["bound"])


def test_no_golden_is_left_out():
    assert {path.name for path in RUNS.iterdir()} == {*CERTIFIED, *COMPARED}
    assert {path.name for path in STORES.iterdir()} == set(RUN_OF_STORE)


@pytest.mark.parametrize("name", CERTIFIED)
def test_a_run_verifies_from_its_raw_file(name):
    corpus, copies = CERTIFIED[name]
    assert_same_figures(boundlm.verify(RUNS / name, RAW / corpus, **copies), stated(name))


@pytest.mark.parametrize(("store", "name"), RUN_OF_STORE.items())
def test_a_store_stands_for_its_raw_file(store, name):
    found = boundlm.verify(RUNS / name, STORES / store, **CERTIFIED[name][1])
    assert_same_figures(found, stated(name))


@pytest.mark.parametrize("name", COMPARED)
def test_a_comparison_or_ranking_verifies_from_its_raw_file(name):
    models = [MODELS / model for model in COMPARED[name]]
    found = json.loads(boundlm.verify(RUNS / name, RAW / "logs.jsonl", model=models).to_json())
    pairs = (each.get("pairs", [each]) for each in (found, stated(name)))
    for pair, expected in zip(*pairs, strict=True):
        for figure in ("lower", "empirical", "upper"):
            assert pair["difference"][figure] == close_to(expected["difference"][figure])
