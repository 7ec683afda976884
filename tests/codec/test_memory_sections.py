"""Memory's sections: what is written is read, and nothing else is."""

import numpy as np
import pytest
from handmade import CPU, random_tensors, scratch_spec

from boundlm.codec.arithmetic import RangeDecoder
from boundlm.codec.message import Given, Section
from boundlm.codec.writing import RangeEncoder
from boundlm.corpus.batches import Batch
from boundlm.predictors.builder import Builder
from boundlm.predictors.cache.interpolation import Memory
from boundlm.predictors.cache.section import code_changes
from boundlm.predictors.cache.zipf import Zipf
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.predictor import Text
from boundlm.predictors.writing import text_rungs
from boundlm.support.errors import InputError
from boundlm.training.cache.fit import encode_memory

BLANK = Memory.blank(257)


def changed(memory, **changes):
    numbers = [changes.get(f"at{index}", 0) for index in range(len(memory.numbers))]
    return memory + Memory(257, tuple(numbers))


def rungs_of(*sections):
    return text_rungs(Builder(Given(), CPU), sections)


@pytest.mark.parametrize("seed", range(20))
def test_changes_come_back(seed):
    random = np.random.default_rng(seed)
    old = random.integers(-99, 99, 40)
    new = old + (random.random(40) < seed / 19) * random.integers(-9, 9, 40) * 2 ** (seed % 9)
    encoder = RangeEncoder()
    assert code_changes(encoder, new.tolist(), old.tolist()) == tuple(new)
    decoder = RangeDecoder(encoder.finish())
    assert code_changes(decoder, None, old.tolist()) == tuple(new)
    decoder.finish()


def test_each_rung_adds_to_the_memory_and_table_below():
    first, zipf = changed(BLANK, at0=-64), Zipf(257, 128)
    second, stepped = changed(first, at0=8, at40=3), Zipf(257, 128, (0,) * 14 + (-192, 0, 0))
    third = changed(second, at118=-1000, at119=16, at9000=-48)
    sections = [
        encode_memory(BLANK, BLANK),
        encode_memory(first, BLANK, zipf),
        encode_memory(second, first, stepped, zipf),
        encode_memory(third, second),
    ]
    expected = [(Zipf(257), BLANK), (zipf, first), (stepped, second), (stepped, third)]
    assert [(rung.base, rung.memory) for rung in rungs_of(*sections)] == expected
    assert [section.size_bits for section in sections[:2]] == [16, 24]


def test_memory_sits_on_a_network():
    spec = scratch_spec()
    section = encode_network(spec, random_tensors(spec, 257))
    network, rung = rungs_of(section, encode_memory(changed(BLANK, at2=64), BLANK))
    assert rung.base is network
    text = Text(Batch.of([np.array([*b"abcabd abcabd abc"])], 256))
    (log_probs, ranks), rows = rung.score(text, True), rung.logits(text, np.arange(18))
    np.testing.assert_allclose(log_probs, rows[np.arange(18), text.batch.tokens], atol=1e-5)
    assert not ranks[[8, 10, 11, 12]].any()


def test_any_bytes_are_refused_or_give_probabilities():
    random, text = np.random.default_rng(0), Text(Batch.of([np.array([*b"aabab aab"])], 256))
    accepted = 0
    for _ in range(600):
        coded = bytes([random.integers(128), *random.integers(256, size=random.integers(5))])
        try:
            (rung,) = rungs_of(Section(coded))
        except InputError:
            continue
        accepted += 1
        totals = np.exp(rung.logits(text, np.arange(10)), dtype=float).sum(axis=1)
        np.testing.assert_allclose(totals, 1, atol=1e-5)
    assert 20 < accepted < 500
