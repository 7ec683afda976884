import json

import numpy as np
import pytest
import torch
from sources import markov, network_only

import boundlm
from boundlm.legacy.model_files import read_model
from boundlm.predictors.builder import Builder
from boundlm.predictors.loading import decode
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import NetworkSpec
from boundlm.training import planner
from boundlm.training.network import loop
from boundlm.training.network.cross_entropy import head_loss
from boundlm.training.network.design import multiplications, size_network
from boundlm.training.network.quantisers import RateAware
from boundlm.training.recipe import TrainingSettings

CPU = torch.device("cpu")
TEXTS, _ = markov(3000, seed=0)
FORMS = {
    "dense": {},
    "lora": {"structure": "lora", "rank": 2},
    "sublora": {"structure": "lora", "rank": 2, "dimension": 600},
    "subspace": {"dimension": 600},
    "kronecker": {"structure": "kronecker"},
    "monarch": {"structure": "monarch"},
    "head alone": {"roles": ["head"]},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_parameterisation_learns_and_all_of_it_is_in_the_message(tmp_path, monkeypatch, form):
    trainers = []
    run = loop.Trainer.run
    monkeypatch.setattr(loop.Trainer, "run", lambda *a: trainers.append(a[0]) or run(*a))
    recipe = network_only(**FORMS[form])
    recipe["training"]["learning_rate"] = 0.3
    file = read_model(boundlm.train(iter(TEXTS), tmp_path, recipe=recipe, steps=80))

    # A new backbone holds nothing but the seed and the message.
    (trainer,), (rebuilt,) = trainers, decode(file, Builder(file.given, CPU)).rungs
    for site in rebuilt.backbone.sites:
        assert torch.equal(trainer.task.backbone.parameter(site), rebuilt.backbone.parameter(site))
    trained = trainer.task.layout.changes(trainer.numbers(1.0))
    assert trained.keys() == rebuilt.changes.keys()
    for site, change in trained.items():
        torch.testing.assert_close(change, rebuilt.changes[site])

    assert boundlm.certify(tmp_path, iter(TEXTS[:200])).model.rungs[-1].loss < 4
    log = [json.loads(line) for line in (tmp_path / "training.jsonl").read_text().splitlines()]
    assert log[-2]["estimated_bits"] == pytest.approx(file.sections[0].size_bits, rel=0.03)


@pytest.mark.parametrize("spread", [0.15, 0.5, 3])
@pytest.mark.parametrize("sizes", [[2000], [32, 1024, 4096, 8224], [300_000]])
def test_the_estimated_rate_is_within_three_percent_of_the_bytes(sizes, spread):
    numbers = RateAware(sizes, [0.1] * len(sizes), TrainingSettings(), CPU)
    drawn = np.random.default_rng(0).laplace(0, spread, sum(sizes))
    numbers.latent.data = torch.from_numpy(drawn).float()
    spec = NetworkSpec(start="base", context=8, stride=8)
    written = encode_network(spec, numbers.quantised()).size_bits
    estimated = numbers.estimated_bits() + encode_network(spec).size_bits
    assert estimated == pytest.approx(written, rel=0.03)


def test_a_higher_price_buys_a_shorter_message(tmp_path):
    def bits(price):
        recipe = network_only()
        recipe["training"] |= {"price": price, "learning_rate": 0.3}
        path = boundlm.train(iter(TEXTS), tmp_path / str(price), recipe=recipe, steps=80)
        return boundlm.inspect(path).bits

    assert bits(5) < bits(0.05) / 2


@pytest.mark.parametrize("documents", [30, 1000])
def test_the_default_is_never_much_worse_than_its_frequency_rung(tmp_path, documents):
    letters = np.random.default_rng(0).choice(list("aaabbcde"), size=(documents, 12))
    texts = ["".join(row[: 4 + index % 9]) for index, row in enumerate(letters)]
    alone = {"network": {"use": "never"}}
    frequencies = boundlm.run(iter(texts), tmp_path / "alone", recipe=alone)
    default = boundlm.run(iter(texts), tmp_path / "default", minutes=0.05)
    assert [rung.name for rung in frequencies.model.rungs] == ["uniform", "frequencies"]
    limit = frequencies.bounds["bits_per_token"].bound + 0.05
    assert default.bounds["bits_per_token"].bound <= limit


def test_tables_stop_when_the_minutes_run_out_unless_steps_are_fixed(tmp_path, monkeypatch):
    monkeypatch.setattr(planner, "_SLOWDOWN_PER_TABLE", 1e9)
    recipe = {"network": {"use": "never"}, "tables": {"phrase_prices": [200, 40, 2]}}
    timed = boundlm.train(iter(TEXTS), tmp_path / "timed", recipe=recipe)
    counted = boundlm.train(iter(TEXTS), tmp_path / "counted", recipe=recipe, steps=0)
    assert len(boundlm.inspect(timed).rungs) == len(boundlm.inspect(counted).rungs) - 1


def test_the_network_grows_with_the_corpus_and_the_minutes():
    def weights(units, minutes, vocabulary=257):
        shape, _ = size_network(units, vocabulary, multiplications(minutes, CPU))
        return shape.weights(0, 0)

    assert weights(1000, 3) < weights(100_000, 3) < weights(10**7, 300)
    assert weights(10**7, 30, vocabulary=50_000) < weights(10**7, 30)


def test_the_fused_loss_and_its_gradients_equal_autograd():
    torch.manual_seed(0)
    shapes = [(40, 8), (300, 8), (40, 2), (300, 2)]
    tensors = [torch.randn(shape, requires_grad=True) for shape in shapes]
    targets, weights, offsets = torch.randint(300, (40,)), torch.rand(40), torch.randn(40, 300)
    logits = tensors[0] @ tensors[1].T + tensors[2] @ tensors[3].T + offsets
    expected = torch.nn.functional.cross_entropy(logits, targets, reduction="none") @ weights
    found = head_loss([tensors[:2], tensors[2:]], targets, weights, lambda rows: offsets[rows])
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(3 * loss, tensors) for loss in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
