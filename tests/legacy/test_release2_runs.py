"""What release 2 wrote verifies for good, read as it was made. Never regenerate it.

The files name folders under /tmp/golden, which are gone, so every copy is given by keyword.
"""

import json
from pathlib import Path

import pytest

import boundlm

GOLDEN = Path(__file__).parents[1] / "golden" / "release2"
MODELS, RAW, RUNS, STORES = (GOLDEN / part for part in ("models", "raw", "runs", "stores"))


def on_base(name):
    return {"base": MODELS / name, "tokenizer": MODELS / name}


def models(*names, base=None):
    return {"model": [MODELS / name for name in names]} | ({"base": MODELS / base} if base else {})


MODEL_FILES = {
    "sublora": ("logs.jsonl", {}),
    "hoeffding": ("logs.jsonl", {}),
    "hoeffding-subsampled": ("logs.jsonl", {}),
    "hoeffding-tokens": ("logs.jsonl", {}),
    "subsampled": ("logs.jsonl", {}),
    "held-out": ("logs.jsonl", {}),
    # Its held-out documents are raw/other-logs.jsonl.
    "held-out-file": ("logs.jsonl", {}),
    "none-held-out": ("logs.jsonl", {}),
    "certified-later": ("logs.jsonl", {}),
    "duplicates": ("repeats.jsonl", {}),
    "grouped": ("voyages.csv", {}),
    "pieces": ("book.txt", {}),
    "classifier": ("cargo.csv", {}),
    "classifier-on-base": ("cargo.csv", on_base("plain")),
    "compressed": ("logs.jsonl", {"tokenizer": MODELS / "tuned"}),
    "compressed-adapter": ("chats.jsonl", on_base("plain")),
    "tuned-on-answers": ("pairs.jsonl", on_base("plain")),
    "tuned-on-chats": ("chats.jsonl", on_base("plain")),
    "special-tokens": ("rendered.jsonl", on_base("plain")),
    "exported": ("chats.jsonl", on_base("plain")),
    # Two extra header rows were read as documents, each with a class of its own.
    "survey": ("survey.csv", on_base("plain")),
    # These bases were misread as the evaluated models of the same names were.
    "tuned-on-sentencepiece": ("pairs.jsonl", on_base("sentencepiece")),
    "tuned-on-stale-opening": ("logs.jsonl", on_base("stale-opening")),
    "tuned-on-padded-head": ("logs.jsonl", on_base("padded-head")),
}
EVALUATED = {
    "adapter": ("chats.jsonl", models("adapter", base="plain")),
    "against-base": ("logs.jsonl", models("tuned", base="plain")),
    "evaluated-subsampled": ("logs.jsonl", models("plain")),
    # Checked against raw/earlier-logs.jsonl, which shares three documents with the corpus.
    "trained-on": ("logs.jsonl", models("plain")),
    "other-family": ("other-logs.jsonl", models("bloom")),
    # The adapter's tokenizer names another end of text, so no improvement was claimed.
    "adapter-other-end": ("chats.jsonl", models("adapter-other-end", base="plain")),
    # A space was put before each answer.
    "sentencepiece-answers": ("pairs.jsonl", models("sentencepiece")),
    "sentencepiece-chats": ("chats.jsonl", models("sentencepiece")),
    # Documents opened with config.json's token, where the tokenizer adds another or none.
    "stale-opening": ("other-logs.jsonl", models("stale-opening")),
    "no-opening": ("chats.jsonl", models("no-opening")),
    # Turns of weight 0 and masked ids were scored.
    "weighted-turns": ("weighted-turns.jsonl", models("plain")),
    "completion-mask": ("completion-mask.jsonl", models("plain")),
    "masked-labels": ("masked-labels.jsonl", models("plain")),
    # The template's empty reasoning block was scored.
    "reasoning": ("single-turns.jsonl", models("reasoning")),
    # Arguments given as a JSON string were encoded twice, and null ones were dropped.
    "string-arguments": ("string-arguments.jsonl", models("tools")),
    "null-arguments": ("null-arguments.jsonl", models("tools")),
    # The softmax left out the head's spare rows.
    "padded-head": ("other-logs.jsonl", models("padded-head")),
}
CERTIFIED = MODEL_FILES | EVALUATED
COMPARED = {
    "compared-tokens": ("logs.jsonl", models("tuned", "plain")),
    "compared-bytes": ("logs.jsonl", models("plain", "sentencepiece")),
    "compared-subsampled": ("logs.jsonl", models("tuned", "plain")),
    "compared-files": ("logs.jsonl", {}),
}
RUN_OF_STORE = {
    "answers": "tuned-on-answers",
    "chats": "adapter",
    "grouped": "grouped",
    "labelled": "classifier",
    "pieces": "pieces",
    "sentencepiece-answers": "sentencepiece-answers",
}


def stated(folder):
    return json.loads((folder / "certificate.json").read_text(encoding="utf-8"))


def close_to(figure):
    return pytest.approx(figure, rel=1e-4, abs=1e-4)


def assert_same_figures(found, certificate):
    assert found.format == certificate["format"] == 2
    assert found.corpus.sha256 == certificate["corpus"]["sha256"]
    assert found.corpus.scored_tokens == certificate["corpus"]["scored_tokens"]
    assert found.model.bits == certificate["model"]["bits"]
    assert set(found.bounds) == set(certificate["bounds"])
    for line, figures in certificate["bounds"].items():
        assert found.bounds[line].bound == close_to(figures["bound"])
        assert found.bounds[line].empirical == close_to(figures["empirical"])
        if certificate["holdout"]["documents"]:
            assert found.bounds[line].held_out == close_to(figures["held_out"])
    if "improvement" in certificate:
        assert found.improvement.bound == close_to(certificate["improvement"]["bound"])
    else:
        assert found.improvement is None


def test_no_golden_is_left_out():
    assert {path.name for path in RUNS.iterdir()} == {*CERTIFIED, *COMPARED, "trained-only"}
    assert {path.name for path in STORES.iterdir()} == set(RUN_OF_STORE)


@pytest.mark.parametrize("name", CERTIFIED)
def test_a_run_verifies_from_its_raw_file(name):
    corpus, copies = CERTIFIED[name]
    found = boundlm.verify(RUNS / name, RAW / corpus, **copies)
    assert isinstance(found, boundlm.Certificate)
    assert_same_figures(found, stated(RUNS / name))


@pytest.mark.parametrize(("store", "name"), RUN_OF_STORE.items())
def test_a_store_stands_for_its_raw_file(store, name):
    found = boundlm.verify(RUNS / name, STORES / store, **CERTIFIED[name][1])
    assert_same_figures(found, stated(RUNS / name))


@pytest.mark.parametrize("name", COMPARED)
def test_a_comparison_verifies_from_its_raw_file(name):
    (corpus, copies), certificate = COMPARED[name], stated(RUNS / name)
    found = boundlm.verify(RUNS / name, RAW / corpus, **copies)
    assert isinstance(found, boundlm.Comparison)
    assert found.verdict == certificate["verdict"]
    assert found.difference.unit == certificate["difference"]["unit"]
    for figure in ("lower", "empirical", "upper"):
        assert getattr(found.difference, figure) == close_to(certificate["difference"][figure])


@pytest.mark.parametrize("name", MODEL_FILES)
def test_a_model_file_is_the_one_that_its_certificate_describes(name):
    contents, model = boundlm.inspect(RUNS / name), stated(RUNS / name)["model"]
    assert (contents.sha256, contents.bits) == (model["sha256"], model["bits"])


def test_a_model_file_without_a_certificate_scores_as_it_did():
    model = boundlm.load(RUNS / "trained-only")
    assert model.bits_per_token("The tug took coal to Dray at 11.") == close_to(5.780494)


def test_each_row_of_a_study_verifies():
    study = json.loads((GOLDEN / "study" / "study.json").read_text(encoding="utf-8"))
    assert len(study["rows"]) == 2
    for row in study["rows"]:
        found = boundlm.verify(GOLDEN / "study" / row["trial"]["folder"], RAW / "logs.jsonl")
        assert_same_figures(found, row["certificate"])
