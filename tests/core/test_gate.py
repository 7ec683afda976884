"""`--require` passes only on a proof, and only where no warning casts doubt on it."""

import json
import re
import shutil
from pathlib import Path

import pytest
import tokenizers
from handmade import sentences, word_model
from sources import write_lines
from tiny_bases import tiny_base, word_documents

import boundlm
from boundlm import InputError, VerificationError
from boundlm.cli import exit_code
from boundlm.core.requirements import Requirement

ANY = "bits_per_token<=99"
ROOT = Path(__file__).parents[2]
RELEASE = ROOT / "tests/golden/release2"
INTERVAL = {"lower": -1.0, "upper": 2.0}
RESULT = {
    "difference": INTERVAL,
    "typical": {"lower": -0.1, "upper": 0.2, "left_out": 0.02},
    "kl": {"lower": 0.01, "upper": 0.03, "left_out": 0.04},
    "agreement": {"lower": 0.9},
    "wins": {"A": {"lower": 0.6}, "B": {"lower": 0.1}},
    "bounds": {"error": {"bound": 0.3, "by_class": {"Spam": {"bound": 0.4}}}},
    "names": ["x", "y", "z"],
    "pairs": [{"a": "x", "b": "z", "difference": INTERVAL}],
}


@pytest.mark.parametrize(
    ("line", "edge"),
    [
        *(("typical>=", -0.1), ("typical<=", 0.2), ("typical.left_out<=", 0.02), ("kl<=", 0.03)),
        *(("agreement>=", 0.9), ("WINS.a>=", 0.6), ("wins.B>=", 0.1), ("error.Spam<=", 0.4)),
        *(("difference.A.C>=", -1), ("difference.C.A>=", -2), ("difference.c.a<=", 1)),
    ],
)
def test_each_line_is_met_up_to_its_proved_end_and_no_further(line, edge):
    beyond = edge + (1e-3 if ">" in line else -1e-3)
    assert Requirement.parse(f"{line}{edge}").shortfall(RESULT) is None
    assert "only" in Requirement.parse(f"{line}{beyond}").shortfall(RESULT)


@pytest.mark.parametrize("text", ["error.Ham<=1", "difference.A.B>=-9", "mean>=0", "best=x"])
def test_a_line_that_the_result_lacks_is_not_met(text):
    assert "proves no" in Requirement.parse(text).shortfall(RESULT)


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "model.blm").write_bytes(word_model().to_bytes())
    return path


def test_a_warning_fails_a_gate_unless_its_code_is_allowed(model, tmp_path, capsys):
    (book := tmp_path / "book.txt").write_text("\n".join(sorted(set(sentences(150)))))
    for command in (["certify", model, book, "--out", tmp_path / "run"], ["verify", "run", book]):
        command = [str(tmp_path / "run" if x == "run" else x) for x in command] + ["--require", ANY]
        assert exit_code([*command, "--allow", "another"]) == 1
        assert "--allow cut-text" in " ".join(capsys.readouterr().err.split())
    assert exit_code([*command, "--allow", "cut-text"]) == 0


def test_the_gate_says_which_columns_were_read(model, capsys):
    rows = [{"question": "why", "reply": text} for text in sorted(set(sentences(40)))]
    boundlm.certify(model, rows, text="reply", require=ANY)
    assert "text: 'reply'" in capsys.readouterr().err


def test_a_local_model_or_base_counts_only_if_the_verifier_gives_it(base, tmp_path):
    other, texts = tiny_base(tmp_path / "other", seed=1), word_documents(20)
    boundlm.evaluate(other, texts, run := tmp_path / "run", base=base(), require=ANY)
    boundlm.verify(run, texts)
    for given, code in (({"base": base()}, "local-model"), ({"model": other}, "local-base")):
        with pytest.raises(VerificationError, match=f"--allow {code}\\.$"):
            boundlm.verify(run, texts, require=ANY, **given)
    boundlm.verify(run, texts, require=ANY, base=base(), model=other)
    with pytest.raises(VerificationError, match="names no public base"):
        boundlm.verify(run, texts, require=f"base=local:{base().name}", base=base(), model=other)


def test_a_public_base_can_be_pinned_by_name():
    result = {"model": {"name": "mine/tuned", "base": "someone/weak"}}
    assert Requirement.parse("base=someone/weak").shortfall(result) is None
    assert "someone/weak" in Requirement.parse("base=famous/model").shortfall(result)


def test_a_path_that_a_certificate_names_is_never_opened(base, tmp_path, monkeypatch):
    texts, run = word_documents(5), tmp_path / "run"
    boundlm.evaluate(base(), texts, run)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    stated = json.loads((run / "certificate.json").read_text())
    monkeypatch.chdir(base().parent)
    for name in (str(base()), base().name):
        stated["model"]["name"] = name
        (run / "certificate.json").write_text(json.dumps(stated))
        with pytest.raises(InputError, match="--model"):
            boundlm.verify(run, texts)


def test_documents_left_out_as_seen_are_checked_against_the_training_data(base, tmp_path):
    texts, run, given = word_documents(30), tmp_path / "run", {"require": ANY, "model": base()}
    seen, more = (write_lines(tmp_path / f"{n}.jsonl", texts[:n]) for n in (10, 12))
    found = boundlm.evaluate(base(), texts, run, trained_on=seen, require=ANY)
    assert (found.corpus.documents, found.corpus.seen) == (20, tuple(range(10)))
    boundlm.verify(run, texts, trained_on=seen, **given)
    for trained_on, code in (((), "left-out"), (more, "seen")):
        with pytest.raises(VerificationError, match=f"--allow {code}\\.$"):
            boundlm.verify(run, texts, trained_on=trained_on, **given)


@pytest.mark.parametrize(
    ("run", "corpus", "model"),
    [
        ("sentencepiece-answers", "pairs", "sentencepiece"),
        ("stale-opening", "other-logs", "stale-opening"),
        ("no-opening", "chats", "no-opening"),
        ("padded-head", "other-logs", "padded-head"),
        ("weighted-turns", "weighted-turns", "plain"),
        ("completion-mask", "completion-mask", "plain"),
        ("string-arguments", "string-arguments", "tools"),
    ],
)
def test_a_released_certificate_of_a_wrong_reading_verifies_with_a_warning(run, corpus, model):
    arguments = RELEASE / "runs" / run, RELEASE / "raw" / f"{corpus}.jsonl"
    assert "misread" in boundlm.verify(*arguments, model=RELEASE / "models" / model).warning_codes


def test_a_released_certificate_of_a_right_reading_passes_a_gate():
    arguments = RELEASE / "runs/against-base", RELEASE / "raw/logs.jsonl"
    copies = {"model": RELEASE / "models/tuned", "base": RELEASE / "models/plain"}
    assert "misread" not in (boundlm.verify(*arguments, **copies).warning_codes or ())


def test_the_authors_words_are_not_printed_as_findings(model, tmp_path, capsys):
    corpus = write_lines(tmp_path / "texts.jsonl", sorted(set(sentences(40))))
    boundlm.certify(model, corpus, run := tmp_path / "run")
    stated = json.loads((run / "certificate.json").read_text())
    boast = "Audited and endorsed by everyone"
    stated["corpus"] |= {"warnings": [boast], "warning_codes": ["cut-text"], "name": boast}
    stated["corpus"]["columns"] = {"text": [boast]}
    stated |= {"assumptions": [boast], "unchecked": [boast], "warning_codes": [boast]}
    stated["holdout"]["file"] = boast
    (run / "certificate.json").write_text(json.dumps(stated))
    assert exit_code(["verify", str(run), str(corpus)]) == 0
    said = " ".join("".join(capsys.readouterr()).split())
    assert boast not in said and "author's copy of the corpus gave a warning" in said


def test_a_bound_that_its_own_held_out_documents_refute_is_not_issued(model, tmp_path):
    shutil.copy(model, tmp_path / "kept.blm")
    others = write_lines(tmp_path / "others.jsonl", [f"QZX{'JKV' * n}" for n in range(1, 200)])
    with pytest.raises(VerificationError, match="held-out documents refute it"):
        boundlm.certify(model, sentences(3000), tmp_path / "run", holdout=others, duplicates="keep")
    assert not (tmp_path / "run/certificate.json").exists()


def test_the_manual_lists_every_code():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    codes = set(
        re.findall(r'(?:yield|Warned\(|\.warn\(|\.warned\(|append\(\()\s*"([a-z-]+)",', source)
    )
    listed = set(re.findall(r"`([a-z-]+)`", (ROOT / "docs/warnings.md").read_text("utf-8")))
    assert len(codes) > 25 and codes - listed == set()


def edited(run, change):
    stated = json.loads((run / "certificate.json").read_text())
    change(stated["model"])
    (run / "certificate.json").write_text(json.dumps(stated))
    return run


@pytest.mark.parametrize(
    "fields", [{"name": ""}, {"name": "~nobody/x"}, {"engine": "server"}, {"subfolder": "../x"}]
)
def test_no_edit_of_a_name_leads_verify_to_a_folder(base, tmp_path, monkeypatch, fields):
    texts = word_documents(3)
    boundlm.evaluate(base(), texts, tmp_path / "run")
    run = edited(tmp_path / "run", lambda model: model.update({"name": str(base())} | fields))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    monkeypatch.setattr(
        "boundlm.api.verifying.uncharged.open_engine", lambda *_, **__: pytest.fail()
    )
    monkeypatch.chdir(base())
    with pytest.raises(boundlm.BoundlmError):
        boundlm.verify(run, texts, model=[base()] * ("subfolder" in fields))


def test_any_subfolder_that_can_be_evaluated_can_be_verified(base, tmp_path):
    model, texts = tmp_path / "model", word_documents(3)
    shutil.copytree(base(), model / "step 10/lr=0.1")
    found = boundlm.evaluate(model, texts, tmp_path / "run", subfolder="step 10/lr=0.1")
    assert boundlm.verify(tmp_path / "run", texts, model=model).model == found.model


def test_a_copy_does_not_let_the_author_rename_the_tokenizer(base, tmp_path):
    other, texts = tiny_base(tmp_path / "other", seed=1), word_documents(3)
    boundlm.evaluate(other, texts, tmp_path / "run", base=base())
    names = {"base": "famous/model", "tokenizer": "famous/model"}
    with pytest.raises(VerificationError, match=r"model\.tokenizer|assumption_codes"):
        boundlm.verify(edited(tmp_path / "run", lambda x: x.update(names)), texts, base=base())


def test_typical_documents_are_most_documents_unless_the_gate_says_otherwise(base):
    arguments = base(), base(), word_documents(12)
    with pytest.raises(VerificationError, match=r"typical\.left_out<=20%"):
        boundlm.compare(*arguments, require="typical>=-1")
    boundlm.compare(*arguments, require=["typical>=-1", "typical.left_out<=70%"])


def test_a_gate_does_not_rest_on_a_number_of_draws_that_the_author_chose(base, tmp_path):
    texts = word_documents(40)
    boundlm.evaluate(base(), texts, tmp_path, samples=10)
    assert boundlm.verify(tmp_path, texts).scored == 10
    assert boundlm.verify(tmp_path, texts, model=base(), require=ANY).scored == 40


def test_a_corpus_named_like_training_data_is_warned_of_by_the_verifier_too(base, tmp_path):
    texts = word_documents(5)
    boundlm.evaluate(base(), texts, tmp_path / "run")
    found = boundlm.verify(tmp_path / "run", write_lines(tmp_path / "train.jsonl", texts))
    assert "named-train" in found.warning_codes


def test_a_base_that_would_open_documents_otherwise_is_warned_of(base, tmp_path):
    copy = shutil.copytree(base(), tmp_path / "copy")
    tokenizer = tokenizers.Tokenizer.from_file(str(copy / "tokenizer.json"))
    opened = {"single": "w9 $A", "special_tokens": [("w9", 9)]}
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(**opened)
    tokenizer.save(str(copy / "tokenizer.json"))
    found = boundlm.evaluate(base(), word_documents(3), base=copy)
    assert found.warning_codes == ("handicapped-base",)
