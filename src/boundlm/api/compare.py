"""`compare` and `rank`: which of two or more models is better."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from boundlm.api.evaluating.inputs import Inputs, copy_name, is_model_file
from boundlm.api.evaluating.options import ByDocument, Confidence, EngineOptions, Limits
from boundlm.api.evaluating.outputs import outputs_of
from boundlm.api.options import Execution, Unseen
from boundlm.core.certificate.comparison import MOST_MODELS, Comparison, Ranking
from boundlm.core.claims.scores import needed
from boundlm.core.comparing import contest
from boundlm.core.gate import gated
from boundlm.corpus.reading import Reading, Source
from boundlm.support.errors import InputError
from boundlm.support.keywords import public


@gated
@public
def compare(
    a: Any,
    b: Any,
    corpus: Source,
    out: str | Path | None = None,
    *,
    question: Confidence,
    unseen: Unseen,
    engine: EngineOptions,
    limits: Limits,
    tables: ByDocument,
    reading: Reading,
    execution: Execution,
) -> Comparison:
    """Prove which of two models is better on fresh documents, and by how much.

    Each is a model that `evaluate` takes and that never saw the corpus, or a boundlm model file or
    run, which may have and is charged its bits. On its own corpus, an adapter that is proved by
    replay is compared on the documents that prove it. `b` is the reference for the KL divergence.
    The result's `by_document` is a table of each document's losses.
    """
    models, given = (a, b), [corpus, a, b, unseen.trained_on]
    inputs = Inputs(corpus, reading, unseen, execution.device, limits.unlimited)
    with outputs_of("compare", out, tables, execution, given) as outputs:
        openers, draws = inputs.entered(models, engine, question)
        found = contest.compare(openers, outputs.work, draws)
        scores, losses = found.scores, needed(found.scores.rival_losses)
        capped = losses.clip(0, found.claim.difference.cap)
        figures = {
            "loss_a": losses[:, 0],
            "loss_b": losses[:, 1],
            "difference": capped[:, 1] - capped[:, 0],
            "agreement": scores.agreements,
            "kl": scores.divergences,
        }
        return outputs.publish(found.claim, found.entrants[0].corpus, scores, figures, inputs.files)


@gated
@public
def rank(
    models: Sequence[Any],
    corpus: Source,
    out: str | Path | None = None,
    *,
    question: Confidence,
    unseen: Unseen,
    engine: EngineOptions,
    limits: Limits,
    tables: ByDocument,
    reading: Reading,
    execution: Execution,
) -> Ranking:
    """Bound the difference of every pair of models, and name those that none is proved to beat.

    They are as for `compare`. Each is scored once, and only one is loaded at a time.
    """
    if not (isinstance(models, list | tuple) and 2 <= len(models) <= MOST_MODELS):
        raise InputError(f"A ranking takes a list of 2 to {MOST_MODELS} models: repeat --model.")
    inputs = Inputs(corpus, reading, unseen, execution.device, limits.unlimited)
    copies = [copy_name(index) for index, model in enumerate(models) if is_model_file(model)]
    given = [corpus, models, unseen.trained_on]
    with outputs_of("rank", out, tables, execution, given, copies) as outputs:
        openers, draws = inputs.entered(models, engine, question)
        found = contest.rank(openers, outputs.work, draws)
        scores, names = found.scores, found.claim.names
        figures = dict(zip(names, needed(scores.rival_losses).T, strict=True))
        return outputs.publish(found.claim, found.entrants[0].corpus, scores, figures, inputs.files)
