"""The published bounds: Lotfi et al., arXiv 2312.17173 (documents) and 2407.18158 (tokens)."""

import math

from boundlm.bounds.checks import check_at_least, check_delta


def smoothed_range(vocabulary: int, alpha: float) -> float:
    """The range in bits of the loss of `(1 - alpha) p + alpha / V`."""
    return math.log2(1 + (1 - alpha) * vocabulary / alpha)


def hoeffding_terms(
    width: float, bits: float, m: int, n: int | None, delta: float, *, tokens: bool = False
) -> tuple[float, float]:
    """What the message and the subsample each add to the measured risk.

    With `tokens` this is Azuma's inequality, and `m` is itself random.
    """
    check_at_least("width", width, 0)
    check_at_least("bits", bits, 1)
    check_at_least("m", m, 1)
    check_delta(delta)
    prior_nats = bits * math.log(2) + 2 * math.log(bits)
    if tokens:
        prior_nats += math.log(m) + math.log(m + 1)
    if n is None:
        return width * math.sqrt((prior_nats - math.log(delta)) / (2 * m)), 0.0
    check_at_least("n", n, 1)
    share = n / (n + m)
    if tokens:
        # The union over all m > n spends up to delta / (n + 1), whatever m turns out to be,
        # so the subsample may never take more than the rest.
        check_at_least("m", m, n + 1)
        share = max(share, 1 / (n + 1))
    return (
        width * math.sqrt((prior_nats - math.log(share * delta)) / (2 * m)),
        width * math.sqrt(-math.log((1 - share) * delta) / (2 * n)),
    )


def hoeffding_bound(
    risk: float, width: float, bits: float, m: int, n: int | None = None, delta: float = 0.05
) -> float:
    """An upper bound on the true risk that holds with probability `1 - delta`.

    `risk` is the mean loss, whose range is `width`, of a model of `bits` bits: over all `m`
    independent documents, or over `n` drawn from them with replacement.
    """
    check_at_least("risk", risk, 0)
    return risk + sum(hoeffding_terms(width, bits, m, n, delta))
