"""What `prepare` forecasts is what the real arithmetic then gives."""

import json
import shlex

import numpy as np
import pytest
from boundlm.report.sample_size import error_bound, least_difference, least_wins
from tiny_bases import tiny_base, word_documents

from boundlm import certify_scores
from boundlm.bounds import mean_lower_bound
from boundlm.cli import exit_code
from boundlm.report.terminal import describe


@pytest.mark.parametrize("documents", [30, 2000])
def test_the_least_difference_is_where_a_comparison_starts_to_decide(documents):
    def verdict(leads):
        return certify_scores(4 + leads, np.full(documents, 4), high=8).verdict

    least = np.full(documents, least_difference(documents, 8))
    assert verdict(1.001 * least) == "A"
    assert verdict(0.999 * least) == "undecided"
    assert verdict(1.001 * least + np.resize([0.5, -0.5], documents)) == "undecided"


def test_the_least_share_of_wins_is_where_most_are_proved():
    needed = int(np.ceil(500 * least_wins(500)))
    for wins, proved in ((needed, "A"), (needed - 1, None)):
        assert certify_scores(np.arange(500) < wins, np.zeros(500)).wins_most == proved


def test_a_classifiers_forecast_is_the_bound_on_its_hits():
    hits = np.arange(400) >= 40
    assert error_bound(400, 0.1, 100) == pytest.approx(1 - mean_lower_bound(hits, 100, 0.0375))


def test_a_corpus_too_small_for_anything_says_so(certificate):
    assert "too few documents" in describe(certificate(corpus={"documents": 3}).corpus)


def test_the_commands_that_prepare_suggests_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny_base(tmp_path / "MODEL")
    rows = [json.dumps({"the question": "w1", "-a": text}) for text in word_documents(30)]
    (tmp_path / "my rows.jsonl").write_text("\n".join(rows))
    reading = ["--prompt", "the question", "--text=-a", "--skip-bad-rows"]
    assert exit_code(["prepare", "my rows.jsonl", *reading, "--out", "store"]) == 0
    lines = capsys.readouterr().out.partition("Next")[2].splitlines()[1:]
    assert len(lines) == 3
    for line in lines:
        command = shlex.split(line, comments=True)[1:]
        assert exit_code([*command, *["--steps", "0"] * (command[0] == "run")]) == 0
        assert "completions only" in " ".join(capsys.readouterr().out.split())
