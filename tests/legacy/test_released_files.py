"""Files of format 1 must open, whole, in every later version. Never regenerate them."""

from pathlib import Path

import pytest

import boundlm

RUNS = Path(__file__).parents[1] / "golden" / "runs"


@pytest.mark.parametrize(
    ("run", "corpus", "base"),
    [
        ("scratch", "text-corpus", None),
        ("scratch-tokens", "text-corpus", None),
        ("scratch-hoeffding", "text-corpus", None),
        ("fine-tune", "word-corpus", RUNS / "base"),
        ("classifier", "labelled-corpus", RUNS / "base"),
        ("checkpoint", "word-corpus", None),
    ],
)
def test_released_runs_verify_on_their_released_corpora(run, corpus, base):
    tokenizer = RUNS / "base" if run == "checkpoint" else None
    found = boundlm.verify(RUNS / run, RUNS / corpus, base=base, tokenizer=tokenizer)
    stated = boundlm.Certificate.read(RUNS / run / "certificate.json")
    assert found.model.bits == stated.model.bits == boundlm.inspect(RUNS / run).bits
    assert found.corpus.sha256 == boundlm.prepare(RUNS / corpus).sha256


def test_the_released_classifier_predicts():
    classifier = boundlm.load(RUNS / "classifier", base=RUNS / "base")
    assert classifier.predict(["w1 w2 w3 w4 w5", "w9 w10 w11 w12 w13"]) == ["low", "high"]


def test_the_public_names_are_kept():
    promised = "certify compress demo export inspect load prepare run study train verify"
    assert all(callable(getattr(boundlm, name)) for name in promised.split())
    assert set(boundlm.bounds.__all__) >= {"hoeffding_bound", "mean_lower_bound"}
