"""A program written against release 1 keeps working: its functions, flags and JSON keys.

`interface.json` lists them, and is never regenerated.
"""

import inspect
import json
import runpy
import shutil
import sys
import tomllib
from functools import reduce
from pathlib import Path

import pytest
from legacy.released_calls import BASE, CALLS, COPIES, FILES, RAW, REFUSED, RELEASE, SURFACE
from safetensors.numpy import load_file, save_file

import boundlm

_POSITIONAL = ("name", "checkpoint", "model", "run", "corpus")
_GENERATE = {"prompt": "w1 w2", "tokens": 5, "temperature": 0.5, "seed": 1}
_EVERY_RECIPE_KEY = """
extends = "default"
minutes = 1
when = { token = {}, base = {}, classifier = {}, hoeffding = {} }
tables = { frequencies = true, frequency_price = 9.0, phrase_prices = [20.0] }
parameterisation = { structure = "kronecker", rank = 2, roles = ["mlp", "head"], dimension = 8 }
[network]
use = "always"
architecture = { style = "gpt2", layers = 1, width = 8, heads = 2 }
random_start = false
depth = 0.5
context = 16
stride = 12
on_table = true
[training]
quantiser = "levels"
learning_rate = 0.02
batch_tokens = 64
epochs = 2.0
steps = 2
price = 2.0
first_step = 0.5
levels = 5
weight_decay = 0.1
"""


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        Path(name).write_bytes(content)
    weights = shutil.copytree(BASE, tmp_path / "tuned") / "model.safetensors"
    changed = {name: 1.01 * values for name, values in load_file(weights).items()}
    save_file(changed, weights, {"format": "pt"})


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["boundlm", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            runpy.run_module("boundlm", run_name="__main__")
        return stopped.value.code, *capsys.readouterr()

    return run


def flags_of(keywords):
    for name, values in keywords.items():
        flag = "--" + name.replace("_", "-")
        for value in values if isinstance(values, list) else [values]:
            yield from [flag] if value is True else [flag, value]


def arguments_of(call):
    named = {name: value for name, value in call.keywords.items() if name not in _POSITIONAL}
    leading = [call.keywords[name] for name in _POSITIONAL if name in call.keywords]
    return [call.function, *leading, *flags_of(named)]


def keys_of(value, above=""):
    """Dotted, with the items of a list under the list's own key."""
    if isinstance(value, dict) and above != "tables.":
        return {key for name in value for key in keys_of(value[name], f"{above}{name}.")}
    if isinstance(value, list) and value:
        return {key for item in value for key in keys_of(item, above)}
    return {above.rstrip(".")}


def at(value, key):
    def step(inner, name):
        return inner[int(name) if isinstance(inner, list) else name]

    return reduce(step, key.split("."), value)


def check(result, call):
    assert {key: at(result, key) for key in call.expected} == call.expected
    found = {key.rsplit(".", cut)[0] for key in keys_of(result) for cut in range(9)}
    promised = SURFACE["json_keys"][SURFACE["json_of_calls"][CALLS.index(call)]]
    assert [key for key in promised if key not in found] == []


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.function)
def test_a_released_call_from_python(call):
    result = getattr(boundlm, call.function)(**call.keywords)
    if call.function == "train":
        assert result == Path("out/model.blm")
        result = boundlm.inspect(result)
    check(json.loads(result.model_dump_json()), call)


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.function)
def test_a_released_command(call, command):
    code, printed, remarks = command(*arguments_of(call), "--json")
    assert code == 0, remarks
    check(json.loads(printed), call)


@pytest.mark.parametrize(("call", "cause"), REFUSED)
def test_bad_input_is_refused_both_ways(call, cause, command):
    with pytest.raises(boundlm.InputError, match=cause):
        getattr(boundlm, call.function)(**call.keywords)
    code, printed, remarks = command(*arguments_of(call))
    assert (code, printed) == (2, "") and cause in remarks


def test_the_calls_leave_out_no_keyword_and_no_flag():
    used = {"load": {"model", "device", *COPIES}, "generate": {"device", *COPIES, *_GENERATE}}
    for call in [*CALLS, *(call for call, _ in REFUSED)]:
        used.setdefault(call.function, set()).update(call.keywords)
    for name, parameters in SURFACE["functions"].items():
        assert used[name] >= {*parameters["positional"], *parameters["keywords"]}, name
    for name, flags in SURFACE["flags"].items():
        assert {"--json", *flags_of(dict.fromkeys(used[name], True))} >= set(flags), name


@pytest.mark.parametrize("name", SURFACE["functions"])
def test_positional_arguments_keep_their_order(name):
    released = SURFACE["functions"][name]["positional"]
    assert list(inspect.signature(getattr(boundlm, name)).parameters)[: len(released)] == released


def test_every_recipe_key_is_applied_and_every_file_written():
    recipe = tomllib.loads(_EVERY_RECIPE_KEY)
    boundlm.run(["w1 w2", "w2 w3", "w4"] * 20, "out", recipe=recipe)
    applied = json.loads(Path("out/training.json").read_text())["recipe"]
    for key in SURFACE["recipe_keys"]:
        assert at(applied, key) == at(recipe, key), key
    assert {path.name for path in Path("out").iterdir()} >= set(SURFACE["run_files"])


@pytest.mark.parametrize("name", SURFACE["recipes"])
def test_a_released_recipe_can_be_extended(name):
    small = {"use": "always", "context": 8, "stride": 8}
    small["architecture"] = {"style": "gpt2", "layers": 1, "width": 8, "heads": 2}
    recipe = {"extends": name, "network": small, "parameterisation": {"dimension": 8}}
    path = boundlm.train(["ab", "abc"] * 10, "out", recipe=recipe, steps=0, tokenizer="bytes")
    assert boundlm.inspect(path).vocabulary == 257


def test_a_loaded_model_writes_what_the_command_does(command):
    model = boundlm.load(model=RELEASE / "fine-tune", device="cpu", **COPIES)
    text = model.generate(**_GENERATE)
    assert text.startswith("w1 w2") and len(text.split()) <= 7
    assert model.bits_per_token(text="w1 w2 w3 w4") < model.bits_per_token("w31 w32 w33 w34")
    flags = flags_of({**_GENERATE, **COPIES, "device": "cpu"})
    assert command("generate", RELEASE / "fine-tune", *flags)[:2] == (0, text + "\n")


def test_a_loaded_classifier_predicts():
    classifier = boundlm.load(RELEASE / "classifier", base=BASE)
    assert tuple(classifier.labels) == ("high", "low")
    assert classifier.predict(texts=["w1 w2 w3 w4 w5", "w9 w10 w11 w12 w13"]) == ["low", "high"]


def test_the_inequalities_keep_their_arguments():
    hoeffding, betting = boundlm.bounds.hoeffding_bound, boundlm.bounds.mean_lower_bound
    named = hoeffding(risk=1, width=2, bits=100, m=10_000, n=500, delta=0.1)
    assert 1 < named == hoeffding(1, 2, 100, 10_000, 500, 0.1) < 1.3
    values = [0.5, 1.5] * 200
    named = betting(values=values, bits=3, delta=0.1, population=5000)
    assert 0.8 < named == betting(values, 3, 0.1, 5000) < 1


def test_errors_keep_their_classes_and_exit_codes(command):
    assert issubclass(boundlm.InputError, ValueError)
    assert issubclass(boundlm.InputError, boundlm.BoundlmError)
    assert issubclass(boundlm.VerificationError, boundlm.BoundlmError)
    assert command("verify", RELEASE / "tables", RAW / "sentences.jsonl")[0] == 0
    assert command("verify", RELEASE / "tables", RAW / "words.jsonl")[0] == 1
    assert command("verify", "nowhere", RAW / "words.jsonl")[0] == 2
