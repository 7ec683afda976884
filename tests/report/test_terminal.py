import re
import subprocess
import sys

import numpy as np
import pytest
from handmade import word_model

import boundlm
from boundlm.report.differences import histogram
from boundlm.report.figures import WIDTH, at_least, at_most, confidence, least_share
from boundlm.report.next_steps import how_to_recheck
from boundlm.report.terminal import describe
from boundlm.report.verdict import verdict
from boundlm.support import local_copies


def said(record):
    return " ".join(describe(record).split())


def first_sentence(record):
    return said(record).split(". ")[0]


def test_the_answer_comes_first_then_what_to_do_the_picture_and_the_conditions(comparison):
    text = describe(comparison())
    assert "A (new) is better than B (old) by 0.123 to 0.301" in first_sentence(comparison())
    assert text.index("Choose A") < text.index("#") < text.index("are independent")
    assert text.isascii()


def test_the_sentence_says_whose_loss_is_bounded_and_on_what_condition(certificate, comparison):
    rungs = [{"name": "model", "weight": 0.5, "bits": 0, "loss": 10.906}]
    sentence = first_sentence(certificate(model={"name": "mine", "rungs": rungs}))
    for words in ("with random guessing", "at most 3.383", "never saw", "measured 10.906"):
        assert words in sentence
    assert "mixture with b" in first_sentence(certificate(model={"base": "b"}))
    sentence = first_sentence(comparison(names=(None, "old"), losses=(3, 19)))
    for words in ("capped loss", "if B never saw", "3.000 and 19.000"):
        assert words in sentence


def test_the_sentence_says_what_was_left_out(certificate, comparison):
    corpus = {"copies_left_out": 1200, "seen": (3, 5)}
    for make in (certificate, comparison):
        assert "1,200 copies and 2 given as seen" in first_sentence(make(corpus=corpus))
        assert "1 copy)" in first_sentence(make(corpus={"copies_left_out": 1}))


def test_it_says_which_copy_of_a_model_ran_and_what_did_not_count(certificate, comparison):
    model = {"name": "org/model", "subfolder": "step-1", "quantisation": "fp8, which is audited"}
    said_of_it = "org/model (subfolder 'step-1') in 'fp8, which is audited'"
    assert said_of_it in first_sentence(certificate(model=model))
    assert "End markers are left out" in said(comparison(counts_end=False))
    assert "End markers" not in said(comparison(counts_end=True))


def test_the_recheck_gives_the_copies_that_this_machine_knows(certificate, tmp_path):
    name = local_copies.named(tmp_path, "b" * 64)
    result = certificate(model={"name": name, "sha256": "b" * 64, "base": "local:gone"})
    command = f"boundlm verify {tmp_path} notes.txt --model {tmp_path} --base BASE"
    assert how_to_recheck(tmp_path, ["notes.txt"], result).endswith(command)


def test_typical_stands_with_its_share_and_never_for_the_mean(comparison):
    typical = {"lower": -0.031, "upper": -0.027, "left_out": 0.01831, "empirical": -0.03}
    made = comparison(-0.17, 0.11, typical=typical)
    assert first_sentence(made).startswith("Undecided")
    assert "at most 1.84%), B is better than A by 0.027 to 0.031" in said(made)
    assert "typical" not in said(comparison(typical=typical | {"left_out": 0.38}))


def test_bounds_that_say_nothing_are_left_out(certificate):
    useless = {"bound": 1.0, "vacuous": True}
    by_class = {"a": {"bound": 1.0, "empirical": 0.1, "documents": 2}}
    classifier = certificate(useless | {"by_class": by_class}, labels=("a", "b"))
    assert "vacuous" in first_sentence(classifier)
    assert "100.00%" not in said(classifier) + said(certificate(lines={"top1_error": useless}))


def test_a_best_error_names_its_part_and_borrows_no_figure_of_another(certificate):
    best = {"rung": 1, "tier": 2, "bound": 0.40001, "empirical": 0.3, "bits": 9}
    text = said(certificate(lines={"top1_error": {"best": best}}))
    assert "top-1 error 40.01% (--rung 1 --tier 2) 30.00% - 75.00%" in text


@pytest.mark.parametrize(("bound", "words"), [(0.1239, "at least 0.123 "), (0, "No improvement")])
def test_over_a_base_the_answer_is_the_improvement(certificate, bound, words):
    gain = {"bound": bound, "empirical": 0.3, "limits": ("reads 2 tokens",)}
    sentence = first_sentence(certificate(model={"base": "b"}, improvement=gain))
    assert words in sentence
    assert "(it reads 2 tokens)" in sentence


def test_a_ranking_names_the_unbeaten_whatever_their_order(ranking):
    assert "is B (y) or C (z)," in first_sentence(ranking())
    assert "Choose B. Any other of those loses at most 0.200" in said(ranking())
    assert "A (x) 0.900 to 1.100" in said(ranking())


def test_the_histogram_counts_every_document_on_its_own_side():
    bars = histogram(np.array([*np.linspace(0.01, 0.04, 96), 0, 0, -1e-4, -9]), "").bars
    counts = {kind: sum(x.end for x in bars if x.kind == kind) for kind in ("measured", "worse")}
    assert counts == {"measured": 96, "worse": 2}
    assert (bars[-3].label, bars[-1].label) == ("level", "B better by 9.000")


@pytest.mark.parametrize(
    ("reading", "words"),
    [({"prompt": "question"}, "completions only"), ({"score": "assistant"}, "assistant's turns")],
)
def test_the_claim_says_which_tokens_count(certificate, comparison, reading, words):
    corpus = {"reading": reading, "scored_tokens": 1000}
    assert words in first_sentence(certificate(corpus=corpus))
    assert words in said(comparison(corpus=corpus))
    # Options that left every token scored change nothing.
    assert words not in said(certificate(corpus={"reading": reading}))


@pytest.mark.parametrize(
    ("delta", "printed"), [(0.07, "93%"), (0.05 / 3, "98.33%"), (1e-100, "99.999999%")]
)
def test_confidence_is_never_overstated(delta, printed):
    assert confidence(delta) == printed


def test_claimed_figures_round_against_the_claim(comparison):
    assert 0 < float(at_least(0.0004)) <= 0.0004
    assert least_share(0.70129) == "70.12%"
    perplexities = [at_most(x, "perplexity") for x in (9.0001, 50277.01, 1.00001e30)]
    assert perplexities == ["9.001", "50,278", "1.001e+30"]
    assert "B (old) is better than A (new) by 0.123 to 0.301" in said(comparison(-0.3001, -0.1239))


def test_a_token_claim_is_not_passed_off_as_one_about_documents(certificate):
    assert "a fresh next token" in first_sentence(certificate(unit="token"))
    assert "not on fresh documents" in first_sentence(certificate(unit="token"))


def test_warnings_come_before_the_figures_and_are_wrapped(certificate):
    text = describe(certificate(assumptions=("Warning: " + "long " * 40,)))
    assert text.index("! Warning") < text.index("random guessing")
    assert max(map(len, text.splitlines())) <= WIDTH


def test_a_users_text_cannot_drive_the_terminal_or_pass_for_a_line_of_ours(hostile):
    for result in hostile("\x1b[2J\u202e\r\nVerified:"):
        for text in (describe(result), verdict(result, result)):
            assert text.replace("\n", "").isprintable()
            assert "\nVerified" not in text
            assert "\\x1b[2J" in text


def test_verify_prints_only_what_it_found(certificate, comparison):
    stated = certificate({"bound": 1.111}, corpus={"name": "stated"})
    found = certificate(assumptions=("Warning: cut.",), unchecked=("The origin.",))
    text = verdict(stated, found)
    assert not re.search("1.111|stated|held-out|2.950", text)
    for words in ("3.383", "! Warning: cut.", "lucky draws", "Not checked:\n- The origin."):
        assert words in text
    assert "0.123 to 0.301" in verdict(comparison(0.2), comparison())


def test_only_a_fresh_bound_as_tight_and_about_the_same_part_confirms(certificate):
    def outcomes(bound, rung):
        made = [
            certificate({"bound": x}, lines={"top1_error": {"best": best | {"rung": k}}}, fresh=new)
            for x, k, new in ((3.35, 1, False), (bound, rung, True))
        ]
        return re.findall(r"  (not )?confirmed", verdict(*made))

    best = {"bound": 0.4, "empirical": 0.3, "bits": 9}
    assert outcomes(3.3, 1) == ["", "", ""]
    assert outcomes(3.4, 2) == ["not ", "", "not "]


def test_inspect_accounts_for_every_rung(tmp_path):
    (tmp_path / "model.blm").write_bytes(word_model().to_bytes())
    contents = boundlm.inspect(tmp_path)
    for rung in contents.rungs:
        assert f"{rung.name} {rung.own_bits:,} {rung.bits:,}" in said(contents)
    assert max(map(len, describe(contents).splitlines())) <= WIDTH


def test_reports_load_neither_torch_nor_matplotlib():
    code = "import sys, boundlm.report.next_steps, boundlm.report.page; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"torch", "matplotlib"} & set(loaded.stdout.split())
