"""Gaffke's bound has no slack to hide a slip in, so it is checked against exact references."""

import math

import mpmath
import numpy as np
import pytest

from boundlm import InputError
from boundlm.bounds import (
    gaffke_lower_bound,
    gaffke_upper_bound,
    mean_lower_bound,
    typical_interval,
)
from boundlm.core.forecast import draws_needed

FIVE_VALUES, COIN = [0, 1, 1.5, 2, 3] * 20, [1] * 80 + [0] * 20
SHAPES = {
    "constant": lambda random, n: np.full(n, 2.0),
    "tight": lambda random, n: 15 + random.normal(0, 0.02, n),
    "atoms": lambda random, n: np.append(random.integers(3, size=n - 1), 1.0),
    "heavy": lambda random, n: random.pareto(0.7, n),
}


def varsi(gaps):
    """P(sum gaps_i D_i <= 0) for D uniform on the simplex, by Varsi's exact recurrence."""
    above, table = [y for y in gaps if y >= 0], [1.0] + [0.0] * len(gaps)
    for x in (x for x in gaps if x < 0):
        for k, y in enumerate(above, 1):
            table[k] = (y * table[k] - x * table[k - 1]) / (y - x)
    return table[len(above)]


def test_known_values():
    found = [
        gaffke_lower_bound(FIVE_VALUES),
        gaffke_lower_bound(FIVE_VALUES, bits=30),
        gaffke_upper_bound(FIVE_VALUES, 10),
        gaffke_lower_bound(COIN, delta=0.025),
        gaffke_upper_bound(COIN, 1, delta=0.025),
        gaffke_lower_bound([2]),
        *typical_interval(np.sin(np.arange(500)) / 100, 0.0225, 0.005),
    ]
    expected = [
        1.321352,
        0.847869,
        1.807778,
        0.708157,
        0.873344,
        0.1,
        -0.000614,
        0.000692,
        0.014765,
    ]
    assert found == pytest.approx(expected, abs=5e-7)


@pytest.mark.parametrize("shape", SHAPES)
def test_its_exact_tail_is_just_under_delta_and_it_beats_betting(shape):
    random = np.random.default_rng(0)
    for n, bits in [(1, 0), (2, 0), (3, 10), (40, 0), (40, 60), (300, 0), (300, 400)]:
        values = SHAPES[shape](random, n)
        bound = gaffke_lower_bound(values - 4, -4, 0.05, bits) + 4
        tail = varsi((np.append(values, 0) - bound).tolist())
        assert 0.9999 < tail / (0.05 * 2.0**-bits) <= 1
        assert bound >= mean_lower_bound(values, bits)


@pytest.mark.parametrize(("ones", "n", "bits"), [(3, 10**6, 0), (12_000, 20_000, 5000)])
def test_on_many_coins_it_is_clopper_and_pearsons(ones, n, bits):
    p = mpmath.mpf(gaffke_lower_bound(np.arange(n) < ones, bits=bits))
    term = tail = mpmath.binomial(n, ones) * p**ones * (1 - p) ** (n - ones)
    for k in range(ones, ones + 300):
        term *= (n - k) * p / ((k + 1) * (1 - p))
        tail += term
    assert 0.999 < tail / (0.05 * mpmath.mpf(2) ** -bits) <= 1


def test_the_extremes_are_the_range_of_typical_values_and_no_part_of_their_sample():
    assert typical_interval([3, 0, 1], 0.1)[:2] == pytest.approx((0.1, 2.8), abs=1e-5)


def test_values_at_the_end_of_their_range_and_huge_charges_prove_nothing():
    assert gaffke_lower_bound([-1, -1], -1) == -1
    assert gaffke_upper_bound([1, 1], 1) == 1
    assert 0 <= gaffke_lower_bound(FIVE_VALUES, bits=1e9) < 1e-9
    assert typical_interval([0.25] * 500)[:2] == (0.25, 0.25)


@pytest.mark.parametrize(
    ("mean", "deviation", "bits"), [(0.05, 0.3, 0), (0.02, 0, 0), (0.3, 0.1, 90)]
)
def test_the_forecast_is_where_such_values_start_to_decide(mean, deviation, bits):
    needed = draws_needed(mean, deviation, -1, 0, 0.02, bits)
    bounds = [
        gaffke_lower_bound(
            [mean - deviation, mean + deviation] * round(needed * x / 2), -1, 0.02, bits
        )
        for x in (0.97, 1.02)
    ]
    assert bounds[0] < 0 < bounds[1]
    assert draws_needed(mean, deviation, -1, mean, 0.02) is None


@pytest.mark.parametrize(
    "call",
    [
        lambda: gaffke_lower_bound([]),
        lambda: gaffke_lower_bound([1, -1e-9]),
        lambda: gaffke_lower_bound([1, math.nan]),
        lambda: gaffke_lower_bound([1, math.inf]),
        lambda: gaffke_lower_bound([1], -math.inf),
        lambda: gaffke_lower_bound([[1, 2]]),
        lambda: gaffke_lower_bound(np.ma.array([1, 2], mask=[0, 1])),
        lambda: gaffke_lower_bound([1], bits=-1),
        lambda: gaffke_lower_bound([1], delta=0),
        lambda: gaffke_upper_bound([1, 2], 1.5),
        lambda: typical_interval([1, 2]),
        lambda: typical_interval([1, 2, 3, math.nan]),
        lambda: typical_interval([1, 2, 3, math.inf]),
        lambda: mean_lower_bound(np.ma.array([1, 2], mask=[0, 1])),
    ],
)
def test_arguments_outside_the_theorem_are_refused(call):
    with pytest.raises(InputError):
        call()
