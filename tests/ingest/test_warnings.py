"""What may not be text is read as before, and named."""

import csv
import io
import json

import numpy as np
import pytest

from boundlm.corpus.reading import Reading
from boundlm.ingest.prepare import open_corpus
from boundlm.support.errors import InputError

TEXTS = [f"Tide {number} went out, and left the boats." for number in range(12)]
ROWS = [["text", "boats"], *([text, 3] for text in TEXTS)]


def sheet(rows):
    file = io.StringIO()
    csv.writer(file).writerows(rows)
    return file.getvalue()


@pytest.mark.parametrize(
    "footer",
    [
        [["Total", 36]],
        [["Grand total:", 36]],
        [["Gesamtergebnis", 36]],
        [["Count: 12", 36]],
        [[], ["Alla", 36]],
        [["From the harbour's log", ""], ["Exported on Monday", ""]],
    ],
)
def test_a_footer_is_kept_and_named(footer, save, read):
    info = read(save("a.csv", sheet(ROWS + footer))).info
    assert info.documents == 12 + sum(map(bool, footer))
    assert info.warning_codes == ("footer",)
    assert f"Line {13 + len(footer)} of 'a.csv' ({footer[-1][0]!r})" in info.warnings[0]


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        [*ROWS, ["Total rubbish, this boat", 3], []],
        [*ROWS, ["", 36]],
        [row for filled in ROWS for row in (filled, [])],
        [ROWS[0], ["No boats", ""], *ROWS[1:], ["None again", ""]],
        [row[:1] for row in ROWS],
        [["text"], *([f"[{number}] A note, as in {{this}}"] for number in range(9)), ["[1, 2]"]],
    ],
)
def test_an_ordinary_table_raises_no_doubt(rows, save, read):
    assert read(save("a.csv", sheet(rows))).info.warnings == ()


@pytest.mark.parametrize(
    ("spell", "kind"),
    [
        (lambda text: json.dumps({"body": text}), "JSON"),
        (lambda text: json.dumps([{"speaker": "Ann", "says": text}], indent=1), "JSON"),
        (lambda text: str(text.split()), "printed list"),
        (lambda text: str(list(text.encode())), "printed list"),
        (lambda text: str(text.encode()), "bytes"),
        (lambda text: f"2024-03-{len(text)}", "dates"),
        (lambda text: f"logs/{len(text)}.txt", "paths"),
    ],
)
def test_cells_that_are_no_prose_are_named(spell, kind, save, read, texts_of):
    cells = [*map(spell, TEXTS)]
    corpus = read(save("a.csv", sheet([["entry"], *zip(cells)])))
    assert texts_of(corpus) == cells
    assert kind in corpus.info.warnings[0]


def test_what_a_spreadsheet_did_to_cells_is_named(save, read):
    cells = ["#NAME?", "#N/A", "#N/A", "café".encode().decode("cp1252"), *["tide " * 7000] * 2]
    info = read(save("a.csv", sheet([["text"], *([cell[:32_767]] for cell in cells)]))).info
    assert (info.documents, info.warning_codes) == (6, ("clipped-cells",))
    assert "as '#N/A', kept: 3" in info.notes[-1]
    assert "another encoding" in info.notes[-2]


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        (sheet(ROWS), "name it .csv"),
        ("".join(f"ebb\t{text}\n" for text in TEXTS), "name it .tsv"),
        (json.dumps(TEXTS, indent=1), "name it .json"),
        (">a\nMKV\n>b\nMKL\n", "name it .fasta"),
        ("<!DOCTYPE html>\n<p>Not found</p>\n", "a web page"),
    ],
)
def test_another_format_under_a_text_name_is_named(content, remedy, save, read):
    assert remedy in " ".join(read(save("a.txt", content)).info.warnings)
    assert read(save("a.txt", "\n".join(TEXTS))).info.warning_codes == ("cut-text",)


def test_a_folders_stray_and_unread_files_are_named(save, read, tmp_path):
    save("set/rows.csv", sheet(ROWS))
    assert read(tmp_path / "set").info.warnings == ()
    save("set/CHANGES.md", "First version\n")
    save("set/rest.zip", bytes(10_000))
    info = read(tmp_path / "set").info
    said = dict(zip(info.warning_codes, info.warnings, strict=True))
    assert "'CHANGES.md'" in said["mixed-files"]
    assert "'rest.zip'" in said["unread-files"]


@pytest.mark.parametrize(
    "turn",
    [
        {"role": "user", "parts": [{"text": "Tide?"}]},
        {"role": "user", "content": [{"type": "image_url", "url": "data:image/png;base64,AAAA"}]},
    ],
)
def test_a_turn_that_is_read_as_json_is_named(turn, read):
    assert read(iter([[turn]])).info.warning_codes == ("json-turns",)


def test_ids_that_are_no_text_are_named(save, word_tokenizer):
    tokenizer, ids = word_tokenizer(2000), [5, 1500, 7, 1999]

    def codes(source, **options):
        return open_corpus(source, tokenizer, Reading(**options)).info.warning_codes

    assert codes(save("a.bin", np.array(ids * 500, "<u2").tobytes())) == ()
    assert codes(save("a.bin", np.array(ids + [0] * 9, "<u2").tobytes())) == ("padding",)
    assert codes([{"input_ids": ids[:3] + [0] * 9}], text=("input_ids",)) == ("padding",)
    letters = save("a.bin", np.array([5, 60, 7] * 500, "<u2").tobytes())
    assert "few-ids" in codes(letters, split="sequence")
    np.save(file := io.BytesIO(), np.array(ids, "<u2"))
    for content, cause in (file.getvalue(), "NumPy"), ("\n".join(TEXTS), "holds text"):
        with pytest.raises(InputError, match=cause):
            codes(save("a.bin", content))
