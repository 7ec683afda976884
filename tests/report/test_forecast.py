"""What is forecast is what the real arithmetic then gives."""

import json
import re
import shlex

import numpy as np
import pytest
from tiny_bases import tiny_base, word_documents

from boundlm import certify_scores
from boundlm.cli import exit_code
from boundlm.core.certificate.outcome import outcome_of
from boundlm.core.forecast import documents_needed
from boundlm.core.gate import UnmetRequirementError
from boundlm.core.requirements import Requirement
from boundlm.report.next_steps import provable_with

PAIR = np.tile([1, 1, 1, 0, 0, 1, 0, 1], 5), np.tile([1, 0, 1, 1, 0, 0, 0, 1], 5)


@pytest.mark.parametrize(
    ("systems", "margin"),
    [
        (PAIR, "difference>=0"),
        (PAIR, "difference>=0.08"),
        (PAIR, "difference<=0.17"),
        (PAIR, "wins.A>=22%"),
        (PAIR[:1], "mean>=0.58"),
        (PAIR[:1], "mean<=0.67"),
    ],
)
def test_the_forecast_for_a_margin_is_about_right(systems, margin):
    wanted = Requirement.parse(margin)
    needed = documents_needed(certify_scores(*systems).model_dump(), wanted)
    for share, is_met in ((0.6, False), (1.4, True)):
        found = certify_scores(*(np.tile(x, round(share * needed / 40)) for x in systems))
        assert (wanted.shortfall(found.model_dump()) is None) == is_met


def test_no_number_is_forecast_for_a_margin_that_the_measurement_misses():
    with pytest.raises(UnmetRequirementError, match=r"even as measured \(0.125\)") as unmet:
        certify_scores(*PAIR, require="difference>=0.2")
    assert "About" not in str(unmet.value)


def test_the_error_of_an_unmet_margin_holds_its_forecast():
    with pytest.raises(UnmetRequirementError, match=r"About \d+ examples.*'difference>=0'"):
        certify_scores(*PAIR, require=["difference>=0", "agreement>=50%"])


def test_the_least_difference_is_where_a_comparison_starts_to_decide(certificate):
    said = provable_with(certificate(corpus={"documents": 100}).corpus).points[0]
    least = float(re.search(r"differ by ([\d.]+)", said)[1])
    for share, verdict in ((0.99, "undecided"), (1.01, "A")):
        losses = np.tile([4, 4 + share * least], (100, 1))
        assert outcome_of(losses, np.log2(257), "", 0.05, kind="models").verdict == verdict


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
