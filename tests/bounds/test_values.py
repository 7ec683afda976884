"""Exact values. The bounds are conservative, so simulations would miss a slip in delta."""

import math

import mpmath
import numpy as np
import oracle
import pytest

from boundlm import InputError
from boundlm.bounds import hoeffding_bound, ladder, mean_lower_bound
from boundlm.bounds.betting import Evidence, softened_sum
from boundlm.bounds.hoeffding import hoeffding_terms, smoothed_range
from boundlm.bounds.rounding import round_down, round_up
from boundlm.core.claims.betting_sample import BettingSample
from boundlm.core.claims.charges import Charges
from boundlm.core.claims.lines import Asked, text_lines
from boundlm.core.claims.scores import Census, Scores

FIVE_VALUES = [0, 1, 1.5, 2, 3] * 2000
COIN = [1] * 80_000 + [0] * 20_000


@pytest.mark.parametrize(("n", "expected"), [(10_000, 12.110843), (None, 11.900221)])
def test_the_published_bound_at_the_papers_settings(n, expected):
    width = smoothed_range(50_257, 0.25)
    assert width == pytest.approx(17.202009, abs=5e-7)
    assert width == pytest.approx(mpmath.log(1 + 3 * 50_257, 2), rel=1e-14)
    found = hoeffding_bound(10.6, width, bits=132_000, m=8_009_762, n=n)
    assert found == pytest.approx(expected, abs=5e-7)
    exact = oracle.hoeffding(10.6, width, 132_000, 8_009_762, n, 0.05)
    assert found == pytest.approx(exact, rel=1e-13)


@pytest.mark.parametrize(
    ("values", "bits", "expected"),
    [(FIVE_VALUES, 0, 1.462008), (FIVE_VALUES, 2000, 0.972938), (COIN, 5000, 0.681673)],
)
def test_the_betting_bound(values, bits, expected):
    found = mean_lower_bound(values, bits)
    assert found == pytest.approx(expected, abs=5e-7)
    assert found == pytest.approx(oracle.lower_bound(values, bits, 0.05), rel=1e-11)


def test_the_betting_bound_on_a_subsample():
    found = mean_lower_bound(FIVE_VALUES, bits=20_000, population=100_000)
    assert found == pytest.approx(0.928679, abs=5e-7)
    exact = oracle.subsampled_lower_bound(FIVE_VALUES, 20_000, 0.05, 100_000)
    assert found == pytest.approx(exact, rel=1e-11)


def test_on_a_coin_it_is_just_under_the_inverse_kl_bound():
    charge = (5000 * mpmath.log(2) + mpmath.log(20)) / 100_000
    inverse_kl = mpmath.findroot(
        lambda q: 0.8 * mpmath.log(0.8 / q) + 0.2 * mpmath.log(0.2 / (1 - q)) - charge, 0.7
    )
    assert float(inverse_kl) == pytest.approx(0.682426, abs=5e-7)
    assert 0 < inverse_kl - mean_lower_bound(COIN, 5000) < 1e-3


@pytest.mark.parametrize("n", [1, 3, 100])
def test_azuma_on_a_subsample_spends_at_most_delta_whatever_m_turns_out_to_be(n):
    counts, delta = [*range(n + 1, 20_000), 10**15], 0.05
    on_messages, on_draws = [], []
    for m in counts:
        message, draws = hoeffding_terms(1, 1, m, n, delta, tokens=True)
        on_messages.append(2 * math.exp(-2 * m * message**2))  # Undoes the prior of one bit.
        on_draws.append(math.exp(-2 * n * draws**2))
    beyond = delta / counts[-2]
    assert math.fsum(on_messages) + beyond + max(on_draws) <= delta


@pytest.mark.parametrize(
    "call",
    [
        lambda: mean_lower_bound([]),
        lambda: mean_lower_bound([1, -1e-9]),
        lambda: mean_lower_bound([1, math.nan]),
        lambda: mean_lower_bound([1, math.inf]),
        lambda: mean_lower_bound([1e306]),
        lambda: mean_lower_bound([[1, 2]]),
        lambda: mean_lower_bound([1], bits=-1),
        lambda: mean_lower_bound([1], delta=1),
        lambda: mean_lower_bound([1], population=0),
        lambda: hoeffding_bound(1, 1, bits=0, m=10),
        lambda: hoeffding_bound(1, -1, bits=8, m=10),
        lambda: hoeffding_bound(math.nan, 1, bits=8, m=10),
        lambda: hoeffding_bound(1, 1, bits=8, m=10, n=0),
        lambda: hoeffding_bound(1, 1, bits=8, m=10, delta=0),
        lambda: hoeffding_terms(1, 8, m=10, n=10, delta=0.05, tokens=True),
    ],
)
def test_arguments_outside_the_theorems_are_refused(call):
    with pytest.raises(InputError):
        call()


def test_the_ladders_gains_add_up_to_the_mixtures_loss():
    random, weights = np.random.default_rng(0), (0.125, 0.25, 0.625)
    lengths = random.integers(1, 9, 50)
    log2_probs = -lengths[:, None] * np.column_stack(
        [np.full(50, 3), random.uniform(0, 9, (50, 2))]
    )
    gains = ladder.gains(log2_probs, lengths, weights)
    loss = -np.log2(np.exp2(log2_probs) @ weights) / lengths
    assert gains.min() >= 0
    risk = 3 - np.log2(weights[0]) * np.mean(1 / lengths) - gains.mean(axis=0).sum()
    assert risk == pytest.approx(loss.mean(), rel=1e-13)


def test_a_top_rung_equal_to_its_base_improves_nothing_even_with_endless_data():
    lengths, weights = np.arange(1, 40), (1 / 64, 1 / 64, 62 / 64)
    log2_probs = -lengths[:, None] * np.array([8.0, 2.0, 2.0])
    assert ladder.gains(log2_probs, lengths, weights)[:, -1].mean() > 0.1
    charges, counts = Charges(256, weights, (0, 0), base_rung=1), np.full(39, 10**12)
    sample = BettingSample(
        Scores(lengths, log2_probs=log2_probs),
        Census(lengths, counts),
        "document",
        39 * 10**12,
    )
    over_base = text_lines(Asked(sample.unit, "ladder", 0.05), charges).over_base
    assert 0 <= over_base.decompose(sample).bound < 0.01


def test_the_price_of_a_bit_is_the_slope_of_the_bound():
    evidence = Evidence.of_all(softened_sum(np.array(FIVE_VALUES)) / 10_000, 10_000, 0.05)
    slope = evidence.lower_bound(1999.5) - evidence.lower_bound(2000.5)
    assert ladder.price_of_a_bit(evidence, 2000) == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("value", [0.1234561, 0.1234569, -0.1234561, 2.5])
def test_figures_round_against_the_claim(value):
    assert value <= round_up(value) < value + 1e-6
    assert value - 1e-6 < round_down(value) <= value
