"""Model files that are well formed, but built to get a certificate that they do not deserve."""

import math

import numpy as np
import pytest
from handmade import (
    file_of,
    issued,
    table_of,
    table_sections,
)


@pytest.mark.parametrize("unit", ["document", "token"])
@pytest.mark.parametrize("inequality", ["ladder", "hoeffding"])
def test_a_table_that_memorises_noise_certifies_no_less_than_its_entropy(unit, inequality):
    letters = np.random.default_rng(0).integers(0x20, 0x7F, (40, 7))
    texts = [bytes(row.tolist()).decode() for row in letters]
    spelt = [(256, *row, 256) for row in letters.tolist()]
    phrases = {row[:end]: 80 for row in spelt for end in range(2, 10)}
    file = file_of(table_sections(table_of({}, 257), table_of(phrases, 257)))
    line = issued(file, texts, unit=unit, inequality=inequality)[0].bounds["bits_per_token"]
    assert line.empirical < 1.5
    assert line.bound > 7 / 8 * math.log2(95)
