"""Classifiers on a base learn an easy task, and predict what their certificate says."""

import csv
import random
import string

import numpy as np
import pytest
import torch
from tiny_bases import WORDS

import boundlm
from boundlm.core.certificate.question import Question
from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest.prepare import open_corpus
from boundlm.predictors.builder import Builder
from boundlm.predictors.network.specs import NetworkSpec
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.predictors.writing import given_by
from boundlm.training.classifier.fit import LabelTask
from boundlm.training.objective import Objective
from boundlm.training.sampling import TrainingData

CLASS_WORDS = {"cats": WORDS[:3], "dogs": WORDS[3:6], "owls": WORDS[6:9]}
SUBLORA = {"structure": "lora", "rank": 1, "dimension": 32, "roles": ["value", "mlp"]}


def rows():
    """Only the second text shows the class."""
    draw = random.Random(0)
    for label in draw.choices(list(CLASS_WORDS), k=900):
        noise, clue = draw.choices(WORDS[20:24], k=3), draw.choices(CLASS_WORDS[label], k=10)
        yield {"first": " ".join(noise), "second": " ".join(clue), "topic": label}


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        (["second"], {}),
        (["first", "second"], {}),
        (["second"], {"parameterisation": SUBLORA}),
        (["second"], {"network": {"random_start": True}}),
    ],
    ids=["one text", "two texts", "sublora", "random start"],
)
def test_a_classifier_learns_and_predicts_as_certified(columns, settings, base, tmp_path):
    table, corpus, run = list(rows()), tmp_path / "pets.csv", tmp_path / "run"
    with corpus.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(table[0]))
        writer.writeheader()
        writer.writerows(table)
    recipe = {"extends": "default", "training": {"batch_tokens": 512}, **settings}
    options = {"text": columns, "label": "topic", "recipe": recipe, "steps": 40, "holdout": 0}
    certificate = boundlm.run(corpus, run, base=base("gpt_neox"), **options)

    error = certificate.bounds["error"]
    assert error.empirical < 0.1
    assert error.empirical < error.bound < error.majority_class < error.random_guess
    description = boundlm.inspect(run).rungs[0].description
    assert ("random weights" in description) == ("network" in settings)
    assert ("subspace" in description) == ("parameterisation" in settings)

    texts = [tuple(row[column] for column in columns) for row in table]
    predicted = boundlm.load(run).predict(texts)
    wrong = sum(label != row["topic"] for label, row in zip(predicted, table, strict=True))
    assert wrong / len(table) == pytest.approx(error.empirical)
    assert boundlm.verify(run, corpus).bounds["error"].bound == pytest.approx(error.bound)


def test_a_classifier_that_tunes_a_bare_network_keeps_noise_out_of_its_message(tmp_path):
    """Once the loss is near zero, Adam's memory of early gradients mutes the price of a bit."""
    draw, letters = random.Random(0), {"text": "etaoin shrdlu", "noise": string.printable[:94]}
    labels = draw.choices(list(letters), k=4000)
    source = [("".join(draw.choices(letters[label], k=16)), label) for label in labels]
    recipe = {
        "extends": "default",
        "network": {"architecture": {"layers": 1, "width": 16, "heads": 1}},
        "parameterisation": {"roles": ["embedding"]},
        "training": {"steps": 100, "batch_tokens": 512, "price": 1},
    }
    found = boundlm.run(source, tmp_path, recipe=recipe, holdout=0, seed=2)
    assert found.model.bits < 500
    assert found.bounds["error"].bound < 0.18


@pytest.mark.parametrize(("family", "is_warned"), [("gpt2", False), ("openai-gpt", True)])
def test_a_classifier_on_an_unenforced_family_says_what_it_trusts(
    family, is_warned, base, tmp_path
):
    options = {"text": "second", "label": "topic", "steps": 1, "holdout": 0}
    found = boundlm.run(list(rows())[:30], tmp_path, base=base(family), **options)
    assert ("stateless-on-trust" in found.assumption_codes) == is_warned


def test_the_gradient_does_not_depend_on_how_a_batch_is_divided(base):
    tokenizer, files = load_tokenizer(str(base())), ModelFiles.find(str(base()))
    corpus = open_corpus(list(rows())[:60], tokenizer, Reading(text=("second",), label="topic"))
    data = TrainingData(corpus, np.arange(60), per_token=False, seed=0)
    spec = NetworkSpec(start="base", context=32, stride=16, parameterisation=SUBLORA)
    builder = Builder(given_by(tokenizer, files, corpus.info.labels), torch.device("cpu"))
    task = LabelTask(Objective.on(data.sample(500, purpose=3), data, Question(), builder), spec)

    def head_gradient(parts):
        values = [torch.zeros(size, requires_grad=True) for size in task.sizes]
        for part in np.array_split(np.arange(6), parts):
            task.backward(values, 0, part, 1.0)
        return values[-2].grad

    assert head_gradient(6).abs().max() > 0.01
    assert torch.allclose(head_gradient(6), head_gradient(1), atol=1e-4)
