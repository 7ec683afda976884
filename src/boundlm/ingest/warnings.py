"""Signs that what was read is not the text that was meant. They are told, and change nothing."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from boundlm.ingest.intake import Intake
from boundlm.ingest.rows.cells import Row, folded
from boundlm.ingest.rows.columns import TEXT_NAMES

_SAMPLE_DOCUMENTS = 50
_SAMPLE_CHARACTERS = 300
_SPREADSHEET_CELL_CHARACTERS = 32_767
_MOST_FOOTER_ROWS = 5
_PADDING_TOKENS = 8
_MANY_TOKENS = 1000
_NESTED = r"""\s*(\[\s*)*[\[{]\s*(("[^"]*"|'[^']*')\s*[:,\]]|\d+,)"""
_ENCODED = {
    "JSON or a printed list": re.compile(_NESTED),
    "Python's spelling of bytes": re.compile(r"""b["']"""),
}
_NO_PROSE = {
    "numbers or dates": re.compile(r"[\s\d.,:/+TZe%-]*\d[\s%Z]*$"),
    "paths or links": re.compile(r"(\w+://\S+|[\w.:-]*([/\\][\w.-]+)+\.\w{2,5})$"),
}
_PLACEHOLDER = re.compile(r"N/?A|n/a|<NA>|[Nn]a[Nn]|NULL|null|None|\\N|#[A-Z/0]+[A!?]|[\0\x1a]+")
_TWICE_ENCODED = re.compile("\xc3[\xa1-\xbf]|\xe2\u20ac[\u2122\u0153\u201c\u201d]")
_TOTALS = re.compile(
    r"\s*(((grand |sub-?)?totals?|sum|summe|gesamt\w*|count)[:\s]*)?"
    r"(?(1)(\(?[\d.,]+( \w+)?\)?)?|\(\d+ rows?( affected)?\))\s*",
    re.IGNORECASE,
)
_OTHER_FORMATS = {
    "JSON": (re.compile(_NESTED), ".json"),
    "FASTA": (re.compile(r">.*\n[A-Z]+\n"), ".fasta"),
    "a web page or XML": (re.compile(r"\s*<(!doctype|html|\?xml)", re.IGNORECASE), None),
    "rich text": (re.compile(r"\{\\rtf"), None),
    "FASTQ": (re.compile(r"@.*\n[A-Z]+\n\+"), None),
    "fastText's labelled lines": (re.compile("__label__"), None),
}


class Contents:
    """Looks at all documents' lengths, and at how the first few of each batch start."""

    def __init__(self, intake: Intake) -> None:
        self._intake, self._sampled, self._found = intake, 0, Counter[str]()
        # Whoever names a column of links or numbers means it.
        self._kinds = _ENCODED if intake.reading.text else _ENCODED | _NO_PROSE
        self._placeholders = Counter[str]()
        self._clipped = 0

    def see(self, texts: Sequence[str]) -> None:
        for start in (text[:_SAMPLE_CHARACTERS] for text in texts[:_SAMPLE_DOCUMENTS]):
            self._sampled += 1
            self._found.update(kind for kind, sign in self._kinds.items() if sign.match(start))
            if _TWICE_ENCODED.search(start):
                self._intake.note("some text looks like UTF-8 that was read in another encoding")
        self._placeholders.update(filter(_PLACEHOLDER.fullmatch, (x for x in texts if len(x) < 9)))
        self._clipped += [*map(len, texts)].count(_SPREADSHEET_CELL_CHARACTERS)

    def tell(self) -> None:
        for kind, count in self._found.items():
            if 2 * count > self._sampled:
                self._intake.warn(
                    "not-text",
                    f"Most documents look like {kind}, and are read as they are spelled. If the "
                    "text lies within them or elsewhere, save it in a column of its own.",
                )
        for name, _ in self._placeholders.most_common(1):
            count = self._placeholders.total()
            self._intake.note(f"documents that look like no value, as {name!r}, kept: {count:,}")
        if self._clipped > 1:
            self._intake.warn(
                "clipped-cells",
                f"{self._clipped:,} documents have exactly {_SPREADSHEET_CELL_CHARACTERS:,} "
                "characters, where a spreadsheet cuts a cell short.",
            )


class Footer:
    """Looks for a last row of totals, or for remarks under a spreadsheet's table."""

    def __init__(self) -> None:
        self._cells: list[str] = []
        self._line = self._documents = self._lone = self._lone_at_end = self._gaps = 0
        self._is_in_gap = self._is_after_gap = False

    def see(self, line: int, row: Row, is_document: bool) -> None:
        if not is_document:
            self._is_in_gap |= not row and self._documents > 0
            return
        self._line, self._cells = line, [*filter(None, row.values())]
        self._documents += 1
        self._gaps += self._is_in_gap
        self._is_after_gap, self._is_in_gap = self._is_in_gap, False
        is_lone = len(self._cells) == 1
        self._lone += is_lone
        self._lone_at_end = self._lone_at_end + 1 if is_lone else 0

    def tell(self, path: Path, intake: Intake) -> None:
        is_set_apart = self._is_after_gap and self._gaps == 1
        is_remark = 0 < self._lone == self._lone_at_end <= _MOST_FOOTER_ROWS
        is_odd = (is_set_apart or is_remark) and self._documents > 2 * _MOST_FOOTER_ROWS
        if is_odd or (self._cells and _TOTALS.fullmatch(self._cells[0][:100])):
            intake.warn(
                "footer",
                f"Line {self._line} of {path.name!r} ({self._cells[0][:40]!r}) looks like totals "
                "or a remark under the table, and is read as a document. If it is none, remove it.",
            )


def doubt_plain_text(path: Path, lines: list[str], intake: Intake) -> None:
    """`lines` are the first of a file whose name says no more than that it is text."""
    start = "\n".join(lines[:3]) + "\n"
    found = [(kind, suffix) for kind, (sign, suffix) in _OTHER_FORMATS.items() if sign.match(start)]
    for delimiter, suffix in ("\t", ".tsv"), (",", ".csv"), (";", ".csv"):
        names = lines[0].replace('"', "").split(delimiter)
        if len(names) > 1 and all(len(name) < 30 for name in names):
            found += [("a table", suffix)] * any(folded(name) in TEXT_NAMES for name in names)
    tabs = {line.strip().count("\t") for line in lines[:-1][:_SAMPLE_DOCUMENTS]}
    if len(lines) > 3 and len(tabs) == 1 and tabs != {0}:
        found.append(("a table", ".tsv"))
    if found and path.suffix.lower() not in (".html", ".htm", ".xml"):
        kind, its_suffix = found[0]
        remedy = f"name it {its_suffix}" if its_suffix else "save that as CSV or JSON Lines"
        intake.warn(
            "not-text",
            f"{path.name!r} looks like {kind}, but all of it is read as plain text. "
            f"To read only the text within it, {remedy}.",
        )


def doubt_padding(ids: np.ndarray, intake: Intake) -> None:
    """`ids` end a row or a file."""
    last = ids[-_PADDING_TOKENS:].tolist()
    if last == last[:1] * _PADDING_TOKENS and last[0] != intake.tokenizer.end_of_text:
        intake.warn(
            "padding",
            f"Some ids end in a run of {last[0]}, which is scored as text. If it is padding, or "
            "room that was never filled, remove it.",
        )


def doubt_vocabulary(ids: np.ndarray, intake: Intake) -> None:
    """nanoGPT also saves characters' numbers, which fit any vocabulary."""
    if len(ids) >= _MANY_TOKENS and 20 * int(ids.max()) < intake.tokenizer.size:
        intake.warn(
            "few-ids",
            f"The first ids go up to only {ids.max()}, of {intake.tokenizer.size:,} tokens. "
            "Check that --tokenizer names the one that made them.",
        )
