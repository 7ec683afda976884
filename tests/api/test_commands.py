import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from sources import markov, write_lines

import boundlm
from boundlm.cli import exit_code
from boundlm.corpus.splits import split_by_content
from boundlm.ingest.prepare import open_corpus


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    texts = [*dict.fromkeys(markov(2400, seed=0)[0])][:1200]
    return write_lines(tmp_path_factory.mktemp("corpus") / "markov.jsonl", texts)


@pytest.fixture(scope="module")
def finished(tmp_path_factory, corpus):
    out = tmp_path_factory.mktemp("run")
    boundlm.run(corpus, out, steps=5, samples=400)
    return out


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        code = exit_code([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return call


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def test_a_run_keeps_the_contract(cli, finished, corpus):
    code, out, _ = cli("verify", finished, corpus, "--json")
    certificate = json.loads(out)
    assert code == 0
    assert certificate == json.loads((finished / "certificate.json").read_text())
    assert {"model.blm", "scores.npz", "report.html"} < set(contents(finished))
    assert (certificate["format"], certificate["delta"], certificate["scored"]) == (3, 0.05, 400)
    assert certificate["corpus"]["documents"] == 1200 - 60
    assert certificate["bounds"]["bits_per_token"]["held_out"] is not None
    rungs, size = certificate["model"]["rungs"], (finished / "model.blm").stat().st_size
    assert 0 < size - certificate["model"]["bits"] / 8 <= 128
    assert sum(rung["weight"] for rung in rungs) == 1
    scores = np.load(finished / "scores.npz")
    assert scores["log2_probs"].shape == (400, len(rungs))
    held_out = split_by_content(open_corpus(corpus, None), 60)[1]
    assert not set(scores["documents"]) & set(held_out)


def test_train_then_certify_equals_run(cli, finished, corpus, tmp_path):
    assert cli("prepare", corpus, "--out", tmp_path / "store")[0] == 0
    assert cli("train", tmp_path / "store", "--out", tmp_path, "--steps", 5)[0] == 0
    flags = "--samples", 400, "--holdout", 60, "--out", tmp_path
    assert cli("certify", tmp_path / "model.blm", tmp_path / "store", *flags)[0] == 0
    ours, theirs = (boundlm.Certificate.read(f / "certificate.json") for f in (tmp_path, finished))
    assert ours.corpus == theirs.corpus
    for figure in ("bound", "held_out"):
        pair = [getattr(x.bounds["bits_per_token"], figure) for x in (ours, theirs)]
        assert pair[0] == pytest.approx(pair[1], abs=0.1)
    assert cli("verify", tmp_path, corpus)[0] == 0


def test_held_out_is_null_unless_the_documents_are_known_to_be_unseen(finished, corpus, tmp_path):
    def held_out(model, **options):
        return boundlm.certify(model, corpus, **options).bounds["bits_per_token"].held_out

    other = write_lines(tmp_path / "other.jsonl", markov(50, seed=9)[0])
    assert held_out(finished) is None
    assert held_out(finished, holdout=61) is None
    assert held_out(shutil.copy(finished / "model.blm", tmp_path), holdout=60) is None
    assert held_out(finished, holdout=60) is not None
    assert held_out(finished, holdout=other) is not None


def test_a_finished_run_is_replaced_only_with_force(cli, finished, corpus, tmp_path):
    out = shutil.copytree(finished, tmp_path / "run")
    before = contents(out)
    for command in (["run", corpus], ["train", corpus], ["certify", finished, corpus]):
        code, _, error = cli(*command, "--out", out)
        assert (code, "--force" in error) == (2, True)
    assert cli("run", corpus, "--out", out, "--resume", "--seed", 1)[0] == 2
    assert cli("run", tmp_path / "missing.jsonl", "--out", out, "--force")[0] == 2
    assert contents(out) == before
    assert cli("train", corpus, "--out", out, "--force", "--steps", 0, "--seed", 1)[0] == 0
    assert set(contents(out)) == {"model.blm", "training.json", "training.jsonl"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--delta", "1"], "delta"),
        (["--delta", "nan"], "delta"),
        (["--samples", "0"], "samples"),
        (["--samples", "many"], "--samples"),
        (["--holdout", "1200"], "--holdout"),
        (["--minutes", "0"], "minutes"),
        (["--recipe", "best"], "sublora"),
        (["--device", "abacus"], "--device"),
        (["--unit", "word"], "--unit"),
        (["--text", "body"], "body"),
        (["--colour"], "--colour"),
    ],
)
def test_bad_input_exits_2_before_anything_is_written(cli, corpus, tmp_path, flags, message):
    code, out, error = cli("run", corpus, "--out", tmp_path / "run", *flags)
    assert (code, out) == (2, "")
    assert message in error
    assert not (tmp_path / "run").exists()


def test_another_corpus_exits_1(cli, finished, tmp_path):
    other = write_lines(tmp_path / "other.jsonl", markov(1200, seed=1)[0])
    code, _, error = cli("verify", finished, other)
    assert (code, "not the corpus" in error) == (1, True)


def test_a_vacuous_bound_is_a_success_and_says_so(cli, tmp_path):
    corpus = write_lines(tmp_path / "one.jsonl", ["just one document"])
    code, out, _ = cli("run", corpus, "--out", tmp_path / "run", "--steps", 2)
    assert (code, "vacuous" in out.lower()) == (0, True)


def test_inspect_and_generate(cli, finished):
    found = json.loads(cli("inspect", finished / "model.blm", "--json")[1])
    own = sum(rung["own_bits"] for rung in found["rungs"]) + found["header_bits"]
    assert (
        own
        == found["bits"]
        == 8 * ((finished / "model.blm").stat().st_size - found["preamble_bytes"])
    )
    code, out, _ = cli(
        "generate", finished, "--prompt", "\x1bab", "--temperature", 0, "--tokens", 3
    )
    assert (code, out) == (0, "\\x1babcab\n")


def test_help_and_prepare_load_no_torch(corpus):
    script = (
        "import sys; from boundlm.cli import exit_code;"
        f"assert exit_code(['run', '--help']) == exit_code(['prepare', {str(corpus)!r}]) == 0;"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
