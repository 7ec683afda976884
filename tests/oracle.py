"""The formulas of docs/theory.md once more, in mpmath, sharing no code with the package."""

from collections import Counter

from mpmath import expm1, fsum, log, log1p, mp, mpf, sqrt

mp.dps = 25
SHIFTS = [mpf(2) ** (mpf(j) / 2) for j in range(-24, 40)]


def softened_means(values):
    counts = Counter(map(float, values))
    return [
        fsum(count * t * log1p(y / t) for y, count in counts.items()) / len(values) for t in SHIFTS
    ]


def charged(means, bits, delta, m):
    charge = (bits * log(2) + log(64 / mpf(delta))) / m
    return max(0, *(t * expm1(z / t - charge) for z, t in zip(means, SHIFTS, strict=True)))


def lower_bound(values, bits, delta):
    return charged(softened_means(values), bits, delta, len(values))


def subsampled_lower_bound(values, bits, delta, m):
    counts, n = Counter(map(float, values)), len(values)
    assured = []
    for outer in SHIFTS:
        softened = [(outer * log1p(y / outer), count) for y, count in counts.items()]
        means = [fsum(count * t * log1p(z / t) for z, count in softened) / n for t in SHIFTS]
        assured.append(charged(means, 0, delta / 128, n))
    return charged(assured, bits, delta / 2, m)


def hoeffding(risk, width, bits, m, n, delta, tokens=False):
    prior = bits * log(2) + 2 * log(bits) + (log(m * (m + 1)) if tokens else 0)
    if n is None:
        return risk + width * sqrt((prior - log(delta)) / (2 * m))
    s = max(mpf(n) / (n + m), mpf(1) / (n + 1) if tokens else 0)
    message = sqrt((prior - log(s * delta)) / (2 * m))
    return risk + width * (message + sqrt(-log((1 - s) * delta) / (2 * n)))
