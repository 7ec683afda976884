"""What `verify` accepts and what it does not."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import oracle
import pytest
from handmade import file_of, sentences, word_model, write_run
from sources import write_lines

import boundlm
from boundlm import VerificationError
from boundlm.cli import exit_code
from boundlm.core.certificate import plan, record, refuting
from boundlm.core.certificate.comparison import Comparison
from boundlm.core.certificate.fields import Part, Role
from boundlm.core.certificate.record import Holdout
from boundlm.core.certificate.rules import Plan
from boundlm.core.claims.labels import LabelError
from boundlm.core.claims.scores import Scores

FILE, TEXTS = word_model(), sentences(150)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    return folder, write_run(folder, FILE, TEXTS, Holdout.counted(10, unseen=True), samples=100)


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
    "format": 1,
    "samples": "all",
    "parts_in_full": 0,
    "shares.gains": 1e-9,
    "bounds.perplexity.bound": lambda bound: bound * 0.999,
    "bounds.top1_error.best.bound": lambda bound: bound - 2e-4,
    "bounds.top1_error.best.rung": lambda rung: rung + 1,
    "corpus.reading.group": "patient",
    "corpus.scored_tokens": 1,
    "model.rungs.3.windows.context": 1024,
    "model.rungs.1.net_gain": lambda gain: gain + 2e-4,
    "model.bits": lambda bits: bits - 1,
    "model.sha256": "0" * 64,
    "model.alpha": 0.05001,
    "model.tokenizer": "famous/tokenizer",
    "model.rungs.0.weight": lambda weight: weight + 1e-6,
    "model.rungs.1.bits": 8,
    "model.rungs": lambda rungs: rungs[1:],
    "corpus.documents": lambda count: count + 1,
    "corpus.tokens": lambda count: count + 1,
    "corpus.duplicates": lambda count: count + 1,
    "corpus.vocabulary": 256,
    "holdout.documents": 150,
    "holdout.unseen": False,
    "assumption_codes": lambda codes: codes[:-1],
    "endorsed_by": "everyone",
}


@pytest.mark.parametrize("place", EDITS)
def test_an_edited_certificate_fails(run, place):
    edit(run, place, EDITS[place])
    with pytest.raises(VerificationError):
        boundlm.verify(run, TEXTS)


@pytest.mark.parametrize(
    "texts",
    [TEXTS[1:], TEXTS[::-1], [*TEXTS[:-1], "a changed held-out document"], [*TEXTS, "one more"]],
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
    monkeypatch.setattr(refuting.secrets, "token_bytes", lambda _: next(entropy))
    found = [original[1], *(boundlm.verify(run, TEXTS, fresh=True) for _ in range(2))]
    assert [certificate.fresh for certificate in found] == [False, True, True]
    assert len({certificate.bounds["bits_per_token"].empirical for certificate in found}) == 3
    assert [certificate.scored for certificate in found] == [100, 10_000, 10_000]
    edit(run, "bounds.bits_per_token.bound", 1.0)
    with pytest.raises(VerificationError):
        boundlm.verify(run, TEXTS, fresh=True)


def test_every_field_says_what_verify_makes_of_it():
    parts = [x for x in vars(record).values() if isinstance(x, type) and issubclass(x, Part)]
    loose = {
        name for part in (*parts, Comparison) for name in part.model_fields
        if part.role(name) is Role.INFORMATIVE
    }  # fmt: skip
    expected = "assumptions bad_rows columns copies_left_out deviation documents_needed empty_rows "
    expected += "file limits name reading unchecked unscored_documents warning_codes warnings"
    assert loose == set(expected.split())


def test_sentences_may_be_reworded_and_verify_gives_its_own(original, run):
    edit(run, "assumptions", ["None at all."])
    edit(run, "corpus.name", "a famous corpus")
    assert boundlm.verify(run, TEXTS) == original[1]


def test_format_1s_accounting_is_not_open_to_newer_files(tmp_path):
    write_run(tmp_path, FILE, TEXTS)
    edit(tmp_path, "format", 1)
    with pytest.raises(VerificationError, match="format 1 cannot"):
        boundlm.verify(tmp_path, TEXTS)


def test_a_warning_cannot_be_dropped(tmp_path):
    (book := tmp_path / "book.txt").write_text("\n".join(TEXTS))
    assert write_run(tmp_path, FILE, book).corpus.warning_codes == ("cut-text",)
    edit(tmp_path, "corpus", lambda corpus: {**corpus, "warnings": [], "warning_codes": []})
    with pytest.raises(VerificationError, match="leaves out a warning"):
        boundlm.verify(tmp_path, book)


def test_a_store_is_hashed_again(tmp_path):
    boundlm.prepare(TEXTS, store := tmp_path / "store")
    write_run(tmp_path, FILE, store)
    ids = bytearray((store / "ids.bin").read_bytes())
    ids[0] ^= 1
    (store / "ids.bin").write_bytes(ids)
    with pytest.raises(VerificationError, match="altered"):
        boundlm.verify(tmp_path, store)


@pytest.mark.parametrize(
    ("samples", "inequality", "draws"), [("all", "ladder", 50), (50, "hoeffding", 60)]
)
def test_draws_that_the_question_kept_no_share_for_are_refused(
    tmp_path, samples, inequality, draws
):
    write_run(tmp_path, FILE, TEXTS, plan=Plan(draws), samples=samples, inequality=inequality)
    with pytest.raises(VerificationError, match="does not allow"):
        boundlm.verify(tmp_path, TEXTS)


@pytest.mark.parametrize("inequality", ["ladder", "hoeffding"])
def test_ground_draws_verify_with_a_caveat_and_fresh_ones_refute_them(
    tmp_path, monkeypatch, capsys, inequality
):
    """The hash is replaced by one whose draws all fall on the few documents that suit the model."""
    noise = np.random.default_rng(0).integers(65, 91, (3000, 9))
    texts = ["the cat sat", *(bytes(row.tolist()).decode() for row in noise)]
    corpus, honest = str(write_lines(tmp_path / "texts.jsonl", texts)), plan.draw
    ground = plan.seed_of(FILE.sha256, boundlm.prepare(texts).sha256)
    monkeypatch.setattr(plan, "draw", lambda seed, *rest: honest(seed, *rest) * (seed != ground))
    write_run(tmp_path, FILE, texts, plan=Plan(2000), samples=2000, inequality=inequality)
    assert exit_code(["verify", str(tmp_path), corpus]) == 0
    assert "lucky draws" in capsys.readouterr().out
    assert exit_code(["verify", str(tmp_path), corpus, "--fresh", "--samples", "2000"]) == 1
    assert "Fresh draws refute the certificate" in capsys.readouterr().err


def test_a_line_is_refuted_just_where_the_fresh_lower_bound_passes_it():
    errors = (np.arange(400) % 4 == 0).astype(float)
    scores, loss = Scores(np.ones(400), hits=1 - errors[:, None]), LabelError(0.05, 0, 0.5)
    edge = float(oracle.lower_bound(errors, 0, 1e-6 / 2))
    refuting.refute({"a": (edge + 1e-6, loss), "b": (1, loss)}, scores)
    with pytest.raises(VerificationError, match="a is off"):
        refuting.refute({"a": (edge - 1e-6, loss), "b": (1, loss)}, scores)


def test_held_out_documents_that_are_in_the_corpus_are_not_unseen(tmp_path):
    (tmp_path / "model.blm").write_bytes(FILE.to_bytes())
    others = ["rat rat rat rat rat rat", "mat mat mat mat mat mat"]
    held = write_lines(tmp_path / "held.jsonl", [*TEXTS[:3], *others])
    found = boundlm.certify(tmp_path, TEXTS, tmp_path / "run", holdout=held)
    assert (found.holdout.unseen, found.holdout.also_in_corpus) == (False, 3)
    assert any(line.startswith("3 of the held-out") for line in found.assumptions)
    expected = np.mean([boundlm.load(tmp_path).bits_per_token(text) for text in others])
    assert found.bounds["bits_per_token"].held_out == pytest.approx(expected)
    edit(tmp_path / "run", "holdout.unseen", True)
    with pytest.raises(VerificationError, match="unseen"):
        boundlm.verify(tmp_path / "run", TEXTS)


def test_with_everything_scored_there_is_nothing_to_draw_afresh(tmp_path):
    certificate = write_run(tmp_path, FILE, TEXTS)
    assert boundlm.verify(tmp_path, TEXTS, fresh=True) == certificate


def test_the_bounds_load_no_torch():
    script = "import sys, boundlm.bounds, boundlm.core.gate; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
