"""Records as plain text for a terminal. All that is ours is ASCII, which any pipe can carry."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from boundlm.core.certificate.record import Claim, CorpusSummary
from boundlm.report.figures import Table, aligned, one_line, size, wrapped
from boundlm.report.results import summary_of
from boundlm.report.sample_size import prospects
from boundlm.report.summary import Picture, Section, Summary
from boundlm.report.wording import spelled

if TYPE_CHECKING:
    from boundlm.api.load import Contents
    from boundlm.core.certificate.comparison import Comparison
    from boundlm.core.certificate.record import Certificate

_LISTED_LABELS = 12
_BAR_CELLS = 50
_INK = {"proved": "#", "measured": "=", "baseline": "."}


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _lines(sentences: Iterable[str], bullet: str = "") -> str:
    return "\n".join(wrapped(sentence, bullet) for sentence in sentences)


def drawn(picture: Picture) -> str:
    """Bars to one scale, with an upright stroke at 0."""
    ends = [0.0, *(x for bar in picture.bars for x in (bar.start, bar.end))]
    low, high = min(ends), max(*ends, float(picture.is_share))

    def cell(value: float) -> int:
        return round(_BAR_CELLS * (value - low) / (high - low or 1))

    rows = []
    for bar in picture.bars:
        first, last = sorted([cell(bar.start), cell(bar.end)])
        ink = (" " * first + _INK[bar.kind] * max(last - first, bar.start != 0)).ljust(_BAR_CELLS)
        rows.append([f"  {bar.label}", bar.figure, f"{ink[: cell(0)]}|{ink[cell(0) :]}"])
    return f"{picture.caption}\n{aligned(rows, left=(0, 2))}"


def written(section: Section) -> str:
    parts = [
        f"{section.heading}:",
        wrapped(section.text),
        aligned(section.table or []),
        _lines(section.points, "- "),
    ]
    return "\n".join(filter(None, parts))


def laid_out(summary: Summary) -> str:
    return paragraphs(
        _lines([summary.claim, *summary.findings]),
        _lines(summary.warnings, "! "),
        *map(drawn, summary.pictures),
        *map(written, summary.sections),
    )


def commands(heading: str, lines: Sequence[str]) -> str:
    """Unbroken, so that they can be pasted."""
    return "\n".join([f"{heading}:", *(f"  {one_line(line)}" for line in lines)])


def _labels(labels: tuple[str, ...]) -> list[str]:
    more = ", ..." if len(labels) > _LISTED_LABELS else ""
    names = ", ".join(labels[:_LISTED_LABELS])
    return [f"{len(labels):,} labels: {names}{more}"] if labels else []


def _corpus(corpus: CorpusSummary) -> str:
    is_marked = corpus.scored_tokens not in (None, corpus.tokens)
    counts = {
        "documents": corpus.documents,
        "tokens": corpus.tokens,
        "tokens that are scored": corpus.scored_tokens if is_marked else None,
        "vocabulary": corpus.vocabulary,
        "duplicates (kept)": corpus.duplicates,
        "empty rows (skipped)": corpus.empty_rows,
        "malformed rows (skipped)": corpus.bad_rows or None,
        "nothing to score (skipped)": corpus.unscored_documents or None,
    }
    return paragraphs(
        aligned([[name, f"{count:,}"] for name, count in counts.items() if count is not None]),
        _lines(_labels(corpus.labels)),
        _lines([f"Warning: {warning}" for warning in corpus.warnings], "! "),
        written(prospects(corpus)),
    )


def _contents(contents: "Contents") -> str:
    parts = sorted(filter(None, [*contents.rungs, contents.experts]), key=lambda part: part.bits)
    table = [["part", "own bits", "bits so far", "weight"]]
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
    return paragraphs(
        f"The model takes {contents.bits:,} bits ({size(contents.bits)}), all charged; "
        f"{contents.header_bits:,} of them are its header.\n"
        f"Another {contents.preamble_bytes:,} bytes name what is taken as given, and are free.",
        "\n".join([heading, *described]),
        written(spelled(contents.spelling)) if contents.spelling else "",
        _lines([*facts, *_labels(contents.labels), f"SHA-256: {contents.sha256}"]),
    )


def describe(record: "Certificate | Comparison | CorpusSummary | Contents") -> str:
    if isinstance(record, Claim):
        return laid_out(summary_of(record))
    return _corpus(record) if isinstance(record, CorpusSummary) else _contents(record)


def describe_study(question: str, tables: Mapping[str, Table], notes: Iterable[str]) -> str:
    captioned = (f"{caption}\n{aligned(table)}" for caption, table in tables.items())
    return paragraphs(question, *captioned, _lines(notes))
