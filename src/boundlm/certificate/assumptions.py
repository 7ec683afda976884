"""What a certificate takes on trust. `verify` compares these sentences, so they are format."""

from pathlib import PurePosixPath, PureWindowsPath

from boundlm.certificate.question import Question
from boundlm.certificate.record import CorpusSummary
from boundlm.codec.message import Given


def _is_local(name: str) -> bool:
    return PurePosixPath(name).is_absolute() or PureWindowsPath(name).is_absolute()


def assumptions(
    question: Question, given: Given, corpus: CorpusSummary, subsampled: bool
) -> tuple[str, ...]:
    lines = [f"Warning: {warning.rstrip('.')}." for warning in corpus.warnings]
    if corpus.duplicates:
        lines.append(
            f"Exact duplicates were kept: {corpus.duplicates:,}. If they are copies and not "
            "chance repeats, the documents are not independent."
        )
    for kind, name in (("tokenizer", given.tokenizer), ("base", given.base)):
        if name and _is_local(name):
            lines.append(
                f"Warning: the {kind} {name} is local and is not charged for. If it was fitted "
                "to this corpus, the certificate is void."
            )
    if question.unit == "document":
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
    if given.base:
        lines.append(f"The base {given.base} never saw this corpus, and was chosen without it.")
    if given.tokenizer_sha256:
        lines.append(f"The tokenizer {given.tokenizer} was fixed without this corpus.")
    labels = ", the set of labels" if given.labels else ""
    lines.append(
        f"The confidence, the unit, the inequality{labels}, the numbers of documents held out and "
        "drawn, and the division into documents were fixed without looking at this corpus."
    )
    if subsampled:
        lines.append(
            "This is one attempt: the certificate was not picked from several subsampled ones, "
            "unless delta was divided among them."
        )
    return tuple(lines)
