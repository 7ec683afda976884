"""The inequalities, as pure functions on arrays. `docs/theory.md` has the proofs.

Each loads on first use, as a certificate rests on only one.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boundlm.bounds.betting import mean_lower_bound
    from boundlm.bounds.gaffke import gaffke_lower_bound, gaffke_upper_bound
    from boundlm.bounds.hoeffding import hoeffding_bound
    from boundlm.bounds.typical import typical_interval

_HOMES = {
    "gaffke_lower_bound": "gaffke",
    "gaffke_upper_bound": "gaffke",
    "hoeffding_bound": "hoeffding",
    "mean_lower_bound": "betting",
    "typical_interval": "typical",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
