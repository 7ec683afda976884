"""Options come from records, and `require` gates on proved figures alone."""

import inspect
import json

import pytest
from sources import markov, write_lines

import boundlm
from boundlm.cli import exit_code
from boundlm.cli.commands import COMMANDS, command_line
from boundlm.core.gate import gated
from boundlm.corpus.reading import Reading
from boundlm.support.records import Record


class Figures(Record):
    bounds: dict = {  # noqa: RUF012
        "bits_per_token": {"bound": 3.0, "empirical": 2.0},
        "top1_error": {"bound": 0.78, "best": {"bound": 0.57}},
    }
    scored: int = 100
    improvement: dict | None = None
    difference: dict = {"lower": -0.1, "upper": 0.4, "empirical": 0.2}  # noqa: RUF012


@gated
def work(done, delta=0.05, **figures):
    done.append(True)
    return Figures(**figures)


@pytest.mark.parametrize(
    ("met", "unmet"),
    [
        ("bits_per_token<=3", "bits_per_token<=2.999"),
        (" Perplexity <= 8 ", "perplexity<=7.99"),
        ("top1_error<=78%", "top1_error<=0.77"),
        ("top1_error.best<=57%", "top1_error.best<=56.9%"),
        ("difference>=-.1", "difference>=0"),
        ("difference<=4e-1", "difference<=0.3"),
    ],
)
def test_a_requirement_is_tested_on_the_proved_side(met, unmet):
    assert work([], require=met) == Figures()
    with pytest.raises(boundlm.VerificationError, match="only") as failure:
        work([], require=[met, unmet])
    assert failure.value.result == Figures()


def test_an_improvement_must_be_proved_and_not_only_measured():
    gain = {"bound": 0.2, "empirical": 0.9}
    assert work([], require="improvement>=0.2", improvement=gain)
    with pytest.raises(boundlm.VerificationError, match=r"improvement>=0\.2 is proved"):
        work([], require="improvement>=0.5", improvement=gain)


@pytest.mark.parametrize("absent", ["improvement>=-9", "error<=100%", "bits_per_byte<=99"])
def test_an_absent_figure_meets_nothing(absent):
    with pytest.raises(boundlm.VerificationError, match="proves no"):
        work([], require=absent)


@pytest.mark.parametrize(
    "text",
    [
        *("", "improvement", "bits_per_token<3", "bits_per_token<=nan", "bits_per_token<=1e999"),
        *("loss<=3", "bits_per_token>=3", "improvement<=1", "error<=16", "perplexity<=5%", 3),
    ],
)
def test_a_bad_requirement_is_refused_before_any_work(text):
    with pytest.raises(boundlm.InputError, match="--require"):
        work(done := [], require=text)
    assert not done


def test_an_unmet_requirement_exits_1_after_the_result_is_written_and_printed(tmp_path, capsys):
    corpus, out = str(write_lines(tmp_path / "a.jsonl", markov(300, 0)[0])), str(tmp_path / "run")
    (recipe := tmp_path / "tables.toml").write_text('network.use = "never"')
    met, unmet = ["--require", "bits_per_token<=8"], ["--require", "bits_per_token<=0.1"]
    run = ["run", corpus, "--out", out, "--recipe", str(recipe)]
    for command in (run, ["certify", out, corpus], ["verify", out, corpus]):
        assert exit_code([*command, "--json", *met, *unmet]) == 1
        printed, remarks = capsys.readouterr()
        assert "Not met: bits_per_token<=0.1" in remarks
        stated = boundlm.Certificate.read(tmp_path / "run" / "certificate.json")
        assert json.loads(printed)["model"]["sha256"] == stated.model.sha256
    assert exit_code(["verify", out, corpus, *met]) == 0


@pytest.mark.parametrize("name", ["run", "train", "prepare", "certify", "compress", "study"])
def test_every_reading_option_is_a_keyword_and_a_flag_with_help(name):
    keywords = inspect.signature(getattr(boundlm, name)).parameters
    flags = {
        x.name: x.parameter.help for x in command_line([name])[name].assemble_argument_collection()
    }
    for option, field in Reading.model_fields.items():
        assert keywords[option].default == field.default
        assert flags["--" + option.replace("_", "-")] == (field.description or "some help")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_argument_and_flag_has_help(name):
    arguments = command_line([name])[name].assemble_argument_collection()
    assert arguments and [x.name for x in arguments if not x.parameter.help] == []


@pytest.mark.parametrize(
    ("function", "keywords", "message"),
    [
        ("run", {"minuts": 1}, "no keyword `minuts`. Did you mean `minutes`"),
        ("train", {"delta": 0.1}, "train has no keyword `delta`"),
        ("run", {"minutes": 1e-300}, "--minutes cannot be 1e-300"),
        ("run", {"minutes": 1e300}, "--minutes cannot be"),
        ("run", {"recipe": {"minutes": 1e-300}}, "minutes"),
        ("run", {"samples": "many"}, "--samples cannot be 'many'.*'all'"),
    ],
)
def test_a_bad_keyword_is_named(tmp_path, function, keywords, message):
    with pytest.raises(boundlm.InputError, match=message):
        getattr(boundlm, function)(["a b", "b c"], tmp_path / "run", **keywords)
    assert not (tmp_path / "run").exists()


def test_the_least_minutes_still_give_a_certificate(tmp_path):
    assert boundlm.run(markov(50, 0)[0], tmp_path, minutes=1e-5, duplicates="keep").scored == 48


@pytest.mark.parametrize(
    "text",
    ["a = " + "[" * 5000 + "]" * 5000, "a." * 5000 + "a = 1", "[sweep." + "a." * 990 + "a]"],
    ids=["arrays", "key", "tables"],
)
def test_deeply_nested_toml_is_refused(tmp_path, text):
    (path := tmp_path / "deep.toml").write_text(text)
    with pytest.raises(boundlm.InputError, match=r"deep\.toml"):
        boundlm.run(["a b", "b c"], tmp_path / "run", recipe=path)
    with pytest.raises(boundlm.InputError, match=r"deep\.toml"):
        boundlm.study("size", ["a b", "b c"], tmp_path / "study", grid=path)


@pytest.mark.parametrize("name", ["certify", "verify", "compress", "export", "load", "inspect"])
def test_a_model_in_memory_is_refused_with_the_remedy(name):
    import torch

    others = [] if name in ("load", "inspect") else ["other"]
    with pytest.raises(boundlm.InputError, match=r"not a Linear.*save_pretrained"):
        getattr(boundlm, name)(torch.nn.Linear(2, 2), *others)
