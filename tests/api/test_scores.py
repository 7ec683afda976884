"""`scores`. lm-eval 0.4.13 and Inspect 0.3.298 wrote the logs, with their stand-in models."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

from boundlm import InputError, certify_scores, scores
from boundlm.cli import exit_code

LOGS = Path(__file__).with_name("logs")
CHOICE, OTHER = LOGS / "samples_choice.jsonl", LOGS / "samples_choice_other.jsonl"


def saved(folder, text, name="scores.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "metric", "examples", "reported"),
    [
        ("samples_choice.jsonl", "acc", 8, 0.875),
        ("samples_choice.jsonl", "acc_norm,none", 8, 0.5),
        ("samples_written.jsonl", "exact_match,flexible-extract", 8, 0.75),
        ("samples_written.jsonl", "exact_match,strict-match", 8, 0),
        ("garden.eval", "match", 6, 7 / 12),
        ("garden.eval", "includes", 6, 0.75),
        ("garden.json", "match", 6, 1 / 6),
    ],
)
def test_the_mean_is_the_one_that_the_tool_reported(name, metric, examples, reported):
    found = scores(LOGS / name, metric=metric)
    assert (found.examples, found.mean.empirical) == (examples, pytest.approx(reported))


def test_epochs_and_groups_are_averaged_before_anything_is_bounded():
    pair = LOGS / "garden.eval", LOGS / "garden.json"
    by_example = certify_scores([1, 1, 1, 0.5, 0, 0], [1, 0, 0, 0, 0, 0])
    assert scores(*pair, metric="match").difference == by_example.difference
    by_bed = certify_scores([1, 0.75, 0], [0.5, 0, 0])
    assert scores(*pair, metric="match", group="bed").difference == by_bed.difference
    assert scores(CHOICE, metric="acc", group="bed").examples == 4


def test_examples_are_paired_by_id_whatever_their_order(tmp_path):
    turned = saved(tmp_path, "\n".join(OTHER.read_text().splitlines()[::-1]), "b.jsonl")
    assert scores(CHOICE, turned, metric="acc").wins == scores(CHOICE, OTHER, metric="acc").wins


def test_log_likelihoods_become_capped_bits_per_byte_of_which_less_is_better(tmp_path):
    log = LOGS / "samples_read.jsonl"
    rows = [json.loads(x) | {"bits_per_byte": [-1e3, 9]} for x in log.read_text().splitlines()]
    worse = saved(tmp_path, "\n".join(map(json.dumps, rows)), "b.jsonl")
    found = scores(log, worse, metric="bits_per_byte")
    assert found.means == pytest.approx((0.0313, 8), abs=1e-3)
    assert found.difference.empirical > 7.9


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("samples_choice.jsonl", {}, "'acc', 'acc_norm'. Choose"),
        ("samples_written.jsonl", {"metric": "exact_match"}, "strict-match.*Choose"),
        ("samples_read.jsonl", {"metric": "word_perplexity"}, "no number"),
        ("garden.eval", {}, "'match', 'includes'. Choose"),
        ("garden.eval", {"metric": "match", "group": "row"}, "no 'row'"),
    ],
)
def test_nothing_is_guessed(name, options, cause):
    with pytest.raises(InputError, match=cause):
        scores(LOGS / name, **options)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("samples_choice.jsonl", '"doc_hash": "', '"doc_hash": "0', "another doc_hash"),
        ("samples_choice.jsonl", '"target": "0"', '"target": "1"', "another target"),
        ("samples_choice.jsonl", '"doc_id": 7', '"doc_id": 8', "in one only"),
        ("samples_choice.jsonl", '"doc_id": 7', '"doc_id": 6', "repeats the id"),
        ("garden.json", "the roses", "the tulips", "another input"),
        ("garden.json", '"success"', '"cancelled"', "did not finish"),
        ("garden.json", '"value": "I"', '"value": NaN', "bias"),
    ],
)
def test_logs_that_differ_or_are_incomplete_are_refused(tmp_path, name, old, new, cause):
    changed = saved(tmp_path, (LOGS / name).read_text().replace(old, new), name)
    with pytest.raises(InputError, match=cause):
        scores(LOGS / name, changed, metric="match" if "garden" in name else "acc")


@pytest.mark.parametrize(
    "text",
    [
        "id,score\n1,1\n2,0.5\n3,0\n",
        "\ufeffID;Score\r\n1;1\r\n\r\n2;0,5\r\n;\r\n3;0\r\n",
        "Results\t\n\t\nid\tscore\n1\tTRUE\n2\t0.5\n3\tFALSE",
        ",score\n0,C\n1,P\n2,I\n",
        "score\n1\n0.5\n0\n",
        "id,epoch,score\n1,1,1\n2,1,1\n3,1,0\n2,2,0\n",
        '{"id": 1, "score": true}\n\n{"id": 2, "score": "0.5"}\n{"id": 3, "score": 0}',
        '{"score": 1}\r{"score": 0.5}\r{"score": 0}\r',
        '[\n{"score": 1},\n{"score": 0.5},\n{"score": 0}\n]',
    ],
)
def test_a_table_gives_the_same_result_however_it_was_saved(tmp_path, text):
    assert scores(saved(tmp_path, text)).mean == certify_scores([1, 0.5, 0]).mean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no examples"),
        ("1\n0\n1\n", "header"),
        ("id,score\n1,1\n2,\n", "bias"),
        ('score\n1\n""\n0\n', "bias"),
        ("id,score\n1,1\n2,85\n", "--high"),
        ("id,score\n1,1\n2,0\nMean,0.5\n", "total"),
        ("id,model,score\n1,new,1\n1,old,0\n", "repeats the id"),
        ("id,score,score\n1,1,0\n", "a name for each"),
        ('{"id": 1, "score": 1}\n{"id": 2', "Cannot read"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        scores(saved(tmp_path, text))


def test_two_columns_are_compared_and_two_tables_need_ids(tmp_path):
    path, columns = tmp_path / "both.parquet", {"new": [1, 1, 1], "old": [0, 1, 0]}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)
    assert scores(path, metric=["new", "old"]).wins == certify_scores(*columns.values()).wins
    with pytest.raises(InputError, match="--id"):
        scores(path, path, metric="new")


def test_the_command_gates_and_forecasts_for_the_users_margin(capsys):
    command = ["scores", str(CHOICE), str(OTHER), "--metric", "acc", "--require"]
    assert exit_code([*command, "difference>=0.1"]) == 1
    assert "examples like these would prove 'difference>=0.1'" in capsys.readouterr().out
    assert exit_code([*command, "difference>=-1", "--json", "--lower-is-better"]) == 0
    assert json.loads(capsys.readouterr().out)["difference"]["empirical"] == -0.375


def test_the_command_loads_no_torch():
    code = "import sys, boundlm.cli as c; exit(c.exit_code(sys.argv[1:]) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "scores", CHOICE, "--metric", "acc"], check=True)


def test_bits_are_charged_as_for_arrays(tmp_path, capsys):
    table = saved(tmp_path, "right\n" + "1\n1\n1\n0\n" * 100)
    assert exit_code(["scores", str(table), "--bits", "16", "--json"]) == 0
    lower = json.loads(capsys.readouterr().out)["mean"]["lower"]
    assert lower == certify_scores([1, 1, 1, 0] * 100, bits=16).mean.lower
    assert lower < scores(table).mean.lower
