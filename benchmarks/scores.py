"""The width of `certify_scores` over Student's, and its time on a million scores."""

import time

import numpy as np

from boundlm import certify_scores

random = np.random.default_rng(0)
first = np.arange(1000) < 800
second = (np.arange(1000) >= 50) & (np.arange(1000) < 820)
for name, found, values in (
    ("one system", certify_scores(first).mean, first),
    ("paired", certify_scores(first, second).difference, 1.0 * first - second),
):
    students = 2 * 1.9623 * values.std(ddof=1) / 1000**0.5
    print(f"{name}, 1,000 answers: {(found.upper - found.lower) / students:.3f} of Student's width")

graded = random.random((2, 10**6))
for name, pair in (("right or wrong", graded < 0.8), ("graded", graded)):
    for systems in (pair[:1], pair):
        start = time.perf_counter()
        certify_scores(*systems)
        print(f"{name}, {len(systems)} x a million: {time.perf_counter() - start:.1f} s")
