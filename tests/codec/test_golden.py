"""Files of format 1 must score the same for good, and docs/format.md must suffice to read them."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np
import pytest
import second_decoder
import second_network
from handmade import decoded, score_rungs

from boundlm.corpus.batches import Batch
from boundlm.legacy.model_files import model_from_bytes, read_rungs
from boundlm.predictors.network.section import CodedNetwork

GOLDEN = Path(__file__).parents[1] / "golden"
EXPECTED = json.loads((GOLDEN / "expected.json").read_text(encoding="utf-8"))
DOCUMENTS = [list(text.encode()) for text in EXPECTED["texts"]]
BATCH = Batch.of([np.array(ids) for ids in DOCUMENTS], 256)
TEXT_MODELS = ["ladder", "sublora", "structures", "lanes"]


def content(name):
    return (GOLDEN / f"{name}.blm").read_bytes()


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_golden_scores(name):
    file, expected = model_from_bytes(content(name)), EXPECTED["files"][name]
    assert file.sha256 == hashlib.sha256(content(name)).hexdigest() == expected["sha256"]
    assert (file.rung_bits, list(file.weights)) == (expected["bits"], expected["weights"])
    log2_probs, ranks = score_rungs(decoded(file).rungs, BATCH, 257, ranked=True)
    errors = BATCH.per_document(log2_probs)[:, 1:] - expected["log2_probs"]
    assert np.abs(errors / BATCH.lengths[:, None]).max() < 1e-5
    assert BATCH.per_document(ranks < 100).tolist() == expected["top_100_hits"]


def test_golden_classifier():
    file, expected = model_from_bytes(content("classifier")), EXPECTED["files"]["classifier"]
    assert (file.sha256, file.rung_bits) == (expected["sha256"], expected["bits"])
    assert decoded(file).classifier.classes(BATCH).tolist() == expected["classes"]


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_a_second_decoder_reads_the_same_integers(name):
    file = model_from_bytes(content(name))
    weights, bits, rungs = second_decoder.read(content(name))
    assert (tuple(weights), bits) == (file.weights, file.rung_bits)
    for own, other in zip(read_rungs(file).rungs, rungs, strict=True):
        if isinstance(own, CodedNetwork):
            found = own.tensors([len(tensor[0]) for tensor in other["tensors"]])
            assert [(t.integers.tolist(), t.step_code, t.levels) for t in found] == other["tensors"]
        else:
            assert own.table.weights == other[0]
            np.testing.assert_array_equal(own.table.repeat_coefficients, other[1])


def second_log2_probs(logits_after):
    def log_prob(history, token):
        logits = logits_after(history)
        return logits[token] - np.logaddexp.reduce(logits)

    return [
        sum(log_prob((256, *ids[:cut]), token) for cut, token in enumerate([*ids, 256]))
        / math.log(2)
        for ids in DOCUMENTS
    ]


@pytest.mark.parametrize("name", TEXT_MODELS)
def test_a_second_decoder_rebuilds_the_weights_and_reaches_the_golden_scores(name):
    own_rungs = decoded(model_from_bytes(content(name))).rungs
    columns, table = [], None
    for own, rung in zip(own_rungs, second_decoder.read(content(name))[2], strict=True):
        if isinstance(rung, tuple):
            table, net, weights = rung, None, None
        else:
            net, weights = rung, second_network.rebuild(rung, 257)
            for site, weight in zip(own.backbone.sites, weights, strict=True):
                assert np.abs(own.weight(site).numpy() - weight).max() <= (
                    1e-5 * np.abs(weight).max()
                )

        def logits_after(history, table=table, net=net, weights=weights):
            if net is None:
                return second_decoder.table_logits(*table, history)
            under = second_decoder.table_logits(*table, history) if net["on_table"] else 0
            return under + weights[-1] @ second_network.features(net, weights, history)

        columns.append(second_log2_probs(logits_after))
    errors = np.transpose(columns) - EXPECTED["files"][name]["log2_probs"]
    assert np.abs(errors / BATCH.lengths[:, None]).max() < 1e-5


def test_a_second_decoder_reaches_the_golden_classes():
    (net,) = second_decoder.read(content("classifier"))[2]
    weights, classes = second_network.rebuild(net, 257), []
    matrix, bias = map(second_network.values_of, net["tensors"][-2:])
    for ids in DOCUMENTS:
        pooled = np.zeros(net["width"])
        for cut in range(1, len(ids) + 1):
            pooled += second_network.features(net, weights, (256, *ids[:cut])) / len(ids)
        classes.append(np.argmax(matrix.reshape(3, -1) @ pooled + bias))
    assert classes == EXPECTED["files"]["classifier"]["classes"]
