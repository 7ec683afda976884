"""What happens around a run must not cost its result."""

import io
import json
import os
import subprocess
import sys

import pytest
from sources import TINY, markov, write_lines

import boundlm
from boundlm.api import run as running
from boundlm.cli import exit_code
from boundlm.support.output import OutputFolder

TEXTS = [*dict.fromkeys(markov(400, seed=0)[0])][:200]
TABLES = {"recipe": {"network": {"use": "never"}}, "holdout": 0}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


@pytest.fixture
def corpus(tmp_path):
    return write_lines(tmp_path / "markov.jsonl", TEXTS)


def test_a_folder_in_use_refuses_every_other_writer(tmp_path, corpus, monkeypatch, capsys):
    def intrude(*arguments, real=running.issue, **options):
        others = ["run"], ["train"], ["prepare"], ["study", "data"], ["certify", tmp_path / "first"]
        for command in others:
            assert exit_code([*map(str, [*command, corpus, "--out", out]), "--force"]) == 2
            assert "Another boundlm command" in capsys.readouterr().err
        return real(*arguments, **options)

    out, first = tmp_path / "run", boundlm.run(corpus, tmp_path / "first", **TABLES)
    monkeypatch.setattr(running, "issue", intrude)
    assert boundlm.run(corpus, out, **TABLES) == first


def test_the_old_result_keeps_its_log_until_the_new_one_is_whole(tmp_path, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    boundlm.run(TEXTS, tmp_path, **TABLES)
    old = contents(tmp_path)
    with pytest.raises(boundlm.InputError, match=r"a finished run.*--force"):
        boundlm.run(TEXTS[:50], tmp_path, resume=True, **TABLES)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(running, "issue", interrupt)
        boundlm.run(TEXTS[:50], tmp_path, force=True, **TABLES)
    assert contents(tmp_path) == old
    boundlm.run(TEXTS[:50], tmp_path, resume=True, **TABLES)
    assert set(os.listdir(tmp_path)) == {*old, ".boundlm-files.json"}
    assert all(content != old[name] for name, content in contents(tmp_path).items())


def test_work_that_was_saved_cut_short_is_redone_or_named(tmp_path, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    def cut(paths):
        for path in paths:
            path.write_bytes(path.read_bytes()[:100])
        return len(paths)

    for name in ("chunk", "checkpoint"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(OutputFolder, "publish", interrupt)
            boundlm.run(TEXTS, tmp_path / name, **TABLES)
    assert cut(list(tmp_path.glob("chunk/unfinished/*/*/*")))
    assert cut(list(tmp_path.glob("checkpoint/unfinished/*.npz")))
    with pytest.raises(boundlm.InputError, match=r"damaged.*--force"):
        boundlm.run(TEXTS, tmp_path / "checkpoint", resume=True, **TABLES)
    whole = boundlm.run(TEXTS, tmp_path / "checkpoint", force=True, **TABLES)
    assert boundlm.run(TEXTS, tmp_path / "chunk", resume=True, **TABLES) == whole


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize("stderr", ["closed", "unread"])
def test_the_result_stands_without_stderr(corpus, stderr):
    read, write = os.pipe()
    os.close(read)
    script = '"$0" -m boundlm prepare "$1" --json' + " 2>&-" * (stderr == "closed")
    command = ["sh", "-c", script, sys.executable, corpus]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=write)
    os.close(write)
    assert (done.returncode, json.loads(done.stdout)["documents"]) == (0, 200)


def test_output_fits_a_cp1252_pipe(tmp_path, monkeypatch):
    corpus = write_lines(tmp_path / "語.jsonl", [f"語{text}" for text in TEXTS])
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252"))
    out = str(tmp_path / "語")
    (recipe := tmp_path / "tables.toml").write_text('network.use = "never"')
    assert exit_code(["run", str(corpus), "--out", out, "--recipe", str(recipe)]) == 0
    assert exit_code(["verify", out, str(corpus)]) == exit_code(["run", "--help"]) == 0
    assert exit_code(["generate", out, "--prompt", "語é", "--tokens", "0"]) == 0
    assert sys.stdout.buffer.getvalue().decode("cp1252").splitlines()[-1] == "\\u8a9eé"


def test_certify_reads_a_runs_own_file_as_the_run_did(tmp_path):
    def table(name, texts):
        rows = (f"{text},p{n % 20},k{n % 2}\n" for n, text in enumerate(texts))
        (tmp_path / name).write_text("text,patient,kind\n" + "".join(rows))
        return tmp_path / name

    own, other = table("own.csv", TEXTS), table("other.csv", TEXTS[:90])
    grouped = boundlm.run(own, tmp_path / "grouped", group="patient", **TABLES)
    assert boundlm.certify(tmp_path / "grouped", own).corpus == grouped.corpus
    assert boundlm.certify(tmp_path / "grouped", other).corpus.documents == 90
    recipe = {"network": {"architecture": TINY}}
    boundlm.train(own, tmp_path / "classes", label="kind", recipe=recipe, steps=1)
    for file in (own, other):
        assert boundlm.certify(tmp_path / "classes", file).corpus.labels == ("k0", "k1")
