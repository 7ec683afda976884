"""`compare`: which of two models is better, and how alike they are."""

from pathlib import Path
from typing import Any

from boundlm.api.evaluating.inputs import Inputs, is_model_file
from boundlm.api.evaluating.options import ByDocument, EngineOptions, Limits
from boundlm.api.evaluating.outputs import outputs_of, table_of
from boundlm.api.options import Confidence, Execution, Unseen
from boundlm.core.certificate.comparison import Comparison
from boundlm.core.claims.scores import needed
from boundlm.core.comparing import contest
from boundlm.core.gate import gated
from boundlm.corpus.reading import Reading, Source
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
    run, which may have and is charged its bits. `b` is the reference for the KL divergence. The
    result's `by_document` is a table of each document's losses.
    """
    models, given = (a, b), [corpus, a, b, unseen.trained_on]
    inputs = Inputs(corpus, reading, unseen, execution.device, limits.unlimited)
    with outputs_of("compare", out, tables, execution, given) as outputs:
        draws = contest.Draws(question, any(map(is_model_file, models)))
        found = contest.compare(inputs.openers(models, engine), outputs.work, draws)
        comparison, scores = found.claim, found.scores
        losses = needed(scores.rival_losses)
        capped = losses.clip(0, comparison.difference.cap)
        figures = {
            "loss_a": losses[:, 0],
            "loss_b": losses[:, 1],
            "difference": capped[:, 1] - capped[:, 0],
            "agreement": scores.agreements,
            "kl": scores.divergences,
        }
        table = table_of(found.entrants[0].corpus, scores, figures)
        return outputs.publish(comparison, scores, table, inputs.files)
