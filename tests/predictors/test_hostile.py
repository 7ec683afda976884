"""Whatever a file holds, its network keeps a predictor's promises or is refused."""

import numpy as np
import pytest
import torch
from brute_force import check_independence, check_promises
from handmade import CPU, integers, random_phrases, scratch_spec, table_of, table_sections
from tiny_bases import PLAIN_FAMILIES, UNENFORCED_FAMILIES, VOCABULARY, tiny_base, tiny_model

from boundlm import InputError
from boundlm.codec.container import ModelFile
from boundlm.codec.message import Given
from boundlm.codec.tensors import Quantised, step_code
from boundlm.corpus.batches import Batch
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.predictors.builder import Builder
from boundlm.predictors.classifier.model import pooled_features
from boundlm.predictors.loading import decode
from boundlm.predictors.network import body, product
from boundlm.predictors.network.layout import tensor_sizes
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import ROLES, NetworkSpec, Parameterisation
from boundlm.predictors.predictor import Text
from boundlm.predictors.pretrained.checkpoint import describe_checkpoint
from boundlm.predictors.pretrained.families import ENFORCED
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.predictors.writing import given_by, text_rungs

EVERYTHING = Parameterisation(roles=ROLES)
HUGE = 2**39


def plain(seed, size):
    return Quantised(integers(seed, size, 3), step_code(0.1))


def steep(seed, size):
    """It turns a difference in the last bit into another answer."""
    return Quantised(integers(seed, size, 3), step_code(64))


def cancelling(seed, size):
    return Quantised(integers(seed, size, 1) + 30_000 * (-1) ** np.arange(size), step_code(2**-6))


def tied(seed, size):
    return Quantised(np.full(size, seed % 3), step_code(1))


def vanishing(seed, size):
    return Quantised(integers(seed, size, 1), 255)


def overflowing(seed, size):
    """A few weights of 2**47, which only some tokens meet."""
    rare = integers(seed, size, 1) * (integers(seed + 1, size, 6) == 0)
    return Quantised(rare + 1, 0, (-HUGE, 0, HUGE))


MIXES = [
    (plain, steep),
    (plain, plain, cancelling),
    (plain, tied, vanishing),
    (plain, plain, plain, overflowing),
]


def hostile(builder, spec, mix, extra_sizes=()):
    sizes = [*tensor_sizes(builder.backbones[spec].sites, spec.parameterisation), *extra_sizes]
    picks = np.random.default_rng(len(sizes)).integers(len(mix), size=len(sizes))
    tensors = [mix[picks[index]](index, size) for index, size in enumerate(sizes)]
    return encode_network(spec, tensors)


def check_mixes(builder, spec, below=(), mixes=MIXES, **options):
    """Only weights that can overflow may be refused."""
    for mix in mixes:
        network = text_rungs(builder, [*below, hostile(builder, spec, mix)])[-1]
        assert network.is_enforced
        try:
            totals = check_promises(network, builder.given.vocabulary, prefixes=2, **options)
        except InputError as error:
            assert overflowing in mix and "not finite" in str(error)
        else:
            assert min(totals) > 1 - 1e-6


def on_base(folder):
    return Builder(given_by(load_tokenizer(str(folder)), ModelFiles.find(str(folder))), CPU)


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    """So that short windows cross from one block to the next."""
    monkeypatch.setattr(body, "_MOST_ROWS", 128)


@pytest.mark.parametrize("on_table", [False, True])
@pytest.mark.parametrize("style", ["gpt2", "rotary"])
def test_networks_from_scratch(style, on_table):
    spec = scratch_spec(style, width=12, layers=2, context=36, stride=7, on_table=on_table)
    below = table_sections(table_of(random_phrases(0, 5, 30), 5)) if on_table else ()
    check_mixes(Builder(Given(vocabulary=5), CPU), spec, below)


def test_a_copying_network_on_another():
    spec = scratch_spec("copying", width=16, context=36, stride=7)
    builder = Builder(Given(vocabulary=5), CPU)
    check_mixes(builder, spec, [hostile(builder, spec, [plain])])


def test_long_windows_in_blocks_of_the_real_size(monkeypatch):
    monkeypatch.undo()
    builder, spec = Builder(Given(vocabulary=5), CPU), scratch_spec(context=600, stride=300)
    (network,) = text_rungs(builder, [hostile(builder, spec, MIXES[0])])
    check_independence(network, 5, list(integers(0, 700, 1) + 1))


def test_a_large_vocabulary():
    spec = scratch_spec(width=4, form={"structure": "factors"})
    check_mixes(Builder(Given(vocabulary=1100), CPU), spec, (), MIXES[:2], document=[1098])


@pytest.mark.parametrize("power", [7, 29, 30, 39])
def test_equal_and_huge_logits_are_a_uniform_model(power):
    spec = scratch_spec(width=2, heads=1, form={"roles": ("embedding", "head")})
    embedding = Quantised(np.tile([2**14, -(2**14)], 4096), 0)
    head = Quantised(np.tile([1, 0], 4096), step_code(1), (0, 2**power))
    builder = Builder(Given(vocabulary=4096), CPU)
    (network,) = text_rungs(builder, [encode_network(spec, [embedding, head])])
    text = Text(Batch.of([np.array([5, 4000])], 4095))
    assert network.logits(text, np.array([0])).min() >= 2**power / 2
    log_probs, ranks = network.score(text, ranked=True)
    assert (log_probs + np.log(4096) > -1e-6).all() and (log_probs + np.log(4096) <= 0).all()
    assert ranks.tolist() == [5, 4000, 4095]


@pytest.mark.parametrize("family", ENFORCED)
def test_fine_tunes(family, tmp_path):
    files = ModelFiles.find(str(tiny_base(tmp_path, family, vocab_size=5)))
    builder = Builder(
        Given(vocabulary=5, base="local:b", base_sha256=files.sha256()), CPU, tmp_path
    )
    spec = NetworkSpec(start="base", context=16, stride=8, parameterisation=EVERYTHING)
    mixes = [MIXES[0], MIXES[1 + ENFORCED.index(family) % 3]]
    check_mixes(builder, spec, mixes=mixes, document=integers(0, 18, 1) + 1)


@pytest.mark.parametrize("family", PLAIN_FAMILIES)
def test_checkpoints(family):
    config = describe_checkpoint(tiny_model(family).config)
    spec = NetworkSpec(
        start="checkpoint", config=config, context=32, stride=32, parameterisation=EVERYTHING
    )
    mixes = [MIXES[PLAIN_FAMILIES.index(family) % 4]]
    check_mixes(Builder(Given(vocabulary=5), CPU), spec, (), mixes, document=integers(0, 18, 1) + 1)


@pytest.mark.parametrize("family", ["llama", "mixtral", None])
def test_a_documents_class_does_not_depend_on_the_batch(family, tmp_path):
    given, spec = Given(), scratch_spec(width=16)
    if family:
        given = on_base(tiny_base(tmp_path, family)).given
        spec = NetworkSpec(start="base", context=8, stride=4, parameterisation=EVERYTHING)
    builder = Builder(given.changed(labels=("a", "b", "c")), CPU)
    section = hostile(builder, spec, (steep, cancelling), extra_sizes=(3 * 16, 3))
    rung = decode(ModelFile(builder.given, (section,)), builder).classifier
    documents = [integers(seed, seed % 14, 20) + 20 for seed in range(20)]
    together, *alone = (Batch.of(x, 63) for x in [documents, *([ids] for ids in documents)])
    pooled = torch.cat([pooled_features(rung.network, batch) for batch in alone])
    assert torch.equal(pooled_features(rung.network, together), pooled)
    assert rung.classes(together).tolist() == [rung.classes(batch)[0] for batch in alone]


@pytest.mark.parametrize("family", UNENFORCED_FAMILIES)
def test_other_families_are_scored_as_they_are_and_never_tuned(family, tmp_path):
    builder = on_base(tiny_base(tmp_path, family))
    spec = NetworkSpec(start="base", context=32, stride=16)
    (network,) = text_rungs(builder, [encode_network(spec)])
    batch = Batch.of([np.arange(20), np.arange(5)], VOCABULARY - 1)
    with torch.no_grad():
        logits = tiny_model(family)(torch.from_numpy(batch.inputs[:21])[None]).logits[0]
    expected = logits.log_softmax(1)[range(21), batch.tokens[:21]]
    np.testing.assert_allclose(network.score(Text(batch), False)[0][:21], expected, atol=1e-5)
    assert not network.is_enforced
    for tuned in (spec.changed(parameterisation=EVERYTHING), spec.changed(start="random")):
        with pytest.raises(InputError, match="evaluated as it is, but not tuned"):
            text_rungs(builder, [encode_network(tuned)])


def test_a_kernel_that_rounds_by_row_is_found_and_worked_around(monkeypatch):
    def by_row(x, matrix, bias, _gelu):
        result = torch.nn.functional.linear(x, matrix, bias)
        result[..., 77, :] = result[..., 77, :].nextafter(torch.tensor(np.inf))
        return result

    monkeypatch.setattr(product, "has_onednn", lambda device: False)
    monkeypatch.setattr(product, "product", by_row)
    builder, spec = Builder(Given(vocabulary=5), CPU), scratch_spec(context=200, stride=100)
    (network,) = text_rungs(builder, [hostile(builder, spec, MIXES[0])])
    document = list(integers(0, 150, 1) + 1)
    check_promises(network, 5, document)
    network._body.is_packed = True
    with pytest.raises(AssertionError):
        check_independence(network, 5, document)
    assert not network._head.is_packed


def test_scores_do_not_depend_on_the_number_of_threads():
    builder, spec = Builder(Given(vocabulary=300), CPU), scratch_spec(width=12, context=50)
    (network,) = text_rungs(builder, [hostile(builder, spec, MIXES[0])])
    batch = Batch.of([integers(seed, 90, 99) + 99 for seed in range(30)], 299)
    before, scores = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            scores.append(network.score(Text(batch), ranked=True))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    np.testing.assert_array_equal(*scores)
