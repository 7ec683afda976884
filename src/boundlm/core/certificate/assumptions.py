"""What a certificate takes on trust. The codes are format; the sentences may be reworded.

A condition is one that no code can check. A warning is a reason to doubt one, and fails a gate.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from boundlm.core.certificate.record import Certificate, Claim, CorpusSummary, ModelSummary
from boundlm.corpus.reading import Reading
from boundlm.support.local_copies import is_local

Assumed = Iterator[tuple[str | None, str]]
"""Pairs of a code and a sentence. What depends on how a file was saved has no code."""

_SHOWN_CHARACTERS = 60


class Warned(NamedTuple):
    """A warning that may depend on the verifier's files, so that a certificate need not list it."""

    code: str
    sentence: str

    def __str__(self) -> str:
        return f"Warning: {self.sentence.rstrip('.')} ({self.code})."


def quoted(text: str) -> str:
    """An author's text, set off from ours."""
    return repr(text[:_SHOWN_CHARACTERS] + "..." * (len(text) > _SHOWN_CHARACTERS))


def called(name: str, revision: str | None = None) -> str:
    """Only a name on the Hub is tied to anything. Any other is its author's word."""
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        return quoted(name.replace("\\", "/").rpartition("/")[2] if is_local(name) else name)
    return name if revision is None else f"{name} (revision {revision[:12]})"


def named_like_training(name: str | None) -> list[Warned]:
    said = f"The corpus, {name}, is named like training data. If the model saw it, the claim is"
    warning = Warned("named-train", f"{said} void. To check, give --trained-on")
    return [warning] if re.search("(?<![a-z])train(?![a-z])", (name or "").lower()) else []


def spelt_options(reading: Reading) -> str:
    chosen = reading.model_dump(exclude_defaults=True)
    return ", ".join(f"--{key.replace('_', '-')} {value!r}" for key, value in chosen.items())


def about_the_corpus(
    corpus: CorpusSummary, unit: str = "document", is_classified: bool = False
) -> Assumed:
    yield from map(Warned, corpus.warning_codes or (), corpus.warnings)
    if unit == "document":
        said = "Assumes that the documents are independent draws from one source. The claim is"
        yield "independent-documents", f"{said} about fresh documents from that source."
    else:
        said = (
            "The claim is about a freshly drawn next token given all the corpus before it, "
            "averaged over the corpus's positions. It is not about fresh documents. Only if "
            "the documents are independent does it mean: given its own document so far."
        )
        yield "next-token", said
    if corpus.duplicates:
        said = f"{corpus.duplicates:,} documents that repeat another exactly"
        yield "duplicates", f"Assumes that the {said} do so by chance, and are not copies."
    if options := spelt_options(corpus.reading):
        yield None, f"The claim is about the documents that these options make: {options}."
    if corpus.reading.group is not None:
        said = f"Rows that share a {quoted(corpus.reading.group)} were joined into one document."
        yield "grouped", said
    for kind, count in {
        "documents that the model was trained on": len(corpus.seen or ()),
        "documents with no token to score": corpus.unscored_documents,
    }.items():
        if count:
            yield None, f"Left out, and not covered by the claim: {count:,} {kind}."
    if count := corpus.copies_left_out:
        said = f"Assumes that the copies that were left out ({count:,}) do not repeat by chance."
        yield None, f"{said} The claim is about distinct documents."
    if corpus.bad_rows:  # A chat template can refuse a row, and so choose the documents.
        yield Warned("bad-rows", f"Left out, and not covered: {corpus.bad_rows:,} malformed rows")
    if corpus.undecodable and not is_classified:
        said = (
            f"Warning: the tokens of {corpus.undecodable:,} documents do not spell their text "
            "again. Claims per token are about those tokens. Per byte, such a document counts as "
            "a blind guess, and as a loss to any rival that can spell it."
        )
        yield "undecodable", said


def about_the_model(model: ModelSummary) -> Assumed:
    parts = {"base": model.base} | ({} if model.name else {"tokenizer": model.tokenizer})
    for kind, name in parts.items():
        if name and is_local(name):
            said = f"Warning: the {kind} {called(name)} is local and is not charged for."
            yield f"local-{kind}", f"{said} If it was fitted to this corpus, the claim is void."
    unseen = "never saw these documents, and was chosen without them"
    if model.name is not None:
        name = called(model.name, model.revision)
        name += f", in {quoted(model.subfolder)}," if model.subfolder else ""
        yield "model-unseen", f"Assumes that the model {name} {unseen}."
        if is_local(model.name):
            yield None, f"{name} is a local model. Only its hash says which one it is."
    elif model.tokenizer_sha256:
        name = called(model.tokenizer, model.tokenizer_revision)
        yield "tokenizer-fixed", f"Assumes that the tokenizer {name} was fixed without this corpus."
    if model.base:
        name = called(model.base, model.base_revision)
        yield "base-unseen", f"Assumes that the base {name} {unseen}."
    if model.name is not None and model.windows is not None:
        said = f"{called(model.name)} is read {model.windows.context:,} tokens at a time."
        yield None, f"{said} On longer documents it might do better."
    if model.made_for is not None and model.made_for != model.base:
        said = (
            f"Warning: the adapter was made for {quoted(model.made_for)}, but is scored on "
            f"{called(str(model.base))}. On its own base it may be another model."
        )
        yield "other-base", said


def about_the_question(subsampled: bool, fresh: bool) -> Assumed:
    said = (
        "Assumes that the confidence, the kind and format of claim, the numbers of documents held "
        "out and drawn, and the division into documents were fixed without looking at this corpus."
    )
    yield "question-fixed", said
    if subsampled and not fresh:
        said = (
            "Assumes one attempt: that the certificate was not picked from several subsampled "
            "ones, unless delta was divided among them. `boundlm verify --fresh` does without this."
        )
        yield "one-attempt", said


def about_the_run(certificate: Certificate) -> Assumed:
    model, reading, holdout = certificate.model, certificate.corpus.reading, certificate.holdout
    is_templated = reading.score == "assistant" or reading.special_tokens
    if is_templated and model.base not in (None, model.tokenizer):
        said = f"The base is read under the chat template of {called(model.tokenizer)}."
        yield "base-template", f"{said} If that is not its own, it may do better than is shown."
    if (count := holdout.also_in_corpus) and holdout.file is not None:
        said = f"{count:,} of the held-out file's documents are also in the corpus."
        yield None, f"{said} The held-out figures leave them out."
    elif count:
        yield None, f"{count:,} held-out documents have exact copies among the certified ones."


def as_fields(*groups: Assumed) -> dict[str, Any]:
    sentences, codes, warnings = [], [], []
    for pair in dict.fromkeys(pair for group in groups for pair in group):
        code, sentence = pair
        if isinstance(pair, Warned):
            sentences.append(str(pair))
            warnings.append(pair.code)
            continue
        codes += [code] if code else []
        if code and sentence.startswith("Warning:"):
            sentence = f"{sentence.rstrip('.')} ({code})."
            # Whoever gives a local copy vouches for it. `verify` warns of any other.
            warnings += [] if code.startswith("local-") else [code]
        sentences.append(sentence)
    return {
        "assumptions": tuple(sentences),
        "assumption_codes": tuple(codes),
        "warning_codes": tuple(dict.fromkeys(warnings)) or None,
    }


def with_warnings(claim: Claim, warnings: list[Warned]) -> Any:
    new = list(dict.fromkeys(warnings))
    codes = dict.fromkeys([*(warning.code for warning in new), *(claim.warning_codes or ())])
    sentences = (*map(str, new), *claim.assumptions)
    return claim.changed(assumptions=sentences, warning_codes=tuple(codes) or None)
