"""The commands for models that the user already has."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import boundlm
from boundlm.api.evaluating.options import ByDocument, EngineOptions, Limits
from boundlm.api.options import Confidence, Execution, Unseen
from boundlm.cli.options import Corpus, Json, flags
from boundlm.cli.passing import recheck, show, source
from boundlm.core.gate import Gate
from boundlm.corpus.reading import Reading

Out = Annotated[
    Path | None, Parameter(help="Write the certificate, the scores and the report to this folder.")
]
_SHARED = (Confidence, Unseen, Gate, EngineOptions, ByDocument, Reading, Execution)


@flags(*_SHARED)
def evaluate(
    model: str,
    /,
    *corpus: Corpus,
    base: str | None = None,
    out: Out = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Certify a model that you already have, on documents that it never saw.

    Parameters
    ----------
    model
        A Hugging Face name, a model's or adapter's folder, a .gguf file, or server:NAME.
    base
        Also prove how much better it is than this model (default: an adapter's own base).
    """
    show(
        lambda: boundlm.evaluate(model, source(corpus), out, base=base, **options),
        json,
        recheck(out, corpus),
    )


@flags(*_SHARED, Limits)
def compare(
    a: str, b: str, /, *corpus: Corpus, out: Out = None, json: Json = False, **options: Any
) -> None:
    """Prove which of two models is better, and by how much.

    Parameters
    ----------
    a
        A model that `evaluate` takes, a .blm file or a run's folder.
    b
        The model to compare it with, such as the original.
    """
    show(lambda: boundlm.compare(a, b, source(corpus), out, **options), json, recheck(out, corpus))


@flags(*_SHARED, Limits)
def rank(
    *corpus: Corpus,
    model: Annotated[list[str], Parameter(consume_multiple=False)],
    out: Out = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Compare several models, and name those that none is proved to beat.

    Parameters
    ----------
    model
        A model that `compare` takes. Repeat it for each.
    """
    show(lambda: boundlm.rank(model, source(corpus), out, **options), json, recheck(out, corpus))
