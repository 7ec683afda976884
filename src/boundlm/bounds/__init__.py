"""The inequalities, as pure functions on arrays. `docs/theory.md` has the proofs."""

from boundlm.bounds.betting import mean_lower_bound
from boundlm.bounds.gaffke import gaffke_lower_bound, gaffke_upper_bound, typical_interval
from boundlm.bounds.hoeffding import hoeffding_bound

__all__ = [
    "gaffke_lower_bound",
    "gaffke_upper_bound",
    "hoeffding_bound",
    "mean_lower_bound",
    "typical_interval",
]
