"""Phrases that a certificate and a comparison share."""

from collections.abc import Iterable, Mapping, Sequence

from boundlm.core.certificate.record import Claim, CorpusSummary, ModelSummary
from boundlm.report.summary import Section

_WARNING = "Warning: "


def listed(items: Iterable[str], word: str = "and") -> str:
    *first, last = items
    return f"{', '.join(first)} {word} {last}" if first else last


def reads_bytes(model: ModelSummary) -> bool:
    return model.tokenizer == "bytes" and not model.tokenizer_sha256


def loss_unit(model: ModelSummary) -> str:
    return "bits per byte" if reads_bytes(model) else "bits per token"


def corpus_name(corpus: CorpusSummary) -> str:
    return corpus.name or "the corpus"


def fresh_documents(corpus: CorpusSummary) -> str:
    return f"fresh documents like those in {corpus_name(corpus)}"


def scored_part(corpus: CorpusSummary) -> str:
    """What follows a loss in a sentence, if some tokens were given and not scored."""
    if corpus.scored_tokens in (None, corpus.tokens):
        return ""
    if corpus.reading.score == "assistant":
        return ", counting the assistant's turns only"
    if corpus.reading.prompt:
        return ", counting the completions only and not their prompts"
    return ", counting the scored tokens only"


def counts(claim: Claim, corpus: CorpusSummary) -> str:
    """How much evidence there is, and where any draws came from."""
    tokens = f"{corpus.tokens:,} tokens"
    if scored_part(corpus):
        tokens += f", of which {corpus.tokens - (corpus.scored_tokens or 0):,} are only read"
    start = f"{corpus.documents:,} documents ({tokens})"
    if not claim.subsampled:
        return f"{start}, all of them scored."
    start += f", from which {claim.scored:,} random draws were scored."
    if claim.fresh:
        return f"{start} The draws come from the system's entropy."
    return f"{start} The draws come from a hash; `boundlm verify --fresh` does without them."


def warnings_of(claim: Claim) -> list[str]:
    return [line for line in claim.assumptions if line.startswith(_WARNING)]


def assumptions_of(claim: Claim) -> list[str]:
    """Those that are not warnings."""
    return [line for line in claim.assumptions if not line.startswith(_WARNING)]


def spelled(words: Mapping[str, Sequence[tuple[str, float]]]) -> Section:
    sums = [
        f"{label} = " + (" ".join(f"{size:+g} {word!r}" for word, size in terms) or "0")
        for label, terms in words.items()
    ]
    text = "A document gets the label whose sum of words it is most like, give or take a bias."
    return Section("The classifier's words", text, points=sums)
