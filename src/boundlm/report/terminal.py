"""Records as plain text for a terminal."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from boundlm.certificate.outcome import Outcome
from boundlm.certificate.record import Certificate, CorpusSummary
from boundlm.report.comparison import sentences
from boundlm.report.explanation import Explanation
from boundlm.report.figures import Table, aligned, size, wrapped

if TYPE_CHECKING:
    from boundlm.certificate.comparison import Comparison
    from boundlm.opening import Contents

_KEPT_SHARES = (0.99, 0.9, 0.5)
_LISTED_LABELS = 12


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _lines(sentences: Iterable[str], bullet: str = "") -> str:
    return "\n".join(wrapped(sentence, bullet) for sentence in sentences)


def _listed(heading: str, sentences: list[str]) -> str:
    return f"{heading}\n{_lines(sentences, '- ')}" if sentences else ""


def _labels(labels: tuple[str, ...]) -> list[str]:
    more = ", ..." if len(labels) > _LISTED_LABELS else ""
    names = ", ".join(labels[:_LISTED_LABELS])
    return [f"{len(labels):,} labels: {names}{more}"] if labels else []


def spelled(spelling: dict[str, list[tuple[str, float]]]) -> str:
    sums = [
        f"{label} = " + (" ".join(f"{size:+g} {word!r}" for word, size in words) or "0")
        for label, words in spelling.items()
    ]
    return _listed("Each label's vector is a sum of words:", sums)


def _certificate(certificate: Certificate) -> str:
    told = Explanation(certificate)
    return _paragraphs(
        _lines([told.claim, *told.findings]),
        _lines(told.warnings, "! "),
        aligned(told.bounds),
        _lines([told.basis, told.gap]),
        _listed("What would help", told.advice),
        aligned(told.rungs) if len(told.rungs) > 2 else "",
        _listed("Assumptions", told.assumptions),
    )


def _corpus(corpus: CorpusSummary) -> str:
    counts = {
        "documents": corpus.documents,
        "tokens": corpus.tokens,
        "vocabulary": corpus.vocabulary,
        "duplicates (kept)": corpus.duplicates,
        "empty rows (skipped)": corpus.empty_rows,
    }
    units = {"--unit document": corpus.documents}
    if not corpus.labels:
        units["--unit token"] = corpus.tokens
    budget = [["share of the gain kept", *(f"{share:.0%}" for share in _KEPT_SHARES)]]
    for name, count in units.items():
        affordable = [int(-count * math.log2(share)) for share in _KEPT_SHARES]
        budget.append([name, *(f"{bits:,} bits ({size(bits)})" for bits in affordable)])
    return _paragraphs(
        aligned([[name, f"{count:,}"] for name, count in counts.items()]),
        _lines(_labels(corpus.labels)),
        _lines([f"Warning: {warning}" for warning in corpus.warnings], "! "),
        "What it can pay for: on m units, a model of C bits keeps about 2^(-C/m) of its gain.\n"
        + aligned(budget),
    )


def _contents(contents: "Contents") -> str:
    parts = sorted(filter(None, [*contents.rungs, contents.experts]), key=lambda part: part.bits)
    table = [["rung", "own bits", "bits so far", "weight"]]
    table += [
        [rung.name, f"{rung.own_bits:,}", f"{rung.bits:,}", f"{rung.weight:.4g}"] for rung in parts
    ]
    heading, *rows = aligned(table).splitlines()
    described = [
        wrapped(rung.description, f"{row}  ") or row for row, rung in zip(rows, parts, strict=True)
    ]
    facts = [f"Tokenizer: {contents.tokenizer} ({contents.vocabulary:,} tokens)"]
    if contents.base is not None:
        facts.append(f"Base: {contents.base}")
    if contents.alpha is not None:
        facts.append(f"Smoothing, for the published bound: alpha = {contents.alpha:g}")
    return _paragraphs(
        f"The message has {contents.bits:,} bits ({size(contents.bits)}), all charged; "
        f"{contents.header_bits:,} of them are its header.\n"
        f"The preamble, {contents.preamble_bytes:,} bytes, names what is taken as given.",
        "\n".join([heading, *described]),
        spelled(contents.spelling),
        _lines([*facts, *_labels(contents.labels), f"SHA-256: {contents.sha256}"]),
    )


def describe(record: "Certificate | Comparison | CorpusSummary | Contents") -> str:
    if isinstance(record, Outcome):
        return _paragraphs(_lines(sentences(record)), _listed("Assumptions", [*record.assumptions]))
    if isinstance(record, Certificate):
        return _certificate(record)
    return _corpus(record) if isinstance(record, CorpusSummary) else _contents(record)


def describe_study(question: str, tables: Mapping[str, Table], notes: Iterable[str]) -> str:
    captioned = (f"{caption}\n{aligned(table)}" for caption, table in tables.items())
    return _paragraphs(question, *captioned, _lines(notes))
