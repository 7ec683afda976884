"""An exported run carries its claim, can be verified, and takes nobody's files."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tiny_bases import word_documents

import boundlm
from boundlm import InputError
from boundlm.cli import exit_code
from boundlm.interop import adapter_writing
from boundlm.interop.card import model_card
from boundlm.report.explanation import Explanation

DOCUMENTS = word_documents(40)
GPT2 = {"style": "gpt2", "layers": 1, "width": 16, "heads": 2}


@pytest.fixture(scope="module")
def runs(base, tmp_path_factory):
    """A fine-tune, a network from scratch and a classifier."""
    folder = tmp_path_factory.mktemp("runs")
    boundlm.run(DOCUMENTS, folder / "tuned", base=base(), recipe="compressed", steps=2)
    small = {"extends": "sublora", "network": {"architecture": GPT2}}
    boundlm.run(DOCUMENTS, folder / "scratch", recipe=small, steps=2)
    rows = [(text, "ab"[index % 2]) for index, text in enumerate(DOCUMENTS)]
    boundlm.run(rows, folder / "classifier", base=base(), steps=0)
    return folder


def words_of(markdown):
    """What a reader sees, and every kind of markup inside its lines."""
    blocks = MarkdownIt().enable("table").parse(markdown.split("---\n", 2)[2])
    spans = [span for block in blocks for span in block.children or ()]
    return " ".join(span.content for span in spans), {span.type for span in spans}


def test_an_export_states_its_conditions_and_no_figure_of_the_mixture(runs, tmp_path):
    result = boundlm.export(runs / "tuned", tmp_path)
    told = Explanation(boundlm.Certificate.read(tmp_path / "certificate.json"))
    card = (tmp_path / "README.md").read_text()
    assert (result.format, result.card) == ("peft", str(tmp_path / "README.md"))
    for sentence in (*told.assumptions, *told.warnings, "for the mixture"):
        assert sentence in words_of(card)[0]
    assert "bits per token" not in card and "better than" not in card
    settings = yaml.safe_load(card.split("---\n")[1])
    assert settings["library_name"] == "peft"
    assert "base_model" not in settings


def test_a_card_states_the_errors_of_its_own_weights_and_not_of_the_best_rung(runs):
    stated = boundlm.Certificate.read(runs / "tuned/certificate.json")
    line = stated.bounds["top1_error"]
    line = line.changed(bound=0.5, vacuous=False, best=line.best.changed(bound=0.25))
    card = model_card(stated.changed(bounds={**stated.bounds, "top1_error": line}), "peft", [])
    assert "these weights have top-1 error at most 50.00%" in card and "25.00%" not in card


@pytest.mark.parametrize("run", ["release1/local-base", "release2/runs/reasoning"])
def test_the_card_of_an_older_release_holds_none_of_its_paths(run, tmp_path):
    golden = Path(__file__).parents[1] / "golden"
    model = boundlm.Certificate.read(golden / run / "certificate.json").model
    boundlm.export(golden / run, tmp_path, base=model.base and golden / "runs/base")
    path, text = Path(model.base or model.name), words_of((tmp_path / "README.md").read_text())[0]
    assert f"{path.name!r} never saw" in text and path.parent.as_posix() not in text


def other_numbers(folder):
    path = next(folder.glob("*.safetensors"))
    save_file({key: x + 0.01 for key, x in load_file(path).items()}, path)


def junk(folder):
    next(folder.glob("*.safetensors")).write_text("junk")


def other_settings(folder):
    path = next(folder.glob("[ac]*onfig.json"))
    changes = {"lora_alpha": 99, "layer_norm_epsilon": 0.1}
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


@pytest.mark.parametrize("run", ["tuned", "scratch"])
def test_the_recheck_reads_the_weights_beside_the_card(run, runs, tmp_path):
    boundlm.export(runs / run, tmp_path / "honest")
    assert boundlm.verify(tmp_path / "honest", DOCUMENTS).unchecked is None
    for spoil in (other_numbers, junk, other_settings):
        spoil(folder := shutil.copytree(tmp_path / "honest", tmp_path / spoil.__name__))
        with pytest.raises(boundlm.VerificationError, match="not those of its model"):
            boundlm.verify(folder, DOCUMENTS)
    (folder / "README.md").unlink()
    assert "other-weights" in boundlm.verify(folder, DOCUMENTS).warning_codes


def test_an_export_is_no_unseen_base_for_its_own_documents(runs, tmp_path):
    boundlm.export(runs / "scratch", carded := tmp_path / "carded")
    boundlm.export(runs / "scratch/model.blm", bare := tmp_path / "bare")
    fresh = [f"{text} w9" for text in DOCUMENTS]
    for base, documents in ((carded, DOCUMENTS), (bare, DOCUMENTS[::-2] + fresh)):
        with pytest.raises(InputError, match="not unseen"):
            boundlm.train(documents, tmp_path / "run", base=base, steps=0)
    boundlm.train(fresh, tmp_path / "run", base=carded, steps=0)
    with pytest.raises(InputError, match="not unseen"):
        boundlm.certify(tmp_path / "run", DOCUMENTS)


def test_a_full_disk_is_named(runs, tmp_path, monkeypatch, capsys):
    def full(*arguments):
        raise SafetensorError("Error while serializing: No space left on device (os error 28)")

    monkeypatch.setattr(adapter_writing, "save_file", full)
    assert exit_code(["export", str(runs / "tuned"), "--out", str(tmp_path / "out")]) == 2
    assert f"disk that holds {tmp_path / 'out'} is full" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_users_text_stays_text(runs):
    certificate = boundlm.Certificate.read(runs / "tuned/certificate.json")
    name = "<img src=x> ![a](b) **c** `d` &amp; <http://e>"
    model = certificate.model.changed(base='x"\nlicense: mit')
    card = model_card(certificate.changed(model=model), "peft", [f"{name}\n\n# f\x1b"])
    text, markup = words_of(card)
    assert f"{name} # f\\x1b" in text
    assert not markup & {"html_inline", "image", "link_open"}
    assert "license" not in yaml.safe_load(card.split("---\n")[1])


@pytest.mark.parametrize("edited", [False, True], ids=["the user's own", "an edited card"])
def test_force_leaves_a_readme_that_is_not_ours(edited, runs, tmp_path):
    readme = tmp_path / "README.md"
    if edited:
        boundlm.export(runs / "tuned", tmp_path)
    readme.write_text(mine := "Mine.\n" + (readme.read_text() if edited else ""))
    assert boundlm.export(runs / "tuned", tmp_path, force=True).card.endswith("CERTIFIED.md")
    assert readme.read_text() == mine


def test_no_claim_outlives_its_weights_nor_weights_their_claim(runs, tmp_path):
    boundlm.export(runs / "tuned", tmp_path)
    assert boundlm.export(runs / "classifier", tmp_path, force=True).format == "card"
    assert not list(tmp_path.glob("adapter*"))
    assert boundlm.load(tmp_path).labels == ("a", "b")
    boundlm.export(runs / "tuned/model.blm", tmp_path, force=True)
    assert not {"README.md", "certificate.json", "model.blm"} & {x.name for x in tmp_path.iterdir()}


def test_another_run_is_never_replaced_or_quoted(runs, tmp_path):
    other = shutil.copytree(runs / "classifier", tmp_path / "other")
    with pytest.raises(InputError, match="holds another run"):
        boundlm.export(runs / "tuned", other, force=True)
    shutil.copy(runs / "tuned/model.blm", other)
    with pytest.raises(InputError, match="about another model"):
        boundlm.export(other, tmp_path / "out")


def test_an_evaluated_model_gets_a_card_and_keeps_its_weights(base, tmp_path):
    model = shutil.copytree(base(), tmp_path / "model")
    stated = boundlm.evaluate(model, DOCUMENTS, tmp_path / "evaluated")
    before = {path.name for path in model.iterdir()}
    for _ in range(2):
        assert boundlm.export(tmp_path / "evaluated", model, force=True).format == "card"
    assert {path.name for path in model.glob("[!.]*")} == before | {"README.md", "certificate.json"}
    assert Explanation(stated).claim in words_of((model / "README.md").read_text())[0]
    assert boundlm.verify(model, DOCUMENTS) == stated


def test_a_comparison_has_no_card(base, tmp_path):
    boundlm.compare(base(), base(), DOCUMENTS, tmp_path / "compared")
    with pytest.raises(InputError, match="compares two models"):
        boundlm.export(tmp_path / "compared", tmp_path / "out")
