"""`evaluate`: a certificate for a model that the user already has."""

from pathlib import Path
from typing import Any

from boundlm.api.evaluating.inputs import Inputs, is_model_file
from boundlm.api.evaluating.options import ByDocument, Confidence, EngineOptions, is_checkpoint
from boundlm.api.evaluating.outputs import outputs_of
from boundlm.api.options import Execution, Unseen
from boundlm.core.certificate.issuing import issue
from boundlm.core.certificate.record import Certificate, Holdout
from boundlm.core.claims.scores import needed
from boundlm.core.comparing.improvement import TunedSubject, beside_base
from boundlm.core.engine_subject import EngineSubject
from boundlm.core.gate import gated
from boundlm.corpus.reading import Reading, Source
from boundlm.engines.loading import open_engine
from boundlm.support.errors import InputError
from boundlm.support.keywords import public
from boundlm.support.progress import remark


def _subject(
    model: Any, base: Any, device: Any, options: dict[str, Any], is_templated: bool
) -> EngineSubject:
    if is_model_file(model):
        raise InputError(
            f"{model} is a boundlm model. Use `boundlm certify`, which charges its bits, or "
            "evaluate what `boundlm export` writes."
        )
    named = [x for x in (model, base) if isinstance(x, str | Path)]
    if base is not None and (is_model_file(base) or not all(map(is_checkpoint, named))):
        raise InputError("--base is between models that transformers runs. Use `boundlm compare`.")
    engine = open_engine(model, device=device, base=base, **options)
    rival = engine.base
    if rival is None and base is not None:
        # One precision is stated, so a saved base is run in it too.
        own = {"dtype": engine.pins["dtype"]}
        settings = own if is_checkpoint(base) else {"tokenizer": engine.tokenizer}
        rival = open_engine(base, device=device, **settings)
    if rival is None:
        return EngineSubject(engine)
    subject = beside_base(engine, rival, is_templated)
    if not isinstance(subject, TunedSubject):
        advice = "The model and its base have different tokenizers. Use `boundlm compare`."
        if base is not None:
            raise InputError(advice)
        remark(f"No improvement is claimed. {advice}")
    return subject


@gated
@public
def evaluate(
    model: Any,
    corpus: Source,
    out: str | Path | None = None,
    *,
    base: Any = None,
    question: Confidence,
    unseen: Unseen,
    engine: EngineOptions,
    tables: ByDocument,
    reading: Reading,
    execution: Execution,
) -> Certificate:
    """Certify a model as it is, on documents that it never saw.

    It is a Hugging Face name or folder, a peft adapter, a `.gguf` file, `server:NAME`, or a model
    in memory with its `tokenizer`. For an adapter, or with `base`, this also proves how much better
    it is than that base. The result's `by_document` is a table of each document's loss.
    """
    (options,), given = engine.for_each([model]), [corpus, model, base, unseen.trained_on]
    with outputs_of("evaluate", out, tables, execution, given) as outputs:
        subject = _subject(model, base, execution.device, options, reading.score == "assistant")
        inputs = Inputs(corpus, reading, unseen, execution.device)
        documents = inputs.documents(subject.tokenizer, model)
        issued = issue(subject, outputs.work, documents, question, Holdout.counted())
        scores = issued.sample.scores
        figures = {"loss": -needed(scores.log2_probs)[:, -1] / scores.lengths}
        if (pair := scores.rival_losses) is not None and (gain := issued.lines.over_base):
            figures = {"loss": pair[:, 0], "base_loss": pair[:, 1]}
            figures["difference"] = 0 - gain.values(scores)
        return outputs.publish(issued.certificate, documents, scores, figures, {})
