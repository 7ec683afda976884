"""Every key of a recipe does what the manual says."""

import math

import pytest
from sources import markov
from tiny_bases import word_documents

import boundlm
from boundlm.legacy.model_files import read_model, read_rungs
from boundlm.training import fitting
from boundlm.training.network.loop import Trainer
from boundlm.training.recipe import Recipe, merged

TEXTS, WORDS = markov(300, seed=0)[0], word_documents(60)
SHAPE = {"layers": 1, "width": 8, "heads": 1}
START = {
    "network": {"architecture": SHAPE, "context": 16},
    "parameterisation": {"roles": ["head", "mlp"]},
    "training": {"steps": 6, "learning_rate": 1, "price": 0.05, "batch_tokens": 128},
}
LEVELS, LORA = {"training": {"quantiser": "levels"}}, {"parameterisation": {"structure": "lora"}}
CHANGES = {
    "memory": (True, {}),
    "tables.frequencies": (False, {}),
    "tables.frequency_price": (1000, {}),
    "tables.phrase_prices": ([2], {}),
    "network.use": ("never", {}),
    "network.architecture": (SHAPE | {"style": "gpt2"}, {}),
    "network.context": (12, {}),
    "network.stride": (3, {}),
    "network.on_table": (True, {}),
    "parameterisation.structure": ("kronecker", {}),
    "parameterisation.rank": (2, LORA),
    "parameterisation.roles": (["head"], {}),
    "parameterisation.dimension": (50, {}),
    "training.shortlist": (64, {}),
    "training.quantiser": ("levels", {}),
    "training.levels": (3, LEVELS),
    "training.weight_decay": (0.3, LEVELS),
    "training.learning_rate": (2, {}),
    "training.batch_tokens": (64, {}),
    "training.clip": (0.1, {}),
    "training.steps": (7, {}),
    "training.price": (50, {}),
    "training.first_step": (0.1, {}),
}
# In test_planner.py, test_transformer_recipe.py and api/test_replay.py.
TESTED_APART = {"replay", "minutes", "experts", "draws_per_minute", "small_tune.surcharges"}
SMALL_TUNE = {"dimension": 16, "share": 0.25, "price": 0.3, "first_step": 1.5, "growth": 2}


@pytest.fixture
def train(tmp_path):
    def trained(*recipes, corpus=TEXTS, **options):
        recipe = START
        for more in recipes:
            recipe = merged(recipe, more)
        options = {"holdout": 0, "duplicates": "keep", "force": True, **options}
        return read_model(boundlm.train(corpus, tmp_path, recipe=recipe, **options))

    return trained


@pytest.fixture
def runs(monkeypatch):
    """Each network's trainer, with its greatest number of steps."""
    found, run = [], Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda *given: found.append(given[:2]) or run(*given))
    return found


def test_no_key_lacks_a_test():
    keys = set()
    for name, value in Recipe().model_dump().items():
        keys |= {f"{name}.{key}" for key in value} if isinstance(value, dict) else {name}
    below = {"training.epochs", "network.random_start", "network.depth"}
    assert keys == {*CHANGES, *TESTED_APART, *below, *(f"small_tune.{x}" for x in SMALL_TUNE)}


@pytest.mark.parametrize("key", CHANGES)
def test_a_key_changes_the_message(train, key):
    (value, setting), (*table, name) = CHANGES[key], key.split(".")
    change = {table[0]: {name: value}} if table else {name: value}
    corpus = [text * 4 for text in TEXTS] if key == "memory" else TEXTS
    assert train(setting, change, corpus=corpus) != train(setting, corpus=corpus)


def test_without_a_change_the_message_stays(train):
    assert train() == train()


def test_epochs_limit_the_steps(train, runs):
    for epochs in (0.1, 0.4):
        train({"training": {"steps": None, "epochs": epochs}})
    assert runs[1][1] == pytest.approx(4 * runs[0][1], abs=4)


@pytest.mark.parametrize("steps", [2, None])
def test_a_random_start_takes_only_the_architecture_of_a_base(base, tmp_path, steps):
    training = {"steps": steps, "epochs": 0.1}
    recipe = {"extends": "default", "network": {"random_start": True}, "training": training}
    recipe |= {"experts": False, "tables": {"phrase_prices": []}}
    found = boundlm.run(WORDS, tmp_path, base=base(), recipe=recipe, holdout=0)
    assert [rung.name for rung in found.model.rungs] == ["uniform", "frequencies", "network"]
    assert found.improvement is None
    boundlm.verify(tmp_path, WORDS)


def test_depth_is_a_share_of_the_blocks(train, base):
    rows = [{"text": text, "kind": "ab"[index % 2]} for index, text in enumerate(WORDS)]
    file = train({"network": {"depth": 0.5}}, corpus=rows, base=base(), label="kind")
    assert read_rungs(file).rungs[0].spec.depth == 1


def test_a_small_tune_comes_first_and_the_main_one_grows(train, base, runs, monkeypatch):
    monkeypatch.setattr(fitting, "NETWORK_GAIN", -math.inf)
    form = {"structure": "lora", "rank": 2, "dimension": 40, "roles": ["mlp"]}
    recipe = {"small_tune": SMALL_TUNE, "parameterisation": form}
    file = train(recipe, {"training": {"steps": None, "epochs": 1}}, corpus=WORDS, base=base())
    forms = [rung.spec.parameterisation for rung in read_rungs(file).rungs[1:]]
    assert [(x.rank, x.dimension) for x in forms] == [(2, 16), (4, 80)]
    assert [(x.settings.price, x.settings.first_step) for x, _ in runs] == [(0.3, 1.5)] * 2
    assert runs[0][1] == math.ceil(0.25 * runs[1][1])
