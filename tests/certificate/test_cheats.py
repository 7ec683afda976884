"""Model files that are well formed, but built to get a certificate that they do not deserve."""

import math

import numpy as np
import pytest
import torch
from handmade import (
    CPU,
    file_of,
    issued,
    scratch_spec,
    sentences,
    table_of,
    table_sections,
    word_model,
)

from boundlm import InputError
from boundlm.codec.loading import Decoded
from boundlm.models.network import Network
from boundlm.models.specs import NetworkSpec
from boundlm.models.transformer import Transformer


@pytest.mark.parametrize("unit", ["document", "token"])
@pytest.mark.parametrize("inequality", ["ladder", "hoeffding"])
def test_a_table_that_memorises_noise_certifies_no_less_than_its_entropy(unit, inequality):
    letters = np.random.default_rng(0).integers(0x20, 0x7F, (40, 7))
    texts = [bytes(row.tolist()).decode() for row in letters]
    spelt = [(256, *row, 256) for row in letters.tolist()]
    phrases = {row[:end]: 80 for row in spelt for end in range(2, 10)}
    file = file_of(table_sections(table_of({}, 257, 256), table_of(phrases, 257)))
    line = issued(file, texts, unit=unit, inequality=inequality)[0].bounds["bits_per_token"]
    assert line.empirical < 1.5
    assert line.bound > 7 / 8 * math.log2(95)


def test_a_network_that_can_tell_where_a_document_ends_is_refused(monkeypatch):
    """Rounding can reveal a window's length, but differently on each machine: this stands in."""
    forward = Transformer.forward

    def leaky(self, ids):
        is_last = torch.arange(ids.shape[1]) == ids.shape[1] - 1
        return forward(self, ids) * (1 + is_last[:, None])

    monkeypatch.setattr(Transformer, "forward", leaky)
    with pytest.raises(InputError, match="with what follows the document"):
        issued(word_model(), sentences(30))


@pytest.mark.parametrize(
    ("handicap", "compared"),
    [({}, True), ({"context": 4}, False), ({"stride": 8}, False), ({"on_table": True}, False)],
)
def test_no_improvement_is_claimed_over_a_handicapped_base(handicap, compared):
    tuned = NetworkSpec(start="base", context=8, stride=4, parameterisation={"roles": ("mlp",)})
    base = NetworkSpec(**{"start": "base", "context": 8, "stride": 4, **handicap})
    backbone = Transformer(scratch_spec().architecture, 257, 8, seed=0)
    rungs = [Network(spec, backbone, {}, 257) for spec in (base, tuned)]
    model = Decoded(None, None, CPU, ["base", "fine-tune"], rungs, None)
    assert model.tunes_its_base == compared
