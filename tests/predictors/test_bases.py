"""How a model file finds its base, opens documents for it, and how much memory that takes."""

import gc
import json
import shutil

import numpy as np
import pytest
import torch
from tiny_bases import END_OF_TEXT, tiny_base, word_documents

import boundlm
from boundlm import InputError
from boundlm.codec.container import ModelFile
from boundlm.codec.writing import default_halvings
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.legacy.model_files import decode_model, read_model, subject_of
from boundlm.predictors.builder import Builder
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import base_spec
from boundlm.predictors.pretrained import files
from boundlm.predictors.writing import builder_of
from boundlm.training.objective import Objective

WORDS = word_documents(60)


def plain_file(folder, **spec):
    given = builder_of(load_tokenizer(str(folder)), files.ModelFiles.find(str(folder)), "cpu").given
    return ModelFile(given, (encode_network(base_spec(32).changed(**spec)),), default_halvings(1))


def test_a_local_base_goes_by_its_name_and_hash(tmp_path):
    folder = tiny_base(tmp_path / "secret" / "tiny", seed=71)
    file = plain_file(folder)
    assert b"secret" not in file.to_bytes()
    assert (file.given.base, file.given.tokenizer) == ("local:tiny", "local:tiny")
    found = Builder(file.given)
    assert (found.base.folder, found.found_copies) == (folder, ["base", "tokenizer"])
    moved = shutil.move(folder, tmp_path / "moved")
    with pytest.raises(InputError, match="Give its copy with --base"):
        _ = Builder(file.given).base
    given = Builder(file.given, base=moved)
    assert (decode_model(file, given).names, given.found_copies) == (["base"], [])


def test_a_path_that_a_file_names_is_never_opened(base):
    path = str(base())
    given = plain_file(path).given.changed(base=path, base_sha256="0" * 64)
    with pytest.raises(InputError, match="Give its copy with --base"):
        _ = Builder(given).base


def test_a_base_that_is_too_large_is_refused_before_its_weights_are_fetched(tmp_path):
    config = {"model_type": "llama", "hidden_size": 8192, "num_hidden_layers": 80}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="at most 17,179,869,184"):
        files.ModelFiles.find(str(tmp_path))


def test_a_fine_tune_opens_documents_as_the_tokenizer_does(tmp_path):
    folder = tiny_base(tmp_path / "stale", bos_token_id=5)
    file = read_model(
        boundlm.train(WORDS, tmp_path / "run", base=folder, recipe="compressed", steps=1)
    )
    model = decode_model(file, Builder(file.given))
    assert [x.opening_token for x in model.rungs] == [END_OF_TEXT] * 2
    assert not subject_of(model).handicaps
    stale, chosen = (
        decode_model(plain_file(folder, opening=token), Builder(file.given)) for token in (None, 7)
    )
    otherwise = ("opens documents otherwise than its tokenizer does",)
    assert (stale.rungs[0].opening_token, subject_of(stale).handicaps) == (5, otherwise)
    assert (subject_of(stale, 2).handicaps, subject_of(stale, 2).misread) == ((), otherwise)
    assert subject_of(chosen, 2).handicaps == ("reads tokens that are not its own",)
    with pytest.raises(InputError, match="outside the vocabulary"):
        decode_model(plain_file(folder, opening=64), Builder(file.given))


def float32_bytes():
    tensors = [x for x in gc.get_objects() if issubclass(type(x), torch.Tensor)]
    plain = [x for x in tensors if x.dtype == torch.float32 and x.is_cpu and not x.is_mkldnn]
    return sum(
        {x.untyped_storage().data_ptr(): x.untyped_storage().nbytes() for x in plain}.values()
    )


@pytest.mark.parametrize(("family", "width"), [("gpt2", "n_embd"), ("llama", "hidden_size")])
def test_tuning_keeps_at_most_two_copies_of_a_base(tmp_path, monkeypatch, family, width):
    folder = tiny_base(tmp_path / "base", family, **{width: 512})
    size, copies, with_rung = (folder / "model.safetensors").stat().st_size, [], Objective.with_rung

    def counted(*given):
        objective = with_rung(*given)
        copies.append((float32_bytes() - before) / size)
        return objective

    monkeypatch.setattr(Objective, "with_rung", counted)
    monkeypatch.setattr("boundlm.training.network.loop._LEAST_STEPS", 1)
    gc.collect()
    before, recipe = float32_bytes(), {"extends": "default", "parameterisation": {"rank": 1}}
    boundlm.train(WORDS[:10], tmp_path / "run", base=folder, steps=4, recipe=recipe)
    assert len(copies) > 3
    assert 1.8 < np.max(copies) < 2.2
