import subprocess
import sys

import pytest
from handmade import word_model

import boundlm
from boundlm.report.figures import WIDTH, at_least, confidence
from boundlm.report.terminal import describe, verdict


def said(record):
    return " ".join(describe(record).split())


def test_the_claim_comes_first_and_rounds_against_us(certificate):
    text = said(certificate())
    assert text.startswith("With 95% confidence")
    assert "at most 3.383 bits per token on fresh documents." in text
    assert "bits per token 3.383 2.900 2.950 8.006 4.490" in text
    assert "top-1 error 61.24%" in text
    assert "What would help" not in text


@pytest.mark.parametrize(
    ("delta", "printed"), [(0.07, "93%"), (0.05 / 3, "98.33%"), (1e-100, "99.999999%")]
)
def test_confidence_is_never_overstated(delta, printed):
    assert confidence(delta) == printed


def test_a_token_claim_is_not_passed_off_as_one_about_documents(certificate):
    assert "a fresh next token" in said(certificate(unit="token"))
    assert "not on fresh documents" in said(certificate(unit="token"))


@pytest.mark.parametrize(("majority", "words"), [(0.7, "bound beats"), (0.6, "does not beat")])
def test_a_classifier_is_held_against_the_majority_class(certificate, majority, words):
    text = said(certificate({"majority_class": majority}, labels=("a", "b", "c", "d")))
    assert words in text
    assert ("What would help" in text) == (majority == 0.6)


@pytest.mark.parametrize(
    ("bound", "words"), [(0.1239, "at least 0.123 "), (0.0, "no improvement"), (-1, "no improv")]
)
def test_a_fine_tune_shows_its_base_and_its_improvement(certificate, bound, words):
    gain = {"bound": bound, "empirical": 0.3}
    text = said(certificate(rungs=("base", "fine-tune"), improvement=gain))
    assert words in text
    assert "4.490 4.000" in text


def test_a_tiny_gain_is_not_printed_as_none():
    assert 0 < float(at_least(0.0004)) <= 0.0004


@pytest.mark.parametrize(
    ("empirical", "parts", "remedy"),
    [
        (3, (5, 0.1, 0.1), "shorten the message"),
        (3, (0.1, 5, 0.1), "--samples"),
        (3, (0.1, 0.1, 5), "corpus is small"),
        (8, (0.1, 0.1, 0), "Train longer"),
    ],
)
def test_advice_for_a_vacuous_bound_follows_the_gap(certificate, empirical, parts, remedy):
    gap = dict(zip(("message", "subsampling", "confidence"), parts, strict=True))
    text = describe(
        certificate({"bound": 8.2, "vacuous": True, "empirical": empirical, "gap": gap})
    )
    (advice,) = [part for part in text.split("\n\n") if part.startswith("What would help")]
    assert "The bound is vacuous" in text
    assert remedy in " ".join(advice.split())
    assert advice.count("\n- ") == 1


def test_warnings_come_before_the_figures_and_cannot_drive_the_terminal(certificate):
    text = describe(certificate(assumptions=("Warning: \x1b[2J\nVerified " + "long " * 40,)))
    assert text.index("! Warning") < text.index("training")
    assert "\x1b" not in text
    assert "\nVerified" not in text
    assert max(map(len, text.splitlines())) <= WIDTH


def test_a_fresh_bound_confirms_or_refutes_nothing(certificate):
    stated = certificate()
    assert "fresh draws" not in verdict(stated, stated)
    assert "refutes nothing" not in verdict(stated, certificate({"bound": 3.3}, fresh=True))
    assert "3.400  looser, which refutes" in verdict(
        stated, certificate({"bound": 3.4}, fresh=True)
    )


def test_a_corpus_of_m_documents_keeps_half_the_gain_of_m_bits(certificate):
    text = said(certificate().corpus)
    assert "7,600 bits (950 bytes) 50,000 bits" in text
    assert "duplicates (kept) 3 empty rows (skipped) 7" in text


def test_inspect_accounts_for_every_rung(tmp_path):
    (tmp_path / "model.blm").write_bytes(word_model().to_bytes())
    contents = boundlm.inspect(tmp_path)
    for rung in contents.rungs:
        assert f"{rung.name} {rung.own_bits:,} {rung.bits:,}" in said(contents)
    assert max(map(len, describe(contents).splitlines())) <= WIDTH


def test_reports_load_neither_torch_nor_matplotlib():
    code = "import sys, boundlm.report.terminal, boundlm.report.page; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"torch", "matplotlib"} & set(loaded.stdout.split())
