"""Phrases that all results share."""

import re
from collections.abc import Iterable, Sequence

from boundlm.core.certificate.assumptions import called, quoted
from boundlm.core.certificate.comparison import Comparison, Ranking
from boundlm.core.certificate.record import Certificate, CorpusSummary, ModelSummary

Result = Certificate | Comparison | Ranking


def subjects_of(result: Result) -> tuple[Sequence[ModelSummary], CorpusSummary]:
    if isinstance(result, Certificate):
        return [result.model], result.corpus
    return result.models, result.corpora[0]


def listed(items: Iterable[str], word: str = "and") -> str:
    *first, last = items
    return f"{', '.join(first)} {word} {last}" if first else last


def name_of(model: ModelSummary) -> str:
    """Two copies of one model may differ only in how they are run."""
    if model.name is None:
        return f"the {'adapter' if model.replay else 'model file'} {model.sha256[:8]}"
    name, how = called(model.name), model.quantisation or model.dtype or "float32"
    if model.subfolder:
        name += f" (subfolder {quoted(model.subfolder)})"
    if not re.fullmatch(r"[\w-]{1,30}( [\w-]{1,40})?", how, re.ASCII):
        how = quoted(how)  # config.json may say anything.
    return name if how in ("float32", "unknown") else f"{name} in {how}"


def reads_bytes(model: ModelSummary) -> bool:
    return model.tokenizer == "bytes" and not model.tokenizer_sha256


def loss_unit(model: ModelSummary) -> str:
    return "bits per byte" if reads_bytes(model) else "bits per token"


def fresh_documents(corpus: CorpusSummary) -> str:
    """Which documents a claim is about, and which of their tokens."""
    said = f"fresh documents like those in {repr(corpus.name) if corpus.name else 'the corpus'}"
    copies = "copy" if corpus.copies_left_out == 1 else "copies"
    counts = {copies: corpus.copies_left_out, "given as seen in training": len(corpus.seen or ())}
    if gone := [f"{count:,} {kind}" for kind, count in counts.items() if count]:
        said += f" (leaving out {listed(gone)})"
    if corpus.scored_tokens in (None, corpus.tokens):
        return said
    part = "completions" if corpus.reading.prompt else "scored tokens"
    part = "assistant's turns" if corpus.reading.score == "assistant" else part
    return f"{said}, counting the {part} only"


def conditions_of(claim: Result) -> list[str]:
    """What is taken on trust comes first, and what only describes the claim follows."""
    corpus = subjects_of(claim)[1]
    scored = f"{claim.scored:,} random draws" if claim.subsampled else "all"
    counts = f"Of {corpus.documents:,} documents ({corpus.tokens:,} tokens), {scored} were scored."
    return sorted([*claim.assumptions, counts], key=lambda x: not x.startswith("Assumes"))


def is_warning(condition: str) -> bool:
    return condition.startswith("Warning: ")


def warnings_of(claim: Result) -> list[str]:
    return [*filter(is_warning, claim.assumptions)]
