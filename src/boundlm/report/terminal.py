"""Records as plain text for a terminal. All that is ours is ASCII, which any pipe can carry."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from boundlm.core.certificate.assumptions import Warned
from boundlm.core.certificate.comparison import Ranking
from boundlm.core.certificate.record import Certificate, CorpusSummary
from boundlm.report.differences import comparison_summary, ranking_summary
from boundlm.report.explanation import Explanation
from boundlm.report.figures import Table, aligned, size, wrapped
from boundlm.report.next_steps import provable_with
from boundlm.report.summary import Picture, Summary, Topic
from boundlm.report.wording import Result, is_warning

_LISTED_LABELS = 12
_BAR_CELLS = 40
_INK = {"proved": "#", "measured": "=", "worse": "-", "baseline": "."}


def summary_of(result: Result) -> Summary:
    if isinstance(result, Certificate):
        return Explanation(result).summary
    return ranking_summary(result) if isinstance(result, Ranking) else comparison_summary(result)


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _lines(sentences: Iterable[str], bullet: str = "") -> str:
    return "\n".join(wrapped(sentence, bullet) for sentence in sentences)


def _drawn(picture: Picture) -> str:
    """Bars to one scale, with an upright stroke at 0."""
    rows, zero = [], round(_BAR_CELLS * picture.place(0))
    for bar in picture.bars:
        first, last = sorted(round(_BAR_CELLS * picture.place(x)) for x in (bar.start, bar.end))
        ink = (" " * first + _INK[bar.kind] * max(last - first, bar.end != 0)).ljust(_BAR_CELLS)
        rows.append([f"  {bar.label}", bar.figure, f"{ink[:zero]}|{ink[zero:]}"])
    return f"{wrapped(picture.caption)}\n{aligned(rows, left=(0, 2))}"


def written(topic: Topic) -> str:
    body = "\n".join(filter(None, [aligned(topic.table or []), _lines(topic.points, "- ")]))
    return body and f"{topic.heading}:\n{body}"


def laid_out(summary: Summary) -> str:
    return paragraphs(
        wrapped(summary.answer),
        _lines(filter(is_warning, summary.conditions), "! "),
        written(Topic("What to do", summary.advice)),
        *map(_drawn, summary.pictures),
        written(Topic("Also proved", summary.findings)),
        written(Topic("Conditions", [x for x in summary.conditions if not is_warning(x)])),
        *map(written, summary.details),
    )


def _spelled(words: Mapping[str, Sequence[tuple[str, float]]] | None) -> str:
    sums = [
        f"{label} = " + (" ".join(f"{size:+g} {word!r}" for word, size in terms) or "0")
        for label, terms in (words or {}).items()
    ]
    return written(Topic("A document gets the label whose sum of words it is most like", sums))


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
        "copies (left out)": corpus.copies_left_out,
        "empty rows (skipped)": corpus.empty_rows,
        "malformed rows (skipped)": corpus.bad_rows or None,
        "nothing to score (skipped)": corpus.unscored_documents or None,
    }
    return paragraphs(
        aligned([[name, f"{count:,}"] for name, count in counts.items() if count is not None]),
        _lines(_labels(corpus.labels)),
        _lines(map(str, map(Warned, corpus.warning_codes or (), corpus.warnings)), "! "),
        written(provable_with(corpus)),
    )


def _contents(contents: Any) -> str:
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
        f"Another {contents.preamble_bytes:,} bytes are free: they hold what is given or rebuilt.",
        "\n".join([heading, *described]),
        _spelled(contents.spelling),
        _lines([*facts, *_labels(contents.labels), f"SHA-256: {contents.sha256}"]),
    )


def describe(record: Any, forecast: Sequence[str] = ()) -> str:
    """A result, a corpus or a model file's contents. A `forecast` replaces the advice."""
    if isinstance(record, CorpusSummary):
        return _corpus(record)
    if not hasattr(record, "delta"):
        return _contents(record)
    summary = summary_of(record) if isinstance(record, Result) else record.summary
    text = laid_out(summary._replace(advice=forecast or summary.advice))
    return paragraphs(text, _spelled(record.model.words) if isinstance(record, Certificate) else "")


def describe_study(question: str, tables: Mapping[str, Table], notes: Iterable[str]) -> str:
    captioned = (f"{caption}\n{aligned(table)}" for caption, table in tables.items())
    return paragraphs(question, *captioned, _lines(notes))
