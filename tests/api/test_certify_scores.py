"""`certify_scores`: exact values, and coverage by simulation."""

import subprocess
import sys

import numpy as np
import pytest

from boundlm import InputError, VerificationError, certify_scores
from boundlm.bounds import mean_lower_bound

RANDOM = np.random.default_rng(0)


def test_on_right_and_wrong_answers_it_is_clopper_and_pearsons_interval():
    mean = certify_scores(1 + 4 * (np.arange(100) < 80), low=1, high=5).mean
    assert (mean.lower, mean.upper) == pytest.approx((1 + 4 * 0.708157, 1 + 4 * 0.873344), abs=1e-5)


def test_intervals_are_about_as_narrow_as_students():
    def multiple(found, values):
        return (found.upper - found.lower) / (2 * 1.9623 * np.std(values, ddof=1) / 1000**0.5)

    first = np.arange(1000) < 800
    second = np.roll(first, 50) & (np.arange(1000) < 820)
    assert multiple(certify_scores(first).mean, first) <= 1.05
    assert multiple(certify_scores(first, second).difference, 1.0 * first - second) <= 1.25


def test_typical_is_proved_of_every_pair_but_told_only_of_graded_scores():
    graded = RANDOM.random(500)
    for first, is_told in ((graded, True), (graded > 0.5, False)):
        found = certify_scores(first, np.zeros(500))
        assert found.typical.lower < first.mean() < found.typical.upper
        assert ("On typical examples (leaving out" in str(found)) == is_told


def test_a_requirement_is_met_only_by_what_is_proved():
    scores = np.arange(100) < 80
    certify_scores(scores, require="mean>=70%")
    with pytest.raises(VerificationError, match=r"0\.708"):
        certify_scores(scores, require="mean>=71%")


def test_the_sign_follows_which_way_is_better():
    good, bad = RANDOM.random(500) < 0.8, RANDOM.random(500) < 0.4
    assert certify_scores(good, bad).verdict == "A"
    assert certify_scores(good, bad, higher_is_better=False).verdict == "B"
    assert "A is better than B" in str(certify_scores(good, bad))


def test_intervals_cover_rare_large_differences():
    """A usually leads by a little, but fails outright on one example in 40: they are level."""
    missed = naive = 0
    for _ in range(100):
        first = np.where(RANDOM.random(60) < 1 / 40, 0, 1)
        found = certify_scores(first, np.full(60, 39 / 40), delta=0.1)
        missed += not found.difference.lower <= 0 <= found.difference.upper
        missed += found.wins["A"].lower > 39 / 40 or found.wins["B"].lower > 1 / 40
        naive += abs(found.difference.empirical) > 1.65 * first.std() / 60**0.5
    assert missed <= 10 < naive


def test_the_forecast_of_examples_needed_is_about_right():
    first, second = np.tile([1, 1, 1, 0, 0, 1, 0, 1], 5), np.tile([1, 0, 1, 1, 0, 0, 0, 1], 5)
    needed = certify_scores(first, second).documents_needed
    for share, verdict in ((0.8, "undecided"), (1.1, "A")):
        times = round(share * needed / 40)
        assert certify_scores(np.tile(first, times), np.tile(second, times)).verdict == verdict


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0.5, 1.5],), "outside the range"),
        (([0.5, float("nan")],), "outside the range"),
        ((np.ma.array([1, 0], mask=[0, 1]),), "masked"),
        (([],), "list of numbers"),
        ((["right"],), "list of numbers"),
        (([1, 0], [1]), "same examples"),
    ],
)
def test_bad_scores_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        certify_scores(*arguments)


def test_bits_divide_delta_in_every_line():
    first, second = np.random.default_rng(1).random((2, 400)) < [[0.9], [0.4]]
    assert certify_scores(first, bits=10).mean == certify_scores(first, delta=0.05 / 1024).mean
    found = certify_scores(first, second, bits=9.5)
    assert found.bits == 10 and found.typical is None
    assert sum(found.shares.values()) == pytest.approx(0.05)

    def alone(values, line, **range_):
        return certify_scores(values, delta=2 * found.shares[line] / 1024, **range_).mean

    gap = alone(1.0 * first - second, "shortfall_a", low=-1)
    proved = found.difference.lower, found.difference.upper, *(x.lower for x in found.wins.values())
    wins = alone(first > second, "no_win_a").lower, alone(first < second, "no_win_b").lower
    assert proved == pytest.approx((gap.lower, gap.upper, *wins), abs=2e-6)


@pytest.mark.parametrize("bits", [8, 3000, 100_000, 10**12])
def test_a_charged_bound_is_no_looser_than_the_betting_bound(bits):
    graded = np.random.default_rng(2).beta(5, 2, 20_000)
    for values in graded, graded > 0.5:
        found = certify_scores(values, bits=bits).mean
        assert mean_lower_bound(values, bits, 0.025) - 1e-6 <= found.lower < values.mean()


def test_with_bits_the_examples_need_not_be_unseen():
    plain, charged = (" ".join(certify_scores([1, 0], bits=x).assumptions) for x in (0, 1200))
    assert "no system saw them" in plain and "no system saw them" not in charged
    assert "1,200 bits" in charged and "seed" in charged


@pytest.mark.parametrize(
    "bits", [-1, float("nan"), float("inf"), 10**400, "8", b"data", True, None]
)
def test_bad_bits_are_refused(bits):
    with pytest.raises(InputError, match="`bits`"):
        certify_scores([1, 0], bits=bits)


def test_it_loads_no_torch():
    script = (
        "import sys, boundlm; boundlm.certify_scores([1], bits=8); exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
