import errno
import json
import subprocess
import sys
import time

import pytest
import torch
from sources import TINY, markov, write_lines

import boundlm
from boundlm.core.certificate import sharing
from boundlm.predictors import subject as language_models
from boundlm.support import files
from boundlm.training import checkpoints, planner
from boundlm.training.network import loop


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    texts = [*dict.fromkeys(markov(3000, seed=0)[0])][:1500]
    return write_lines(tmp_path_factory.mktemp("corpus") / "markov.jsonl", texts)


def options(recipe="default"):
    small = {"network": {"architecture": TINY}, "training": {"batch_tokens": 256}}
    return {"recipe": {"extends": recipe, **small}, "steps": 50, "samples": 600}


def count_calls(monkeypatch, owner, name, fail_at=None, error=KeyboardInterrupt):
    calls, original = [], getattr(owner, name)

    def counted(*arguments, **keywords):
        calls.append(None)
        if len(calls) == fail_at:
            raise error
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, counted)
    return calls


@pytest.mark.parametrize(
    ("recipe", "owner", "name", "fail_at"),
    [
        ("default", planner, "with_table", 5),
        ("default", loop.Trainer, "step", 33),
        ("sublora", loop.Trainer, "step", 45),
        ("default", language_models, "score_text", 4),
    ],
)
def test_a_resumed_run_ends_in_the_same_bytes(
    tmp_path, monkeypatch, corpus, recipe, owner, name, fail_at
):
    monkeypatch.setattr(checkpoints, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(sharing, "_CHUNK_TOKENS", 2048)
    with monkeypatch.context() as patch:
        unbroken = count_calls(patch, owner, name)
        expected = boundlm.run(corpus, tmp_path / "whole", **options(recipe))
    broken = count_calls(monkeypatch, owner, name, fail_at)
    with pytest.raises(KeyboardInterrupt):
        boundlm.run(corpus, tmp_path / "broken", **options(recipe))
    with pytest.raises(boundlm.InputError, match="--resume"):
        boundlm.run(corpus, tmp_path / "broken", **options(recipe))
    with pytest.raises(boundlm.InputError, match="another corpus, recipe or options"):
        boundlm.run(corpus, tmp_path / "broken", resume=True, seed=1, **options(recipe))
    assert boundlm.run(corpus, tmp_path / "broken", resume=True, **options(recipe)) == expected
    assert len(broken) == len(unbroken) + 1
    assert not (tmp_path / "broken" / "unfinished").exists()


def test_a_full_disk_leaves_the_old_run_whole_and_the_new_one_resumable(
    tmp_path, monkeypatch, corpus
):
    old = boundlm.run(corpus, tmp_path, **options())
    with monkeypatch.context() as patch:
        writes = count_calls(patch, files.os, "fsync")
        new = boundlm.run(corpus, tmp_path / "elsewhere", seed=1, **options())
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        full = OSError(errno.ENOSPC, "No space left on device")
        count_calls(patch, files.os, "fsync", len(writes) - 2, full)
        boundlm.run(corpus, tmp_path, force=True, seed=1, **options())
    assert boundlm.verify(tmp_path, corpus) == old
    assert boundlm.run(corpus, tmp_path, resume=True, seed=1, **options()) == new


def test_a_killed_process_resumes(tmp_path, corpus):
    command = [sys.executable, "-m", "boundlm", "train", corpus, "--steps", "25", "--out"]
    process = subprocess.Popen([*command, tmp_path / "killed"], stderr=subprocess.DEVNULL)
    while process.poll() is None and not (tmp_path / "killed/unfinished/training.jsonl").exists():
        time.sleep(0.01)
    process.kill()
    assert process.wait() != 0
    resumed = boundlm.train(corpus, tmp_path / "killed", steps=25, resume=True)
    assert resumed.read_bytes() == boundlm.train(corpus, tmp_path / "whole", steps=25).read_bytes()


def test_two_processes_train_alike_and_certify_the_same(tmp_path, corpus):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    flags = ["--out", tmp_path / "two", "--steps", "30", "--samples", "600", "--json"]
    command = [*launch, "--local-addr=127.0.0.1", "-m", "boundlm", "run", corpus, *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
    two = json.loads(result.stdout)
    one = boundlm.certify(tmp_path / "two", corpus, samples=600, holdout=75)
    for name, line in one.bounds.items():
        for figure in ("bound", "empirical", "held_out"):
            assert two["bounds"][name][figure] == pytest.approx(getattr(line, figure), abs=1e-5)

    def losses(folder):
        log = map(json.loads, (folder / "training.jsonl").read_text().splitlines())
        return [entry["loss"] for entry in log if "loss" in entry]

    boundlm.run(corpus, tmp_path / "one", steps=30, samples=600)
    assert losses(tmp_path / "two") == pytest.approx(losses(tmp_path / "one"), abs=0.01)


@pytest.mark.skipif(not torch.accelerator.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("recipe", ["default", "sublora"])
def test_a_file_written_on_a_gpu_verifies_on_a_cpu(tmp_path, corpus, recipe):
    on_gpu = boundlm.run(corpus, tmp_path, **options(recipe))
    assert boundlm.verify(tmp_path, corpus, device="cpu").model.sha256 == on_gpu.model.sha256


def test_resuming_never_replaces_the_work_of_another_job(tmp_path, monkeypatch, corpus):
    model = boundlm.train(corpus, tmp_path, steps=2).read_bytes()
    count_calls(monkeypatch, language_models, "score_text", fail_at=2)
    monkeypatch.setattr(sharing, "_CHUNK_TOKENS", 2048)
    with pytest.raises(KeyboardInterrupt):
        boundlm.certify(tmp_path, corpus, tmp_path)
    with pytest.raises(boundlm.InputError, match="already exists"):
        boundlm.run(corpus, tmp_path, steps=3, resume=True)
    assert boundlm.certify(tmp_path, corpus, tmp_path, resume=True).scored == 1500
    assert (tmp_path / "model.blm").read_bytes() == model
