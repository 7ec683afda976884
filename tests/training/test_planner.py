"""The default picks memory, tables and experts by itself, and keeps to its minutes."""

import json

import numpy as np
import pytest

import boundlm
from boundlm.legacy.model_files import read_model
from boundlm.predictors.ngram.experts import Router
from boundlm.training import checkpoints
from boundlm.training.ngram import expert_search, experts

NO_NETWORK = {"extends": "default", "memory": False, "network": {"use": "never"}}
LETTERS = list("abcdefghijklmnopqrstuvwx")


def chain(documents, length, seed=0):
    """Each pair of letters has two followers: 1 bit a letter, after 576 pairs of 9 bits each."""
    followers = np.random.default_rng(0).integers(len(LETTERS), size=(len(LETTERS),) * 2 + (2,))
    random = np.random.default_rng(seed + 1)
    rows = [*random.integers(len(LETTERS), size=(2, documents))]
    while len(rows) < length:
        rows.append(followers[rows[-2], rows[-1], random.integers(2, size=documents)])
    return ["".join(row) for row in np.array(LETTERS)[np.transpose(rows)]]


TEXTS = chain(600, 200)


def trained(folder, recipe=NO_NETWORK, **options):
    return read_model(boundlm.train(TEXTS, folder, recipe=recipe, holdout=0, **options))


def log_of(folder):
    return [json.loads(line) for line in (folder / "training.jsonl").read_text().splitlines()]


def test_experts_pay_where_the_documents_cannot_afford_one_table_and_the_bound_holds(tmp_path):
    def run(name, **switches):
        recipe = NO_NETWORK | switches
        found = boundlm.run(TEXTS, tmp_path / name, recipe=recipe, steps=0, holdout=0)
        return found.bounds["bits_per_token"].bound

    split, whole = run("split"), run("whole", experts=False)
    assert read_model(tmp_path / "whole" / "model.blm").experts is None
    assert split < whole - 0.5
    assert log_of(tmp_path / "split")[-1]["bound"] == pytest.approx(split, abs=0.03)
    fresh = boundlm.certify(tmp_path / "split", chain(300, 200, seed=1))
    assert 1 < fresh.bounds["bits_per_token"].empirical < split
    again = trained(tmp_path / "again", steps=0)
    assert again.to_bytes() == (tmp_path / "split" / "model.blm").read_bytes()


@pytest.mark.parametrize("claim", [{"unit": "token"}, {"inequality": "hoeffding"}])
def test_claims_that_cannot_use_experts_get_none(tmp_path, claim):
    assert trained(tmp_path, steps=0, **claim).experts is None


@pytest.mark.parametrize(("memory", "first"), [(False, "frequencies"), (True, "memory")])
def test_memory_is_a_switch(tmp_path, memory, first):
    texts = [text * 8 for text in chain(100, 6)]
    boundlm.train(texts, tmp_path, recipe=NO_NETWORK | {"memory": memory}, steps=0)
    assert boundlm.inspect(tmp_path).rungs[1].name == first


def test_the_search_goes_on_until_its_deadline_or_says_why_not(tmp_path, monkeypatch, capsys):
    """The clock counts the experts that are fitted."""
    now, fit_ladder = [0], experts.fit_ladder

    def timed(*arguments):
        now[0] += 1
        return fit_ladder(*arguments)

    monkeypatch.setattr(experts, "fit_ladder", timed)
    monkeypatch.setattr(checkpoints.TrainingCheckpoint, "seconds", property(lambda _: now[0]))
    monkeypatch.setattr(expert_search, "_IDLE_ROUNDS", 1)
    monkeypatch.setattr(expert_search, "_LEAST_GAIN", 0.1)
    found = {}
    for minutes in (1.5, 600):
        now[0] = 0
        trained(tmp_path / str(minutes), NO_NETWORK, minutes=minutes)
        found[minutes] = (
            now[0],
            log_of(tmp_path / str(minutes))[-1]["bound"],
            capsys.readouterr().err,
        )
    (short, looser, said), (long, tighter, said_later) = found.values()
    assert "Plan: try n-gram tables, experts, and keep" in said
    assert 0.85 * 90 <= short <= 90 < long
    assert tighter < looser
    assert "more time would not help" not in said
    assert "more time would not help" in said_later


@pytest.mark.parametrize("texts", [["a"], ["a", "b"] * 3, ["x" * 300] * 20])
def test_tiny_and_trivial_corpora_get_a_model(tmp_path, texts):
    line = boundlm.run(
        iter(texts), tmp_path, recipe=NO_NETWORK | {"memory": True}, minutes=0.01
    ).bounds["bits_per_token"]
    assert line.empirical <= line.bound


def test_a_router_that_cuts_too_many_stretches_is_asked_for_fewer(tmp_path, monkeypatch):
    of = Router.of
    monkeypatch.setattr(Router, "of", lambda table, parts: of(table, 3 * parts))
    monkeypatch.setattr(experts, "MAX_EXPERTS", 8)
    assert 2 < len(trained(tmp_path, steps=0).experts.ladders) <= 8
