"""Plain text, divided into documents as `--split` says or as its layout makes evident."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from pathlib import Path
from typing import TextIO

import numpy as np

from boundlm.corpus.tokenizer_base import END_NAME
from boundlm.ingest.intake import TOO_LONG, BadRow, Document, Intake, Part, check_text, lines_of
from boundlm.ingest.limits import MAX_DOCUMENT_CHARACTERS
from boundlm.support.errors import InputError

_BLOCK_CHARACTERS = 2**20
_MANY_FILES = 10
_LINES_PER_STRAY_BLANK = 50
_WIKITEXT_TITLE = re.compile(r" ?= [^=].* = ?\n?")
_ESCAPES = {r"\n": "\n", r"\t": "\t", r"\f": "\f"}


def read(paths: Sequence[Path], intake: Intake) -> Iterator[Part]:
    intake.without_columns(paths[0])
    reading = intake.reading
    with intake.open_text(paths[0]) as file:
        if "\0" in (head := file.read(_BLOCK_CHARACTERS)):
            raise BadRow("it holds NUL bytes. If it is text in UTF-16, say --encoding utf-16-le.")
    split = "separator" if reading.separator else reading.split or _evident_split(paths, head)
    separator = reading.separator or END_NAME
    if split != "sequence":
        unit = f"text between {separator!r}" if split == "separator" else split
        intake.note(f"each {unit} is a document")
        if split in ("line", "paragraph") or separator != END_NAME:
            intake.warn_of_cuts(f"Each {unit} of a plain text file is a document")
    for escape, character in _ESCAPES.items():
        separator = separator.replace(escape, character)
    numbered = "line" if split == "line" else "text"
    for path in paths:
        with intake.open_text(path, numbered, has_rows=split != "sequence") as file:
            if split == "sequence":
                yield from _ids(file, intake)
                continue
            for number, text in enumerate(_texts(file, split, separator, intake), 1):
                if not text or text.isspace():
                    intake.empty_rows += 1
                    continue
                try:
                    check_text(text)
                except BadRow as error:
                    intake.reject(number, error)
                else:
                    intake.origins.add(path, number)
                    yield Document(text)


def _evident_split(paths: Sequence[Path], head: str) -> str:
    def unclear(reason: str) -> InputError:
        return InputError(
            f"What is one document in {paths[0]}? {reason}. Choose with --split line, paragraph, "
            "file, separator (with --separator TEXT) or sequence."
        )

    lines = _trimmed(head).split("\n")
    if any(line.strip() == END_NAME for line in lines):
        return "separator"
    if _WIKITEXT_TITLE.fullmatch(lines[0]):
        return "article"
    if END_NAME in head:
        raise unclear(f"It has {END_NAME} within lines, which may or may not separate documents")
    if len(paths) >= _MANY_FILES:
        return "file"
    if len(paths) > 1:
        raise unclear(f"It is one of {len(paths)} text files, which may be documents or hold many")
    if lines[0].startswith('{"') and lines[0].rstrip().endswith("}"):
        raise unclear("It looks like JSON Lines, which is read as such only when named .jsonl")
    runs = groupby(lines, lambda line: bool(line.strip()))
    paragraphs = [len(list(run)) for is_filled, run in runs if is_filled]
    blanks_are_stray = (len(paragraphs) - 1) * _LINES_PER_STRAY_BLANK <= sum(paragraphs)
    if blanks_are_stray or max(paragraphs) == 1:
        return "line"
    raise unclear("It has paragraphs of several lines")


def _texts(file: TextIO, split: str, separator: str, intake: Intake) -> Iterable[str]:
    if split == "file":
        content = file.read(MAX_DOCUMENT_CHARACTERS + 1)
        return [content if len(content) > MAX_DOCUMENT_CHARACTERS else _trimmed(content)]
    if split == "separator":
        return _between(file, separator)
    lines = lines_of(file)
    if split == "line":
        return (line.removesuffix("\n") for line in lines)
    if split == "paragraph":
        return _sections((line, line.isspace()) for line in lines)
    return _sections(_with_titles(lines, intake))


def _with_titles(lines: Iterable[str], intake: Intake) -> Iterator[tuple[str, bool]]:
    """WikiText sets its titles between blank lines, which tells them from formulas such as
    ` = 1 m and y = `. Its first title shows whether this copy has kept the blank lines."""
    before, are_set_apart = "", None
    for line, after in pairwise(chain(lines, [""])):
        if is_title := _WIKITEXT_TITLE.fullmatch(line) is not None:
            is_apart = not before.strip() and not after.strip()
            if are_set_apart is None:
                are_set_apart = is_apart
            if are_set_apart and not is_apart:
                is_title = not intake.mends(2, "took a formula between '=' signs for a title")
        yield line, is_title
        before = line


def _sections(lines: Iterable[tuple[str, bool]]) -> Iterator[str]:
    """From lines, each with whether it starts a section."""
    section = io.StringIO()
    for line, is_start in chain(lines, [("", True)]):
        if is_start:
            if text := _trimmed(section.getvalue()):
                yield text
            section = io.StringIO()
        section.write(line)
        if section.tell() > MAX_DOCUMENT_CHARACTERS:
            raise BadRow(TOO_LONG)


def _between(file: TextIO, separator: str) -> Iterator[str]:
    rest, is_first = "", True
    while block := file.read(_BLOCK_CHARACTERS):
        *finished, rest = (rest + block).split(separator)
        for text in map(_trimmed, finished):
            # A separator may open the file as well as close it.
            if text or not is_first:
                yield text
            is_first = False
        if len(rest) > MAX_DOCUMENT_CHARACTERS:
            raise BadRow(TOO_LONG)
    if text := _trimmed(rest):
        yield text


def _ids(file: TextIO, intake: Intake) -> Iterator[np.ndarray]:
    """One text of any length, tokenised a block at a time; blocks end at line ends."""
    blocks = iter(lambda: file.read(_BLOCK_CHARACTERS) + file.readline(_BLOCK_CHARACTERS), "")
    block = next(blocks, "")
    if not block.strip() and len(block) < _BLOCK_CHARACTERS:
        intake.empty_rows += 1
        return
    intake.origins.add(intake.source, 1)
    block = block.lstrip("\n")
    for following in blocks:
        yield intake.tokenizer.encode_documents([block])[:-1]
        block = following
    yield intake.tokenizer.encode_documents([block.rstrip("\n")])


def _trimmed(text: str) -> str:
    """Without the blank lines around it and its last line end. Indentation stays."""
    if not (content := text.strip()):
        return ""
    first = len(text) - len(text.lstrip())
    stop = text.find("\n", first + len(content))
    return text[text.rfind("\n", 0, first) + 1 : stop if stop >= 0 else None]
