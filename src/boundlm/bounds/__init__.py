"""The inequalities, as pure functions on arrays. `docs/theory.md` has the proofs.

Each loads on first use, as a certificate rests on only one.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = {"hoeffding_bound": "hoeffding", "mean_lower_bound": "betting"}.get(name, "gaffke")
    return getattr(import_module(f"{__name__}.{home}"), name)
