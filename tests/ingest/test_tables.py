"""The same rows give the same corpus, however they were saved."""

import bz2
import csv
import gzip
import io
import json
import lzma

import pyarrow
import pyarrow.parquet
import pytest

from boundlm.corpus.reading import Reading
from boundlm.ingest.prepare import open_corpus
from boundlm.support.errors import InputError

TEXTS = ['She said "hi", then; left', "NA", "007", "two\nlines\tcafé", "a <|endoftext|> b", " x "]
PAIRS = list(zip(TEXTS, "bababb", strict=True))
ROWS = [{"text": text, "label": label} for text, label in PAIRS]
JSON_LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def table(header=("text", "label"), rows=PAIRS, **dialect):
    file = io.StringIO()
    csv.writer(file, **{"lineterminator": "\n", **dialect}).writerows([header, *rows])
    return file.getvalue()


def parquet(rows):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file, row_group_size=2)
    return file.getvalue()


def zstd(content):
    return pyarrow.compress(content, "zstd", asbytes=True)


SPELLINGS = {
    "plain.jsonl": JSON_LINES,
    "windows.jsonl": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "case.jsonl": JSON_LINES.replace('"text"', '"Text"', 2),
    "lines.json": JSON_LINES,
    "list.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "columns.json": json.dumps({"text": TEXTS, "label": list("bababb")}),
    "a.jsonl.gz": gzip.compress(JSON_LINES.encode(), mtime=0),
    "a.jsonl.xz": lzma.compress(JSON_LINES.encode()),
    "a.jsonl.bz2": bz2.compress(JSON_LINES.encode()),
    "frames.jsonl.zst": zstd(JSON_LINES[:50].encode()) + zstd(JSON_LINES[50:].encode()),
    "a.parquet": parquet(ROWS),
    "plain.csv": table(),
    "WINDOWS.CSV": "\ufeff" + table().replace("\n", "\r\n"),
    "semicolons.csv": table(delimiter=";"),
    "tabs.tsv": table(delimiter="\t"),
    "quoted.tsv": table(delimiter="\t", quoting=csv.QUOTE_ALL),
    "case.csv": table((" TEXT", "Label ")),
    "spaced.csv": "label, text\n"
    + "".join(f'{b}, "{a.replace(chr(34), chr(34) * 2)}"\n' for a, b in PAIRS),
    "a.parquet.zst": zstd(parquet(ROWS)),
    "title.csv": "Reviews, as exported\n\n" + table(),
    "padded-title.csv": "Reviews;\n;\n" + table(delimiter=";"),
    "band.csv": "Review,,Count\n" + table(("text", "label", "n"), [(*x, 1) for x in PAIRS]),
    "blank-rows.csv": table() + ",\n\n",
    "joined.csv": table(rows=PAIRS[:2]) + table(rows=PAIRS[2:]),
    "joined-marks.csv": "".join("\ufeff" + table(rows=x) for x in (PAIRS[:2], PAIRS[2:])),
    "indexed.csv": table(("", "text", "label"), [(i, *pair) for i, pair in enumerate(PAIRS)]),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling_changes_nothing(name, save, read, texts_of):
    corpus = read(save(name, SPELLINGS[name]), label="label")
    assert texts_of(corpus) == TEXTS
    assert corpus.info.labels == ("a", "b")
    assert corpus.labels.tolist() == [1, 0, 1, 0, 1, 1]
    assert corpus.info.sha256 == read(PAIRS).info.sha256


@pytest.mark.parametrize(
    "name", ["a.jsonl.gz", "a.jsonl.xz", "a.jsonl.bz2", "frames.jsonl.zst", "a.parquet"]
)
def test_a_file_cut_short_is_refused(name, save, read):
    with pytest.raises(InputError, match=name):
        read(save(name, SPELLINGS[name][:-9]))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": \n', r"a\.jsonl, line 3: not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}\n', "line 2: column 'text' is missing"),
        ("a.jsonl", '{"text": "a"}\n{"text": "\\ud83d"}\n', "line 2: .* surrogate"),
        ("a.jsonl", '{"text": {"a": "b"}}\n', "line 1: .* neither text nor a conversation"),
        ("a.jsonl", '{"id": 1, "title": "a", "body": "b"}', "among 'title', 'body' with --text"),
        ("a.jsonl", "[" * 100_000, "line 1: not usable JSON"),
        ("a.jsonl", "\n" * 200_000, "no documents"),
        ("a.csv", 'text,label\na,1\n"b,1\nc,0\n', "line 3: a quoted cell"),
        ("a.csv", "text,label\na,1\nb, and c,1\n", "line 3: expected 2 cells"),
        ("a.csv", "This is a document.\nSo is this.\n", "--text N"),
        ("a.csv", "text,Text\na,b\n", "several columns"),
        ("a.csv", "text\ncafé\n".encode("cp1252"), "--encoding"),
        ("a.xlsx", b"PK", "save it as CSV"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_files_are_named_with_the_remedy(name, content, message, save, read):
    with pytest.raises(InputError, match=message):
        read(save(name, content))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding_is_used(encoding, save, read, texts_of):
    assert texts_of(read(save("a.csv", table().encode(encoding)), encoding=encoding)) == TEXTS


def test_empty_rows_are_skipped_and_duplicates_kept(save, read, texts_of):
    corpus = read(save("a.jsonl", '"a"\n{"text": null}\n\n{"text": " "}\n"a"\n"a"\n{"text": 1.10}'))
    assert texts_of(corpus) == ["a", "a", "a", "1.10"]
    assert (corpus.info.empty_rows, corpus.info.duplicates) == (3, 2)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("text\nplain, text\nmore\nand more\n", ["plain, text", "more", "and more"]),
        ("id,review\n1,good\n2,bad\n", ["good", "bad"]),
        (",review\n0,good\n1,bad\n", ["good", "bad"]),
    ],
)
def test_the_only_column_of_text_is_chosen(content, expected, save, read, texts_of):
    assert texts_of(read(save("a.csv", content))) == expected


def test_a_cell_that_says_text_is_not_the_header(save, read):
    with pytest.raises(InputError, match="among 'kind', 'body'"):
        read(save("a.csv", "kind,body\nimage,a\ntext,b\ntext,c\n"))


def test_cola_and_other_files_without_a_header(save, read, texts_of):
    sentences = ['"Stop, he said.', "Him left.", 'She said "no"']
    cola = save("train.tsv", "gj04\t1\t\t{}\nl-93\t0\t*\t{}\nr-67\t1\t\t{}\n".format(*sentences))
    corpus = read(cola, label="label")
    assert texts_of(corpus) == sentences
    assert corpus.labels.tolist() == [1, 0, 1]
    assert read(cola, text=("4",), label="2").info.sha256 == corpus.info.sha256
    other = save("other.tsv", "1\t{}\n0\t{}\n1\t{}\n".format(*sentences))
    assert read(other, text=("2",), label="1").info.sha256 == corpus.info.sha256


@pytest.mark.parametrize(
    ("saved", "meant"),
    [
        (['"Is ""it"" so?"', "Why?"], ['Is "it" so?', "Why?"]),
        (['"It" is what?', '"So"'], ['"It" is what?', '"So"']),
        (['"Who is', 'he"'], ['"Who is', 'he"']),
    ],
    ids=["quoted", "raw", "unbalanced"],
)
def test_qqp_with_either_kind_of_quotes(saved, meant, save, read, texts_of):
    header = "id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n"
    path = save("train.tsv", header + "0\t1\t2\t{}\tA\t0\n1\t3\t4\t{}\tB\t1\n".format(*saved))
    assert texts_of(read(path, label="is_duplicate")) == [f"{meant[0]}\nA", f"{meant[1]}\nB"]
    assert texts_of(read(path, text=("Question2", "qid1"))) == ["A\n1", "B\n3"]


def test_labels_are_required_and_read_alike_in_every_format(save, read):
    as_text = read(save("a.csv", "text,label\na,1.0\nb, 0\n"), label="label")
    assert as_text.info.sha256 == read([("a", 1), ("b", 0)]).info.sha256
    with pytest.raises(InputError, match="line 3: column 'label' is empty"):
        read(save("a.csv", "text,label\na,1\nb,\n"), label="label")
    with pytest.raises(InputError, match="limit of 4,096 classes"):
        read([("a", index) for index in range(5000)])


def test_groups_join_rows_from_anywhere_in_the_corpus(save, read, texts_of):
    first = save("1.csv", "who,text,label\nz,a,1\ny,b,0\nz,c,1\n")
    corpus = read([first, save("2.jsonl", '{"who": "y", "text": "d"}')], group="who")
    assert texts_of(corpus) == ["a\n\nc", "b\n\nd"]
    assert read(first, group="who", label="label").labels.tolist() == [1, 0]
    with pytest.raises(InputError, match="group 'z' have different labels"):
        read(save("3.csv", "who,text,label\nz,a,1\nz,c,0\n"), group="who", label="label")


def test_a_conversation_is_one_document(save, read, texts_of):
    turns = [
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "tool_calls": [{"name": "look", "arguments": "{}"}]},
        {"role": "tool", "content": "rain"},
    ]
    expected = (
        'user: Weather?\n\nassistant: {"tool_calls": [{"arguments": "{}", "name": "look"}]}'
        "\n\ntool: rain"
    )
    assert texts_of(read(save("a.jsonl", json.dumps({"messages": turns})))) == [expected]
    assert texts_of(read(save("a.parquet", parquet([{"messages": turns}])))) == [expected]
    turns[0]["content"] = [{"type": "text", "text": "Weather?"}]
    assert texts_of(read([{"messages": turns}])) == [expected]


@pytest.mark.parametrize(
    "reading", [Reading(text=("body",), label="class"), Reading(text=("2",), label="1")]
)
@pytest.mark.parametrize("name", ["plain.jsonl", "plain.csv"])
def test_only_a_recheck_drops_options_meant_for_another_spelling(reading, name, save, read):
    path = save(name, SPELLINGS[name])
    assert open_corpus(path, None, reading, rehash=True).info.sha256 == read(PAIRS).info.sha256
    with pytest.raises(InputError, match="Its columns are 'text', 'label'"):
        open_corpus(path, None, reading)
