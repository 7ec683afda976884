import numpy as np
import pytest
import torch
from tiny_bases import CONTEXT, tiny_base

from boundlm.codec.container import ModelFile
from boundlm.codec.tensors import Quantised, step_code
from boundlm.codec.writing import default_halvings
from boundlm.corpus.batches import Batch
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.legacy.model_files import read_model
from boundlm.predictors.builder import Builder
from boundlm.predictors.loading import decode
from boundlm.predictors.network.layout import Layout
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import NetworkSpec, Parameterisation
from boundlm.predictors.predictor import Text
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.predictors.writing import given_by

CPU = torch.device("cpu")


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """The folder of a family's tiny model. Copy it before altering it."""
    folders = {}

    def folder(family="gpt2"):
        if family not in folders:
            folders[family] = tiny_base(tmp_path_factory.mktemp(family), family)
        return folders[family]

    return folder


@pytest.fixture
def random_file(tmp_path):
    """Write a model file whose top rung holds random numbers, on a base or from scratch."""

    def write(base, form, **network):
        files = base and ModelFiles.find(str(base))
        given = given_by(load_tokenizer(str(base or "bytes")), files)
        spec = NetworkSpec(
            **{"start": "base" if base else "scratch", **network}, context=CONTEXT, stride=8
        )
        sections = [encode_network(spec)] if base else []
        form = Parameterisation(**form)
        sizes = Layout(Builder(given, CPU).backbones[spec], form, spec.seed).sizes
        draw, code = np.random.default_rng(0), step_code(0.02)
        tensors = [Quantised(draw.integers(-2, 3, size), code) for size in sizes]
        sections.append(encode_network(spec.changed(parameterisation=form), tensors))
        file = ModelFile(given, tuple(sections), default_halvings(len(sections)))
        (tmp_path / "random.blm").write_bytes(file.to_bytes())
        return tmp_path / "random.blm"

    return write


@pytest.fixture
def disagreement():
    """The largest gap, in nats, between a file's top rung and a transformers model.

    It covers each token of a document, and the whole vocabulary at its last place.
    """

    def measure(path, model):
        file = read_model(path)
        decoded = decode(file, Builder(file.given, CPU))
        size, rung = decoded.tokenizer.size, decoded.rungs[-1]
        ids = np.random.default_rng(0).integers(1, size - 1, CONTEXT - 4)
        text = Text(Batch.of([ids], decoded.tokenizer.end_of_text))
        with torch.no_grad():
            logits = model(input_ids=torch.from_numpy(text.batch.inputs)[None]).logits[0]
        theirs = logits[:, :size].log_softmax(1).numpy()
        each = rung.score(text, ranked=False)[0] - theirs[np.arange(len(theirs)), text.batch.tokens]
        last = torch.from_numpy(rung.logits(text, np.array([len(ids)])))
        last = last[0].log_softmax(0).numpy() - theirs[-1]
        return max(np.abs(each).max(), np.abs(last).max())

    return measure
