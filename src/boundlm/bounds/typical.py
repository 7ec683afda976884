"""The mean of typical values, with no range: Gaffke's bound between the sample's extremes."""

import numpy as np
from numpy.typing import ArrayLike

from boundlm.bounds.checks import as_numbers
from boundlm.bounds.gaffke import gaffke_lower_bound, gaffke_upper_bound
from boundlm.support.errors import InputError


def typical_interval(
    values: ArrayLike, end_delta: float = 0.0225, share_delta: float = 0.005
) -> tuple[float, float, float]:
    """`(lower, upper, left_out)`, with probability `1 - 2 end_delta - share_delta`, for any range.

    Once some of the source's lowest and highest values are set aside, together at most the share
    `left_out`, the mean of the rest lies in the interval.
    """
    numbers = as_numbers(values)
    if numbers.ndim != 1 or len(numbers) < 3 or not np.isfinite(numbers).all():
        raise InputError("Typical values need a list of at least three finite numbers.")
    ordered = np.sort(numbers)
    least, inner, most = float(ordered[0]), ordered[1:-1], float(ordered[-1])
    # What lies beyond the extremes is Beta(2, n - 1), as is the average of one 1 among n values.
    left_out = gaffke_upper_bound(np.arange(len(ordered)) == 0, 1, share_delta)
    lower = gaffke_lower_bound(inner, least, end_delta)
    return lower, gaffke_upper_bound(inner, most, end_delta), left_out
