"""Seeded numbers are part of the file format. If one of these changes, old files break."""

import numpy as np
import pytest
import second_network
import torch
from handmade import CPU

from boundlm.corpus import seeded
from boundlm.corpus.seeded import Stream
from boundlm.predictors.network.layout import Projection
from boundlm.predictors.network.specs import Architecture
from boundlm.predictors.network.transformer import Transformer


def test_golden_streams():
    assert Stream(1, 2).words(2).tolist() == [5705853004827290377, 6584680345644299050]
    assert Stream(1, 2).uniform(2).tolist() == [0.30931491118583454, 0.3569562367935075]
    assert Stream(1, 2).below(1000, 5).tolist() == [377, 50, 683, 234, 763]
    assert Stream(1, 2).permutation(6).tolist() == [4, 2, 0, 1, 5, 3]
    normal = [-0.39676279, 0.97368771, -2.36282659]
    np.testing.assert_allclose(Stream(1, 2).normal(3), normal, rtol=2e-7)


def test_golden_projection():
    found = Projection(7, 3, 5, CPU)(torch.tensor([1.0, 2.0, 3.0]))
    expected = [0.2765853, 0.1191232, 0.6208711, -0.9346699, -1.3125960, 1.1118257, -2.8889670]
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("style", "scale"), [("rotary", 8**-0.5), ("gpt2", 0.02)], ids=["rotary", "gpt2"]
)
def test_golden_weights(style, scale):
    """The first block's third site has the stream 2, or 3 after the positions."""
    backbone = Transformer(Architecture(style=style, layers=1, width=8, heads=2), 11, 6, seed=1)
    expected = {"rotary": [-0.39676279, 0.97368771], "gpt2": second_network.normal(1, 3, (2,))}
    found = backbone.model.blocks[0].query.weight[0, :2]
    np.testing.assert_allclose(found, scale * np.array(expected[style]), rtol=1e-6)


def test_words_are_philox_and_do_not_depend_on_how_they_are_asked_for(monkeypatch):
    stream, key = Stream(2**64 - 1, 2**63 + 5), (2**64 - 1, 2**63 + 5)
    assert [*stream.words(3), *stream.words(6)] == second_network.words(*key, 9)
    whole = Stream(1, 2).normal(50)
    monkeypatch.setattr(seeded, "_CHUNK", 7)
    np.testing.assert_array_equal(Stream(1, 2).normal(50), whole)


def test_integers_are_uniform_where_a_remainder_alone_would_not_be():
    limit = 3 * 2**61  # Remainders under 2**62 would get 3/4 of the words, and not 2/3.
    assert np.mean(Stream(0, 0).below(limit, 20_000) < 2**62) == pytest.approx(2 / 3, abs=0.015)
