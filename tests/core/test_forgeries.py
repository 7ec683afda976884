"""False certificates that release 1 accepted. Each fails, or `verify` says what is wrong."""

from pathlib import Path

import pytest

import boundlm
from boundlm import InputError, VerificationError
from boundlm.cli import exit_code

HOME = Path(__file__).parents[1] / "golden" / "forgeries"


@pytest.fixture
def said(capsys):
    def verify(name, corpus, *flags):
        assert exit_code(["verify", str(HOME / name), str(HOME / corpus), *map(str, flags)]) == 0
        return " ".join(capsys.readouterr().out.split())

    return verify


@pytest.mark.parametrize("name", ["tiles", "tiles-negative"])
def test_a_uniform_model_with_huge_logits_is_uniform(name):
    corpus, copy = HOME / "tiles/corpus.jsonl", HOME / "tiles/tokenizer"
    with pytest.raises(VerificationError, match="is stated as"):
        boundlm.verify(HOME / name, corpus, tokenizer=copy)
    line = boundlm.certify(HOME / name, corpus, tokenizer=copy, samples=50).bounds["bits_per_token"]
    assert line.empirical == pytest.approx(12) and line.vacuous


def test_a_base_that_can_be_made_to_look_ahead_is_not_tuned():
    arguments, copy = (HOME / "lookahead", HOME / "lookahead/corpus.jsonl"), HOME / "lookahead/base"
    with pytest.raises(VerificationError, match="later tokens"):
        boundlm.verify(*arguments, base=copy)
    with pytest.raises(InputError, match="later tokens"):
        boundlm.certify(*arguments, base=copy)


def test_a_crippled_base_is_named_and_gives_no_new_improvement(said):
    copy = HOME / "improvement/base"
    text = said("improvement", "improvement/corpus.jsonl", "--base", copy)
    assert "handicapped base" in text and "only 1 of" in text
    again = boundlm.certify(HOME / "improvement", HOME / "improvement/corpus.jsonl", base=copy)
    assert again.improvement is None


def test_a_field_that_no_rung_uses_is_refused():
    with pytest.raises(VerificationError, match="base that no rung uses"):
        boundlm.verify(HOME / "grinding", HOME / "grinding/corpus.csv")


def test_labels_that_never_occur_are_no_baseline(said):
    assert "among those the bound is vacuous" in said("padded-labels", "grinding/corpus.csv")
    line = boundlm.verify(HOME / "padded-labels", HOME / "grinding/corpus.csv").bounds["error"]
    assert (line.random_guess, line.vacuous) == (0.5, True)


def test_a_grouping_that_never_happened_is_named(said):
    assert "claims --group 'patient_id'" in said("group", "group/corpus.csv")


def test_a_store_cannot_vouch_for_how_it_was_cut(said):
    text = said("stripped-warning", "stripped-warning/store")
    assert "verify on the original files" in text and "cut into pieces" in text
    with pytest.raises(VerificationError):
        boundlm.verify(HOME / "stripped-warning", HOME / "stripped-warning/corpus.txt")


def test_a_copy_is_not_tied_to_a_public_name_and_figures_are_the_verifiers(said):
    copy = HOME.parent / "runs/base"
    text = said("base-copy", "base-copy/corpus.jsonl", "--base", copy)
    assert "That the local copy is the public openai-community/gpt2" in text
    assert "No improvement" in text
    again = boundlm.certify(HOME / "base-copy", HOME / "base-copy/corpus.jsonl", base=copy)
    assert len(again.model.base_sha256) == len(again.model.tokenizer_sha256) == 64
