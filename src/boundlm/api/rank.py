"""`rank`: several models, and those that none is proved to beat."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from boundlm.api.evaluating.inputs import Inputs, copy_name, is_model_file
from boundlm.api.evaluating.options import ByDocument, EngineOptions, Limits
from boundlm.api.evaluating.outputs import outputs_of, table_of
from boundlm.api.options import Confidence, Execution, Unseen
from boundlm.core.certificate.ranking import MOST_MODELS, Ranking
from boundlm.core.claims.scores import needed
from boundlm.core.comparing import contest
from boundlm.core.gate import gated
from boundlm.corpus.reading import Reading, Source
from boundlm.support.errors import InputError
from boundlm.support.keywords import public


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
    given, draws = [corpus, models, unseen.trained_on], contest.Draws(question, bool(copies))
    with outputs_of("rank", out, tables, execution, given, copies) as outputs:
        found = contest.rank(inputs.openers(models, engine), outputs.work, draws)
        figures = dict(zip(found.claim.names, needed(found.scores.rival_losses).T, strict=True))
        table = table_of(found.entrants[0].corpus, found.scores, figures)
        return outputs.publish(found.claim, found.scores, table, inputs.files)
