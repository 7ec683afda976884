"""What `verify` accepts and what it does not."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from handmade import file_of, sentences, word_model, write_run

import boundlm
from boundlm import VerificationError
from boundlm.certificate import issuing
from boundlm.certificate.record import Holdout

FILE, TEXTS = word_model(), sentences(150)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    return folder, write_run(folder, FILE, TEXTS, Holdout(documents=10, unseen=True), samples=100)


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "run")


def edit(run, place, change):
    stated = json.loads((run / "certificate.json").read_text())
    *path, last = (int(key) if key.isdigit() else key for key in place.split("."))
    part = stated
    for key in path:
        part = part[key]
    part[last] = change(part[last]) if callable(change) else change
    (run / "certificate.json").write_text(json.dumps(stated))


def test_an_honest_run_verifies_and_the_recomputed_figures_are_returned(original, run):
    edit(run, "bounds.bits_per_token.bound", lambda bound: bound - 5e-5)
    assert boundlm.verify(run, TEXTS) == original[1]


EDITS = {
    "bounds.bits_per_token.bound": lambda bound: bound - 2e-4,
    "bounds.bits_per_token.empirical": lambda loss: loss - 2e-4,
    "bounds.bits_per_token.held_out": lambda loss: loss - 2e-4,
    "bounds.bits_per_token.random_guess": 16.0,
    "bounds.top1_error.vacuous": lambda vacuous: not vacuous,
    "bounds.top10_error.bound": float("nan"),
    "bounds.top100_error.gap.message": lambda cost: cost + 0.01,
    "bounds": lambda lines: {**lines, "top5_error": lines["top10_error"]},
    "improvement": {"bound": 1.0, "empirical": 1.0},
    "delta": 0.001,
    "unit": "token",
    "inequality": "hoeffding",
    "scored": 0,
    "subsampled": False,
    "fresh": True,
    "format": 2,
    "model.bits": lambda bits: bits - 1,
    "model.sha256": "0" * 64,
    "model.alpha": 0.05001,
    "model.tokenizer": "famous/tokenizer",
    "model.rungs.0.weight": lambda weight: weight + 1e-6,
    "model.rungs.1.bits": 8,
    "model.rungs": lambda rungs: rungs[1:],
    "corpus.documents": lambda count: count + 1,
    "corpus.tokens": lambda count: count + 1,
    "corpus.duplicates": 0,
    "corpus.vocabulary": 256,
    "holdout.documents": 150,
    "holdout.unseen": False,
    "assumptions": lambda lines: lines[:-1],
    "endorsed_by": "everyone",
}


@pytest.mark.parametrize("place", EDITS)
def test_an_edited_certificate_fails(run, place):
    edit(run, place, EDITS[place])
    with pytest.raises(VerificationError):
        boundlm.verify(run, TEXTS)


@pytest.mark.parametrize(
    "texts",
    [TEXTS[1:], TEXTS[::-1], [*TEXTS[:-1], "a changed held-out document"], [*TEXTS, TEXTS[0]]],
)
def test_another_corpus_fails(run, texts):
    with pytest.raises(VerificationError, match="not the corpus"):
        boundlm.verify(run, texts)


def test_another_model_fails_even_with_its_hash_written_in(run):
    other = file_of(FILE.sections, FILE.halvings, alpha=0.25)
    (run / "model.blm").write_bytes(other.to_bytes())
    with pytest.raises(VerificationError, match="not the file"):
        boundlm.verify(run, TEXTS)
    edit(run, "model.sha256", other.sha256)
    with pytest.raises(VerificationError, match="is wrong"):
        boundlm.verify(run, TEXTS)


@pytest.mark.parametrize("kind", ["pipe", "garbage", "overlong"])
def test_an_unusable_held_out_file_only_leaves_its_figures_unchecked(tmp_path, kind):
    path = tmp_path / ("x" * 5000 if kind == "overlong" else "held.jsonl")
    if kind == "pipe":
        os.mkfifo(path)
    if kind == "garbage":
        path.write_text("{ not JSON")
    write_run(tmp_path, FILE, TEXTS, Holdout(unseen=True, file=str(path), sha256="0" * 64))
    edit(tmp_path, "bounds.bits_per_token.held_out", 0.5)
    assert boundlm.verify(tmp_path, TEXTS).bounds["bits_per_token"].held_out is None


def test_fresh_draws_come_from_the_system_after_the_old_ones_are_checked(
    original, run, monkeypatch
):
    entropy = iter([b"1" * 16, b"2" * 16])
    monkeypatch.setattr(issuing.secrets, "token_bytes", lambda _: next(entropy))
    found = [original[1], *(boundlm.verify(run, TEXTS, fresh=True) for _ in range(2))]
    assert [certificate.fresh for certificate in found] == [False, True, True]
    assert len({certificate.bounds["bits_per_token"].empirical for certificate in found}) == 3
    assert {certificate.scored for certificate in found} == {100}
    edit(run, "bounds.bits_per_token.bound", 1.0)
    with pytest.raises(VerificationError):
        boundlm.verify(run, TEXTS, fresh=True)


def test_with_everything_scored_there_is_nothing_to_draw_afresh(tmp_path):
    certificate = write_run(tmp_path, FILE, TEXTS)
    assert boundlm.verify(tmp_path, TEXTS, fresh=True) == certificate


def test_bounds_load_no_torch_and_verify_no_training(run):
    script = (
        "import sys, boundlm, boundlm.bounds\n"
        "print('torch' in sys.modules)\n"
        f"boundlm.verify({str(run)!r}, {TEXTS!r})\n"
        "print(*{name.split('.')[1] for name in sys.modules if name.startswith('boundlm.')})"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    torch_loaded, layers = output.stdout.decode().splitlines()
    assert torch_loaded == "False"
    assert "certificate" in layers.split()
    assert not {"training", "interop", "pipeline", "studies", "cli"} & set(layers.split())
