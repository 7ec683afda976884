"""`run --base`, from training to `verify`."""

import json
import shutil

import pytest
from safetensors.torch import load_file, save_file
from tiny_bases import tiny_base, word_documents

import boundlm
from boundlm import InputError
from boundlm.codec.message import mixture_weights
from boundlm.legacy.model_files import read_model
from boundlm.training import checkpoints
from boundlm.training.network import loop

DOCUMENTS = word_documents(600)
RECIPE = {
    "network": {"context": 32},
    "parameterisation": {
        "structure": "lora",
        "rank": 1,
        "dimension": 64,
        "roles": ["value", "mlp", "head"],
    },
    "training": {"quantiser": "levels", "learning_rate": 0.03, "batch_tokens": 256},
}


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """A finished run, whose base is no longer where it was."""
    home = tmp_path_factory.mktemp("tuned")
    base = tiny_base(home / "base")
    certificate = boundlm.run(DOCUMENTS, home / "run", base=base, recipe=RECIPE, steps=30)
    return home / "run", base.rename(home / "moved"), certificate


def test_tuning_certifies_an_improvement(moved):
    certificate = moved[2]
    assert [rung.name for rung in certificate.model.rungs] == ["uniform", "base", "fine-tune"]
    assert certificate.model.rungs[1].bits < 100
    assert 0 < certificate.improvement.bound < certificate.improvement.empirical
    assert any("never saw these documents" in line for line in certificate.assumptions)


def test_a_short_compressed_run_on_few_documents_still_proves_its_gain(base, tmp_path):
    path = boundlm.train(
        word_documents(1500), tmp_path, base=base(), recipe="compressed", steps=120
    )
    file = read_model(path)
    assert mixture_weights(file.halvings)[1] >= 1 / 16 and file.size_bits < 1000
    improvement = boundlm.certify(tmp_path, word_documents(1500)).improvement
    assert improvement.bound > 0.45 * improvement.empirical > 0.27


def test_a_small_tune_is_a_rung_of_its_own_and_survives_interruptions(base, tmp_path, monkeypatch):
    recipe = {"extends": "default", "small_tune": {"dimension": 32, "share": 0.5}}
    recipe |= {"training": {"epochs": 1, "batch_tokens": 256}, "minutes": 1e4}
    documents, asked = word_documents(1500), {"base": base(), "recipe": recipe}
    whole = boundlm.run(documents, tmp_path / "whole", **asked)
    _, _, small, main = whole.model.rungs
    assert small.bits < main.bits - small.bits and min(small.net_gain, main.net_gain) > 0
    assert boundlm.verify(tmp_path / "whole", documents).improvement.bound > small.net_gain

    step, stops = loop.Trainer.step, {("small", 5), ("network", 0), ("network", 5)}

    def interrupted(trainer, number, *rest):
        if (trainer.stage, number) in stops:
            stops.remove((trainer.stage, number))
            raise KeyboardInterrupt
        return step(trainer, number, *rest)

    monkeypatch.setattr(checkpoints, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(loop.Trainer, "step", interrupted)
    while stops:
        with pytest.raises(KeyboardInterrupt):
            boundlm.run(documents, tmp_path / "broken", resume=True, **asked)
    assert boundlm.run(documents, tmp_path / "broken", resume=True, **asked) == whole


def test_verify_accepts_a_moved_copy_of_the_base(moved, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    run, base, certificate = moved
    with pytest.raises(InputError):
        boundlm.verify(run, DOCUMENTS)
    assert boundlm.verify(run, DOCUMENTS, base=base).improvement.bound == pytest.approx(
        certificate.improvement.bound, abs=1e-4
    )


def alter_weights(folder):
    weights = {key: x.clone() for key, x in load_file(folder / "model.safetensors").items()}
    weights["transformer.ln_f.bias"][0] += 1e-6
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def alter_config(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "layer_norm_epsilon": 2e-5}))


def alter_tokenizer(folder):
    definition = json.loads((folder / "tokenizer.json").read_text())
    definition["model"]["vocab"].update(w40=41, w41=40)
    (folder / "tokenizer.json").write_text(json.dumps(definition))


@pytest.mark.parametrize("alter", [alter_weights, alter_config, alter_tokenizer])
def test_an_altered_base_is_refused(alter, moved, tmp_path):
    run, base, _ = moved
    alter(copy := shutil.copytree(base, tmp_path / "copy"))
    with pytest.raises(InputError, match="that the model file pins"):
        boundlm.verify(run, DOCUMENTS, base=copy)


@pytest.mark.parametrize("options", [{}, {"recipe": "compressed"}, {"unit": "token"}])
def test_zero_steps_certify_no_improvement(options, base, tmp_path):
    certificate = boundlm.run(DOCUMENTS, tmp_path, base=base("llama"), steps=0, **options)
    *_, under, top = certificate.model.rungs
    assert certificate.improvement.bound <= 0
    assert top.loss == pytest.approx(under.loss if options else certificate.improvement.base_loss)


def test_a_recipe_can_put_memory_on_a_fine_tune(base, tmp_path):
    recipe, documents = {"extends": "default", "memory": True}, DOCUMENTS[:200]
    certificate = boundlm.run(documents, tmp_path, base=base("llama"), steps=0, recipe=recipe)
    *_, tuned, top = certificate.model.rungs
    assert (tuned.name, top.name) == ("fine-tune", "memory")
    assert top.loss < tuned.loss - 1
    assert certificate.improvement.empirical > 1


@pytest.mark.parametrize("family", ["gpt_neox", "granite"])
def test_tuning_lowers_the_loss_on_either_path(family, base, tmp_path):
    certificate = boundlm.run(DOCUMENTS, tmp_path, base=base(family), recipe=RECIPE, steps=12)
    assert certificate.model.rungs[-1].loss < certificate.model.rungs[-2].loss
    assert boundlm.verify(tmp_path, DOCUMENTS).model.sha256 == certificate.model.sha256
