"""The inequalities, as pure functions on arrays. `docs/theory.md` has the proofs."""

from boundlm.bounds.betting import mean_lower_bound
from boundlm.bounds.hoeffding import hoeffding_bound

__all__ = ["hoeffding_bound", "mean_lower_bound"]
