"""Certificates of format 1: what they hold, frozen, and what is now known to be wrong in some."""

from typing import Any

from boundlm.core.certificate.assumptions import ON_TRUST, handicapped, is_local
from boundlm.core.certificate.fields import Part
from boundlm.core.certificate.plan import Plan
from boundlm.core.certificate.record import Certificate
from boundlm.predictors.summaries import WHOLE_CORPUS_TOKENS

WARNINGS = ("The text was cut into", "Plain text was cut")
"""How the warnings that reading could give began."""
_KEYS = {
    "Certificate": "format delta unit inequality scored subsampled fresh model corpus holdout "
    "bounds improvement assumptions",
    "ModelSummary": "sha256 bits rungs tokenizer base alpha",
    "RungSummary": "name weight bits loss certified_gain",
    "CorpusSummary": "sha256 documents tokens vocabulary duplicates empty_rows labels reading "
    "warnings",
    "Holdout": "documents unseen file sha256",
    "Bound": "bound empirical held_out random_guess vacuous gap token_entropy majority_class",
    "Gap": "message subsampling confidence",
    "Improvement": "bound empirical",
}


def plan_of(stated: Certificate, names: list[str]) -> Plan:
    """Up to a size, the tables under the first network were scored on every document."""
    if not stated.subsampled:
        return Plan(None)
    tables = [name in ("frequencies", "phrases") for name in names]
    counted = (stated.unit, stated.inequality) == ("document", "ladder")
    counted &= stated.corpus.tokens <= WHOLE_CORPUS_TOKENS
    return Plan(stated.scored, [*tables, False].index(False) * counted)


def _restricted(value: Any) -> Any:
    if isinstance(value, Part):
        kind = type(value)
        return kind(
            **{key: _restricted(getattr(value, key)) for key in _KEYS[kind.__name__].split()}
        )
    if isinstance(value, dict):
        return {key: _restricted(item) for key, item in value.items()}
    return tuple(map(_restricted, value)) if isinstance(value, tuple) else value


def _sentences(found: Certificate) -> tuple[str, ...]:
    model, corpus = found.model, found.corpus
    lines = [f"Warning: {warning.rstrip('.')}." for warning in corpus.warnings]
    if corpus.duplicates:
        lines.append(
            f"Exact duplicates were kept: {corpus.duplicates:,}. If they are copies and not "
            "chance repeats, the documents are not independent."
        )
    for kind, name in (("tokenizer", model.tokenizer), ("base", model.base)):
        if name and is_local(name):
            lines.append(
                f"Warning: the {kind} {name} is local and is not charged for. If it was fitted "
                "to this corpus, the certificate is void."
            )
    if found.unit == "document":
        lines.append(
            "The documents are independent draws from one source, and the claim is about fresh "
            "documents from that source."
        )
    else:
        lines.append(
            "The claim is about a freshly drawn next token given all the corpus before it, "
            "averaged over the corpus's positions. It is not about fresh documents. Only if the "
            "documents are independent does it mean: given its own document so far."
        )
    if model.base:
        lines.append(f"The base {model.base} never saw this corpus, and was chosen without it.")
    if model.tokenizer_sha256:
        lines.append(f"The tokenizer {model.tokenizer} was fixed without this corpus.")
    labels = ", the set of labels" if model.labels else ""
    lines.append(
        f"The confidence, the unit, the inequality{labels}, the numbers of documents held out and "
        "drawn, and the division into documents were fixed without looking at this corpus."
    )
    if found.subsampled:
        lines.append(
            "This is one attempt: the certificate was not picked from several subsampled ones, "
            "unless delta was divided among them."
        )
    return tuple(lines)


def as_written(found: Certificate) -> Certificate:
    """What an honest author's file holds."""
    return _restricted(found).changed(assumptions=_sentences(found))


def corrected(found: Certificate, classes: int, handicaps: tuple[str, ...]) -> Certificate:
    """`as_written`, with what format 1 left unsaid. `classes` is how many occur in the corpus."""
    written, warnings = as_written(found), []
    warnings += [line for line in found.assumptions if line in ON_TRUST.values()]
    if written.improvement and handicaps:
        written = written.changed(improvement=written.improvement.changed(limits=handicaps))
    warnings += [handicapped(handicaps)] if handicaps else []
    if found.model.label_bits:
        line, guess = written.bounds["error"], 1 - 1 / classes
        line = line.changed(random_guess=guess, vacuous=line.bound >= guess)
        written = written.changed(bounds={"error": line})
        warnings.append(
            f"Warning: some of the model's {len(found.model.labels or ()):,} labels occur once or "
            "never, and their names are not charged, which can make the bound false. Random "
            f"guessing is counted here among the {classes:,} classes that occur"
            + (", and among those the bound is vacuous." if line.vacuous else ".")
        )
    return written.changed(assumptions=(*warnings, *written.assumptions))
