import re
import subprocess
import sys

import pytest
from handmade import word_model

import boundlm
from boundlm.report.figures import WIDTH, at_least, at_most, confidence, least_share
from boundlm.report.terminal import describe
from boundlm.report.verdict import verdict

TOKENS = {"tokenizer": "gpt2", "tokenizer_sha256": "b" * 64}


def said(record):
    return " ".join(describe(record).split())


def first_sentence(record):
    return said(record).split(". ")[0]


def advice_of(record):
    return " ".join(describe(record).partition("What would tighten it:")[2].split())


def test_the_claim_comes_first_names_corpus_and_unit_and_rounds_against_us(certificate):
    assert first_sentence(certificate()) == (
        "With 95% confidence, this 1.0 kB model averages at most 3.383 bits per byte (its tokens "
        "are bytes) on fresh documents like those in notes.jsonl"
    )
    assert "3.383 bits per token on" in first_sentence(certificate(model=TOKENS))
    assert "top-1 error 61.24% 50.00% 51.00% 75.00%" in said(certificate())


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


def test_the_first_sentence_about_an_outside_model_assumes_that_it_saw_nothing(
    certificate, comparison
):
    assert "mine never saw these documents" in first_sentence(certificate(model={"name": "mine"}))
    assert "A and B never saw these documents" in first_sentence(comparison())
    assert "that B never saw" in first_sentence(comparison(names=(None, "old")))


def test_no_private_word_is_used(certificate, comparison):
    best = {"rung": 1, "bound": 0.4, "empirical": 0.3, "bits": 9}
    made = certificate(lines={"top1_error": {"best": best}})
    for record in (made, made.corpus, comparison()):
        assert not re.search(r"(?<!--)rung|ladder|message|price", describe(record))


def test_the_picture_is_to_scale_and_any_pipe_can_carry_it(certificate, comparison):
    text = describe(certificate())
    assert re.search(r"random guessing +8.006 +\|\.{50}\n", text)
    assert re.search(r"proved: at most +3.383 +\|#{21}\n", text)
    assert re.search(r"-0.100 to 0.400 +#{10}\|#{40}\n", describe(comparison(-0.1, 0.4)))
    assert re.search(r"0.100 to 0.500 +\| {10}#{40}\n", describe(comparison(0.1, 0.5)))
    assert (text + describe(comparison())).isascii()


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


def test_an_undecided_comparison_says_what_would_decide_it(comparison):
    text = said(comparison(-0.0101, 0.2))
    assert "Undecided" in text
    assert "from -0.011 to 0.200" in text
    assert "About 1,234 documents" in text


def test_a_token_claim_is_not_passed_off_as_one_about_documents(certificate):
    assert "a fresh next token" in first_sentence(certificate(unit="token"))
    assert "not on fresh documents" in first_sentence(certificate(unit="token"))


def test_a_subsample_says_where_its_draws_come_from(certificate, comparison):
    for make in (certificate, comparison):
        assert "from a hash; `boundlm verify --fresh` does without" in said(make())
        assert "hash" not in said(make(subsampled=False)) + said(make(fresh=True))


def test_bits_per_byte_stand_once_and_pooled_figures_are_no_claim(certificate):
    lines = {"bits_per_byte": {"pooled_without_end": 2.7}, "perplexity": {"bound": 10.42}}
    assert describe(certificate(lines=lines)).count("\nbits per ") == 1
    made = certificate(lines=lines, model=TOKENS)
    assert describe(made).count("\nbits per ") == 2
    assert "geometric mean over documents" in said(made)
    assert re.search(r"Measured, not proved: [^.]*2\.700 bits per byte", said(made))


def test_a_best_error_names_its_part_and_borrows_no_figure_of_another(certificate):
    best = {"rung": 1, "tier": 2, "bound": 0.40001, "empirical": 0.3, "bits": 9}
    experts = {"trunk_rungs": 1, "trunk_bits": 4000, "fee_bits": 1, "bits": 7000, "loss": 3.1}
    experts |= {"net_gain": 0.2509, "ladders": ((), (), ())}
    text = said(certificate(lines={"top1_error": {"best": best}}, model={"experts": experts}))
    assert "top-1 error, experts' tier 2 40.01% 30.00% - 75.00%" in text
    assert "--rung 1 --tier 2" in text
    assert "The last part has at most 61.24% top-1 error" in text
    assert "1. frequencies 4,000 4.000 - 3 experts 3,000 3.100 0.250 2. network 1,000" in text


@pytest.mark.parametrize(
    ("bound", "words"), [(0.1239, "at least 0.123 "), (0.0, "No improvement"), (-1, "No improv")]
)
def test_a_fine_tune_shows_its_base_and_its_improvement(certificate, bound, words):
    gain = {"bound": bound, "empirical": 0.3, "limits": ("reads 2 tokens",)}
    text = said(certificate(rungs=("base", "fine-tune"), improvement=gain))
    assert words in text
    assert "(it reads 2 tokens)" in text
    assert "base model 4.000" in text
    assert "capped" not in text
    assert "of the model itself" in said(certificate(improvement={**gain, "cap": 8}))


@pytest.mark.parametrize(
    ("made", "mark", "words"),
    [
        ({}, 4.49, "token frequencies"),
        ({"rungs": ("base", "fine-tune")}, 4, "the base's measured loss"),
        ({"labels": ("a", "b")}, 0.7, "always naming the majority class"),
    ],
)
def test_a_bound_that_misses_a_baseline_says_so_and_what_would_help(certificate, made, mark, words):
    assert "does not beat" not in said(certificate({"bound": mark - 0.01}, **made))
    missing = certificate({"bound": mark + 0.01}, **made)
    assert f"does not beat {words}" in said(missing)
    assert "Add documents" in advice_of(missing)
    assert "no clear lead" not in advice_of(missing)
    level = certificate({"bound": mark + 0.01, "empirical": mark}, **made)
    assert "no clear lead" in advice_of(level)


@pytest.mark.parametrize(
    ("parts", "remedy"),
    [((5, 0.1, 0.1), "8,000 bits"), ((0.1, 5, 0.1), "--samples"), ((0, 0.1, 5), "for chance")],
)
def test_advice_follows_the_gap(certificate, parts, remedy):
    gap = dict(zip(("message", "subsampling", "confidence"), parts, strict=True))
    made = certificate({"bound": 8.2, "vacuous": True, "gap": gap})
    assert "The bound is vacuous" in said(made)
    assert remedy in advice_of(made)
    assert advice_of(made).count("Of the gap") == 1


def test_a_classifier_shows_its_classes_and_its_words(certificate):
    by_class = {"a": {"bound": 0.30001, "empirical": 0.1, "documents": 1200}}
    words = {"words": {"a": (("sun", 1.0), ("rain", -0.5)), "b": ()}}
    text = said(certificate({"by_class": by_class}, labels=("a", "b"), model=words))
    assert "a 1,200 30.01% 10.00%" in text
    assert "a = +1 'sun' -0.5 'rain' - b = 0" in text


def test_warnings_come_before_the_figures_and_are_wrapped(certificate):
    text = describe(certificate(assumptions=("Warning: " + "long " * 40,)))
    assert text.index("! Warning") < text.index("random guessing")
    assert max(map(len, text.splitlines())) <= WIDTH


def test_a_users_text_cannot_drive_the_terminal_or_pass_for_a_line_of_ours(hostile):
    for result, places in hostile("\x1b[2J\u202e\r\nVerified:"):
        for text in (describe(result), verdict(result, result)):
            assert text.replace("\n", "").isprintable()
            assert "\nVerified" not in text
            assert text.count("\\x1b[2J") == places


def test_verify_prints_only_what_it_found(certificate, comparison):
    stated = certificate({"bound": 1.111}, corpus={"name": "stated"})
    found = certificate(assumptions=("Warning: cut.",), unchecked=("The origin.",))
    text = verdict(stated, found)
    assert not re.search("1.111|stated|held-out|2.950", text)
    for words in ("3.383", "! Warning: cut.", "lucky ones", "Not checked:\n- The origin."):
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
