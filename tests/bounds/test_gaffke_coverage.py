"""The lines that rest on Gaffke's bound hold on skewed sources, heavy tails and atoms."""

import math

import numpy as np
import pytest

from boundlm.bounds import gaffke_lower_bound, gaffke_upper_bound, typical_interval
from boundlm.core.certificate.outcome import outcome_of
from boundlm.core.claims.asked import Asked
from boundlm.core.claims.engine_lines import engine_lines
from boundlm.core.claims.gaffke_sample import GaffkeSample
from boundlm.core.claims.paired import paired_shares
from boundlm.core.claims.scores import Scores
from boundlm.core.comparing.contest import divergence_of
from boundlm.core.comparing.improvement import improvement_of, lines_with_base

# Each source is its quantile function, on a grid, so that its means are exact.
GRID = (np.arange(20_000) + 0.5) / 20_000
SOURCES = {
    "skewed": GRID**100,
    "rare": np.where(GRID > 0.98, 1, GRID / 100),
    "heavy": np.tan(math.pi * (GRID - 0.5)),
    "atoms": np.digitize(GRID, [0.01, 0.97]) - 1.0,
}
STUDENT_59 = 2.001


def too_many(misses, trials, delta):
    return misses > trials * delta + 2.5 * math.sqrt(trials * delta * (1 - delta))


@pytest.mark.parametrize("name", ["skewed", "rare"])
def test_students_interval_fails_where_gaffkes_holds(name):
    source, trials = SOURCES[name], 200
    draws, truth = np.random.default_rng(0).choice(source, (trials, 60)), source.mean()
    reach = STUDENT_59 * draws.std(axis=1, ddof=1) / math.sqrt(60)
    assert np.mean(abs(draws.mean(axis=1) - truth) > reach) > 0.15
    held = [
        gaffke_lower_bound(x, 0, 0.025) <= truth <= gaffke_upper_bound(x, 1, 0.025) for x in draws
    ]
    assert np.mean(held) >= 0.95


@pytest.mark.parametrize("n", [1, 2, 3, 25])
def test_on_a_coin_it_spends_all_of_delta_and_no_more(n):
    bounds = [gaffke_lower_bound(np.arange(n) < ones) for ones in range(n + 1)]
    for ones, p in list(enumerate(bounds))[1:]:
        failure = sum(math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(ones, n + 1))
        assert 0.0499 < failure <= 0.05


def test_the_best_of_many_models_needs_its_bits():
    best = np.random.default_rng(0).binomial(100, 0.5, (60, 256)).max(axis=1)
    for bits, holds in ((8, True), (0, False)):
        misses = sum(gaffke_lower_bound(np.arange(100) < hits, bits=bits) > 0.5 for hits in best)
        assert too_many(misses, len(best), 0.05) != holds


@pytest.mark.parametrize("name", ["skewed", "heavy", "atoms"])
def test_typical_documents(name):
    source, trials, random = SOURCES[name], 120, np.random.default_rng(0)
    misses = np.zeros(3)
    for places in random.integers(len(source), size=(trials, 50)):
        lower, upper, left_out = typical_interval(source[places], 0.1, 0.1)
        kept = source[places.min() : places.max() + 1]
        misses += [kept.mean() < lower, kept.mean() > upper, 1 - len(kept) / len(source) > left_out]
    assert not any(too_many(count, trials, 0.1) for count in misses)
    assert misses[2] > 0.03 * trials, "the share is exact, so it must fail now and then"


@pytest.mark.parametrize("name", SOURCES)
def test_all_lines_of_a_comparison_and_an_evaluation_hold_together(name):
    """A's loss is B's less the source's value, and the cap cuts the heavy tail."""
    leads, cap, delta, trials = SOURCES[name], 4.0, 0.3, 20
    losses = np.column_stack([(2 - leads).clip(0), np.full(len(leads), 2.0)])
    capped, lengths = 2 - losses[:, 0].clip(max=cap), 1 + np.arange(len(leads)) % 5
    hits = np.where(leads > 0.005, lengths, 0)[:, None, None] * np.ones(3)
    lines = lines_with_base(Asked(delta=delta, has_marks=True), 16, True)

    def scores(rows):
        own = -losses[rows, :1] * lengths[rows, None]
        return Scores(
            lengths[rows], log2_probs=own, ranking_hits=hits[rows], rival_losses=losses[rows]
        )

    plain = [*lines.plain.values(), *(only for (only,) in lines.ranked.values())]
    means, misses = [line.values(scores(slice(None))).mean() for line in plain], np.zeros(2)
    for rows in np.random.default_rng(0).integers(len(leads), size=(trials, 60)):
        found = outcome_of(losses[rows], cap, "bits", delta, kind="models")
        sample, kept = GaffkeSample.of(scores(rows)), capped[rows.min() : rows.max() + 1]
        improvement = improvement_of(lines, sample)
        compared = [
            found.difference.lower <= capped.mean() <= found.difference.upper,
            found.wins["A"].lower <= np.mean(leads > 0),
            found.wins["B"].lower <= np.mean(leads < 0),
        ]
        evaluated = [
            line.decompose(sample).bound >= x for line, x in zip(plain, means, strict=True)
        ]
        evaluated.append(improvement.bound <= capped.mean())
        for held, typical in ((compared, found.typical), (evaluated, improvement.typical)):
            held.append(typical.lower <= kept.mean() <= typical.upper)
            held.append(1 - len(kept) / len(leads) <= typical.left_out)
        misses += [not all(compared), not all(evaluated)]
    assert misses.max() <= delta * trials


@pytest.mark.parametrize("infinite", [0.01, 0.1])
def test_a_divergence_that_is_sometimes_infinite(infinite):
    source, misses = np.where(1 - infinite > GRID, (1 - GRID) ** -1.5, np.inf), np.zeros(2)
    for places in np.random.default_rng(0).integers(len(source), size=(60, 50)):
        found = divergence_of(source[places], {"kl": 0.2, "kl_left_out": 0.2})
        kept = source[places.min() : places[np.isfinite(source[places])].max() + 1]
        left_out = 1 - len(kept) / len(source)
        misses += [not found.lower <= kept.mean() <= found.upper, left_out > found.left_out]
    assert misses.max() <= 0.2 * 60


def test_every_table_of_shares_sums_to_delta():
    asked = Asked("document", "ladder", 0.05)
    tables = [paired_shares(kind, 0.05) for kind in ("models", "scores", "charged")]
    tables += [engine_lines(asked, 500, True, has_base).shares for has_base in (False, True)]
    tables += [engine_lines(asked, 500, True, True, bits=11).shares]
    assert [sum(table.values()) for table in tables] == pytest.approx([0.05] * 6)
