"""examples/certify_harness.py, on rows in the form that lm-evaluation-harness logs."""

import json
import math
import runpy
from pathlib import Path

import pytest

from boundlm import certify_scores

SCRIPT = Path(__file__).parents[1] / "examples/certify_harness.py"
GOOD, BAD = [1.0, 1.0, 1.0, 0.0] * 50, [1.0, 0.0, 0.0, 0.0] * 50


@pytest.fixture(scope="module")
def certify():
    return runpy.run_path(str(SCRIPT))["certify"]


def rows(scores, metric="acc", **fields):
    shared = {"doc": {"text": "a\u2028b"}, "filter": "none", "metrics": [metric]}
    return [
        {"doc_id": index, "doc_hash": f"{index:x}", metric: score, **shared, **fields}
        for index, score in enumerate(scores)
    ]


def saved(folder, *systems):
    for index, system in enumerate(systems):
        lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in system)
        (folder / f"{index}.jsonl").write_text(lines, encoding="utf-8")
    return sorted(folder.iterdir())


def test_examples_are_paired_by_id_whatever_their_order(certify, tmp_path):
    found = certify(saved(tmp_path, rows(GOOD), rows(BAD)[::-1]), "acc")
    assert found == certify_scores(GOOD, BAD)
    assert (found.verdict, found.wins["B"].empirical) == ("A", 0)


def test_one_filter_counts_each_example_once(certify, tmp_path):
    paths = saved(tmp_path, rows(GOOD, filter="strict") + rows(BAD, filter="loose"))
    assert certify(paths, "acc", "loose") == certify_scores(BAD)
    with pytest.raises(ValueError, match="--filter"):
        certify(paths, "acc")


def test_log_likelihoods_become_capped_bits_per_byte(certify, tmp_path):
    systems = (rows([[-bits * 10 * math.log(2), 10]] * 99, "bits_per_byte") for bits in (2, 20))
    found = certify(saved(tmp_path, *systems), "bits_per_byte")
    assert (found.verdict, found.difference.empirical) == ("A", pytest.approx(6))


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (rows(BAD)[1:], "same examples"),
        (rows(BAD, doc_hash="other"), "same examples"),
        (rows(BAD) * 2, "repeats a doc_id"),
        (rows(BAD, "f1"), "--metric"),
    ],
)
def test_files_that_cannot_be_paired_are_refused(certify, tmp_path, other, words):
    with pytest.raises(ValueError, match=words):
        certify(saved(tmp_path, rows(GOOD), other), "acc")
