"""`certify_scores`: exact values, and coverage by simulation."""

import numpy as np
import oracle
import pytest

from boundlm import InputError, certify_scores

RANDOM = np.random.default_rng(0)


def test_one_system_gets_half_of_delta_on_each_side():
    scores = RANDOM.integers(1, 6, 300)
    mean = certify_scores(scores, low=1, high=5, delta=0.1).mean
    lower, upper = (float(oracle.lower_bound(x / 4, 0, 0.05)) for x in (scores - 1, 5 - scores))
    assert (mean.lower, mean.upper) == pytest.approx((1 + 4 * lower, 5 - 4 * upper), abs=2e-6)


def test_the_sign_follows_which_way_is_better():
    good, bad = RANDOM.random(500) < 0.8, RANDOM.random(500) < 0.4
    assert certify_scores(good, bad).verdict == "A"
    assert certify_scores(good, bad, higher_is_better=False).verdict == "B"
    assert "A is better than B" in str(certify_scores(good, bad))


def test_intervals_cover_rare_large_differences():
    """A usually leads by a little, but fails outright on one example in 40: they are level."""
    missed = naive = 0
    for _ in range(300):
        first = np.where(RANDOM.random(60) < 1 / 40, 0, 1)
        found = certify_scores(first, np.full(60, 39 / 40), delta=0.1)
        missed += not found.difference.lower <= 0 <= found.difference.upper
        missed += found.wins["A"].lower > 39 / 40 or found.wins["B"].lower > 1 / 40
        naive += abs(found.difference.empirical) > 1.65 * first.std() / 60**0.5
    assert missed <= 30 < naive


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
        (([],), "list of numbers"),
        ((["right"],), "list of numbers"),
        (([1, 0], [1]), "same examples"),
    ],
)
def test_bad_scores_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        certify_scores(*arguments)
