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

_HOMES = {
    "Certificate": "core.certificate.record",
    "Comparison": "core.certificate.comparison",
    "Ranking": "core.certificate.comparison",
    "certify": "api.certify",
    "certify_scores": "api.certify_scores",
    "compare": "api.compare",
    "evaluate": "api.evaluate",
    "compress": "api.compress",
    "decode": "api.sublora.message",
    "encode": "api.sublora.message",
    "demo": "api.run",
    "export": "api.export",
    "inspect": "api.load",
    "load": "api.load",
    "prepare": "api.prepare",
    "rank": "api.compare",
    "run": "api.run",
    "scores": "api.scores",
    "study": "studies.running",
    "sublora": "api.sublora.wrapper",
    "train": "api.run",
    "verify": "api.verify",
}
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
