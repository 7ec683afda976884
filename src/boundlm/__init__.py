"""Prove that a language model generalizes.

The names below are the public interface, with `boundlm.bounds`. They load on first use, so that
importing the package costs nothing and `verify` brings in no training code.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from boundlm.errors import BoundlmError, InputError, VerificationError

if TYPE_CHECKING:
    from boundlm.certificate.comparison import Comparison
    from boundlm.certificate.record import Certificate
    from boundlm.interop.compress import compress
    from boundlm.interop.export import export
    from boundlm.opening import inspect, load
    from boundlm.pipeline.certifying import certify
    from boundlm.pipeline.evaluating import compare, evaluate
    from boundlm.pipeline.preparing import prepare
    from boundlm.pipeline.running import demo, run, train
    from boundlm.scores import certify_scores
    from boundlm.studies.running import study
    from boundlm.verifying import verify

__all__ = [
    "BoundlmError",
    "Certificate",
    "Comparison",
    "InputError",
    "VerificationError",
    "certify",
    "certify_scores",
    "compare",
    "compress",
    "demo",
    "evaluate",
    "export",
    "inspect",
    "load",
    "prepare",
    "run",
    "study",
    "train",
    "verify",
]

_HOMES = {
    "Certificate": "certificate.record",
    "Comparison": "certificate.comparison",
    "certify": "pipeline.certifying",
    "certify_scores": "scores",
    "compare": "pipeline.evaluating",
    "evaluate": "pipeline.evaluating",
    "compress": "interop.compress",
    "demo": "pipeline.running",
    "export": "interop.export",
    "inspect": "opening",
    "load": "opening",
    "prepare": "pipeline.preparing",
    "run": "pipeline.running",
    "study": "studies.running",
    "train": "pipeline.running",
    "verify": "verifying",
}


def __getattr__(name: str) -> Any:
    if name == "bounds":
        return import_module("boundlm.bounds")
    if name not in _HOMES:
        raise AttributeError(f"module 'boundlm' has no attribute {name!r}")
    return getattr(import_module(f"boundlm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "bounds"]
