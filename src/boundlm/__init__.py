"""Prove that a language model generalizes.

The names below are the public interface, with `boundlm.bounds`. They load on first use, so that
importing the package costs nothing and `verify` brings in no training code.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from boundlm.support.errors import BoundlmError, InputError, VerificationError

if TYPE_CHECKING:
    from boundlm.api.certify import certify
    from boundlm.api.certify_scores import certify_scores
    from boundlm.api.compare import compare, rank
    from boundlm.api.compress import compress
    from boundlm.api.evaluate import evaluate
    from boundlm.api.export import export
    from boundlm.api.load import inspect, load
    from boundlm.api.prepare import prepare
    from boundlm.api.run import demo, run, train
    from boundlm.api.scores import scores
    from boundlm.api.sublora.message import decode, encode
    from boundlm.api.sublora.wrapper import sublora
    from boundlm.api.verify import verify
    from boundlm.core.certificate.comparison import Comparison, Ranking
    from boundlm.core.certificate.record import Certificate
    from boundlm.studies.running import study

_NAMES = {
    "api.compare": ("compare", "rank"),
    "api.load": ("inspect", "load"),
    "api.run": ("demo", "run", "train"),
    "api.sublora.message": ("decode", "encode"),
    "api.sublora.wrapper": ("sublora",),
    "core.certificate.comparison": ("Comparison", "Ranking"),
    "core.certificate.record": ("Certificate",),
    "studies.running": ("study",),
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}
_HOMES |= {x: f"api.{x}" for x in ("certify", "certify_scores", "compress", "evaluate", "export")}
_HOMES |= {x: f"api.{x}" for x in ("prepare", "scores", "verify")}
__all__ = ["BoundlmError", "InputError", "VerificationError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "bounds":
        return import_module("boundlm.bounds")
    if name not in _HOMES:
        raise AttributeError(f"module 'boundlm' has no attribute {name!r}")
    import_module("boundlm.api")  # It lets a notebook show the records.
    return getattr(import_module(f"boundlm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "bounds"]
