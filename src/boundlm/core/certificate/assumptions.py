"""What a certificate takes on trust. The codes are format; the sentences may be reworded."""

from collections.abc import Iterator
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from boundlm.core.certificate.record import Certificate, CorpusSummary, ModelSummary
from boundlm.corpus.reading import Reading

Assumed = Iterator[tuple[str | None, str]]
"""Pairs of a code and a sentence. What depends on how a file was saved has no code."""

ON_TRUST = {
    "causal-on-trust": "Warning: boundlm cannot hold this family of models to reading only earlier "
    "tokens. The claim trusts that its weights were not built to look ahead.",
    "stateless-on-trust": "Warning: boundlm cannot hold this family of models to reading each "
    "document by itself. The claim trusts that it keeps nothing from one to the next.",
}
_LISTED_LABELS = 20


def is_local(name: str) -> bool:
    return PurePosixPath(name).is_absolute() or PureWindowsPath(name).is_absolute()


def spelt_options(reading: Reading) -> str:
    chosen = reading.model_dump(exclude_defaults=True)
    return ", ".join(f"--{key.replace('_', '-')} {value!r}" for key, value in chosen.items())


def about_the_corpus(
    corpus: CorpusSummary, unit: str = "document", is_classified: bool = False
) -> Assumed:
    for warning in corpus.warnings:
        yield None, f"Warning: {warning.rstrip('.')}."
    if unit == "document":
        yield (
            "independent-documents",
            (
                "The documents are independent draws from one source, and the claim is about fresh "
                "documents from that source."
            ),
        )
    else:
        yield (
            "next-token",
            (
                "The claim is about a freshly drawn next token given all the corpus before it, "
                "averaged over the corpus's positions. It is not about fresh documents. Only if "
                "the documents are independent does it mean: given its own document so far."
            ),
        )
    if corpus.duplicates:
        yield (
            "duplicates",
            (
                f"Exact duplicates were kept: {corpus.duplicates:,}. If they are copies and not "
                "chance repeats, the documents are not independent."
            ),
        )
    if options := spelt_options(corpus.reading):
        yield None, f"The claim is about the documents that these options make: {options}."
    if corpus.reading.group is not None:
        yield (
            "grouped",
            f"Rows that share a {corpus.reading.group!r} were joined into one document.",
        )
    left_out = {
        "malformed rows": corpus.bad_rows,
        "documents with no token to score": corpus.unscored_documents,
    }
    for kind, count in left_out.items():
        if count:
            yield None, f"Warning: left out, and not covered by the claim: {count:,} {kind}."
    if corpus.undecodable and not is_classified:
        sentence = (
            f"Warning: the tokens of {corpus.undecodable:,} documents do not spell their text "
            "again. Claims per token are about those tokens. Per byte, such a document counts as "
            "a blind guess, and as a loss to any rival that can spell it."
        )
        yield "undecodable", sentence


def handicapped(handicaps: tuple[str, ...]) -> str:
    return (
        f"Warning: the figures for the base are those of a handicapped base: it "
        f"{'; it '.join(handicaps)}. The base as published may be better than this model."
    )


def _pinned(name: str, revision: str | None) -> str:
    return name if revision is None else f"{name} (revision {revision[:12]})"


def about_the_model(model: ModelSummary, is_enforced: bool, handicaps: tuple[str, ...]) -> Assumed:
    if model.name is not None:
        yield (
            "model-unseen",
            (
                f"The model {_pinned(model.name, model.revision)} never saw these documents, and "
                "was chosen without them."
            ),
        )
    else:
        for kind, name in (("tokenizer", model.tokenizer), ("base", model.base)):
            if name and is_local(name):
                yield (
                    f"local-{kind}",
                    (
                        f"Warning: the {kind} {name} is local and is not charged for. If it was "
                        "fitted to this corpus, the certificate is void."
                    ),
                )
        if model.tokenizer_sha256:
            yield (
                "tokenizer-fixed",
                f"The tokenizer {_pinned(model.tokenizer, model.tokenizer_revision)} was fixed "
                "without this corpus.",
            )
    if model.base:
        yield (
            "base-unseen",
            f"The base {_pinned(model.base, model.base_revision)} never saw this corpus, and was "
            "chosen without it.",
        )
    if model.name is not None and model.base and is_local(model.base):
        yield "local-base", f"Warning: the base {model.base} is local, so it may be any model."
    if model.name is not None and model.windows is not None:
        tokens = f"{model.windows.context:,} tokens at a time"
        yield None, f"{model.name} is read {tokens}. On longer documents it might do better."
    if model.name is not None and is_local(model.name):
        yield None, f"{model.name} is a local path, which says nothing of what model lies there."
    if model.made_for not in (None, model.base):
        sentence = (
            f"Warning: the adapter {model.name} was made for {model.made_for}, but is scored on "
            f"{model.base}. On its own base it may be another model."
        )
        yield "other-base", sentence
    if handicaps:
        yield "handicapped-base", handicapped(handicaps)
    if not is_enforced:
        code = "stateless-on-trust" if model.labels else "causal-on-trust"
        yield code, ON_TRUST[code]
    if model.label_bits:
        yield (
            "labels-charged",
            (
                "A label occurs once or never, so the labels' names are charged "
                f"{model.label_bits:,} bits. A fresh document with any other label counts as an "
                "error."
            ),
        )
    elif model.labels:
        more = ", ..." * (len(model.labels) > _LISTED_LABELS)
        yield (
            "labels-fixed",
            (
                f"The set of labels ({', '.join(model.labels[:_LISTED_LABELS])}{more}) was fixed "
                "without this corpus. A fresh document with any other label counts as an error."
            ),
        )


def about_the_question(subsampled: bool, fresh: bool) -> Assumed:
    yield (
        "question-fixed",
        (
            "The confidence, the kind and format of claim, the numbers of documents held out and "
            "drawn, and the division into documents were fixed without looking at this corpus."
        ),
    )
    if subsampled and not fresh:
        yield (
            "one-attempt",
            (
                "This is one attempt: the certificate was not picked from several subsampled ones, "
                "unless delta was divided among them. `boundlm verify --fresh` does without this."
            ),
        )


def as_fields(*groups: Assumed) -> dict[str, Any]:
    pairs = list(dict.fromkeys(pair for group in groups for pair in group))
    return {
        "assumptions": tuple(sentence for _, sentence in pairs),
        "assumption_codes": tuple(code for code, _ in pairs if code),
    }


def _about_the_holdout(certificate: Certificate) -> Assumed:
    holdout = certificate.holdout
    if (count := holdout.also_in_corpus) and holdout.file is not None:
        yield (
            None,
            (
                f"Warning: {count:,} of the held-out file's documents are also in the corpus, so "
                "they are not unseen, and the held-out figures leave them out."
            ),
        )
    elif count:
        yield None, f"{count:,} held-out documents have exact copies among the certified ones."


def _about_the_template(certificate: Certificate) -> Assumed:
    model, reading = certificate.model, certificate.corpus.reading
    is_templated = reading.score == "assistant" or reading.special_tokens
    if is_templated and model.base not in (None, model.tokenizer):
        sentence = (
            f"The base is read under the chat template and opening token of {model.tokenizer}. If "
            "that is not its own, it may do better than is shown."
        )
        yield "base-template", sentence


def assumptions(
    certificate: Certificate, is_enforced: bool, handicaps: tuple[str, ...]
) -> dict[str, Any]:
    return as_fields(
        about_the_model(certificate.model, is_enforced, handicaps),
        about_the_corpus(certificate.corpus, certificate.unit, bool(certificate.model.labels)),
        _about_the_template(certificate),
        _about_the_holdout(certificate),
        about_the_question(certificate.subsampled, certificate.fresh),
    )
