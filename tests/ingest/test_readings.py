"""Files that trainers, surveys and databases write; and how earlier releases read them."""

import io
import json
from pathlib import Path

import numpy as np
import pandas
import pyarrow
import pyarrow.parquet
import pytest

from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest.prepare import open_corpus
from boundlm.support.errors import InputError

RAW, END, IDS = load_tokenizer("bytes"), 256, Reading(text=("input_ids",))
WORDS = ["ebb", "flood", "neap", "spring", "slack", "bore", "surge", "race", "rip", "swell"]


def array(values, dtype="<u2"):
    np.save(file := io.BytesIO(), np.array(values, dtype))
    return file.getvalue()


@pytest.mark.parametrize("column", ["completion_mask", "assistant_masks", "labels"])
@pytest.mark.parametrize(
    ("ids", "mask", "tokens", "marks"),
    [
        ([1, 2, 3, END], "0011", [1, 2, 3, END], "2011"),
        ([END, 1, 2, 3], "0001", [1, 2, 3, END], "0011"),
        ([1, 2, END, END, END], "01000", [1, 2, END], "211"),
        ([1, 2, END, 10, 3, 4, END, 10, 5], "011101110", [1, 2, END, 10, 3, 4, END], "2110011"),
    ],
)
def test_masked_ids_are_given(column, ids, mask, tokens, marks):
    values = [int(bit) for bit in mask]
    if column == "labels":
        values = [each if bit else -100 for each, bit in zip(ids, values, strict=True)]
    rows = [{"input_ids": [7]}, {"input_ids": ids, column: values}, {"input_ids": [8]}]
    corpus = open_corpus(open_corpus(rows, RAW, IDS), RAW, rehash=True)
    assert corpus.tokens.tolist() == [7, END, *tokens, 8, END]
    assert "".join(map(str, corpus.marks)) == f"11{marks}11"
    old = open_corpus(rows, RAW, IDS, format=2)
    assert (old.marks, old.info.mended) == (None, ("Version 0.2 scored ids that their row masks.",))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"completion_mask": [0, 1, 0, 1]}, "must end at its first end-of-text"),
        ({"completion_mask": [0, 1]}, "one value for each id"),
        ({"labels": [2, 3, 4, -100]}, "the id itself or -100"),
        ({"labels": [-100] * 4}, "nothing to score: 1"),
    ],
)
def test_a_mask_that_cannot_be_obeyed_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        open_corpus([{"input_ids": [1, 2, 3, 4], **fields}], RAW, IDS)


@pytest.mark.parametrize("labels", [[1, 2, END], [1, 2, -100], 3])
def test_labels_that_mask_no_text_change_nothing(labels):
    corpus = open_corpus([{"input_ids": [1, 2, END], "labels": labels}], RAW, IDS, format=2)
    assert (corpus.tokens.tolist(), corpus.info.mended) == ([1, 2, END], ())


def test_extra_header_rows_are_no_documents(save, read, texts_of):
    rows = "".join(f"2024-05-0{n},{word}\n" for n, word in enumerate(WORDS))
    keys = '"{""ImportId"":""start""}","{""ImportId"":""QID1""}"\n'
    survey = save("a.csv", f"Start,Q1\nStart Date,Which tide?\n{keys}{rows}")
    assert texts_of(read(survey, text=("Q1",))) == WORDS
    old = open_corpus(survey, None, Reading(text=("Q1",)), format=2)
    assert (len(old), len(old.info.mended)) == (12, 1)
    with pytest.raises(InputError, match="line 2: this looks like a second header row"):
        read(save("b.csv", f"day,text\n(UTC),Response\n{rows}"))
    for gap in "", "NA", "<5":
        assert len(read(save("c.csv", f"day,text\n{gap},calm\n{rows}"))) == 11


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_a_backslash_may_escape_quotes(name, delimiter, save, read, texts_of):
    lines = ['"id","text"', r'"0","a \"b\" c"', r'"1","C:\\d\e"', r'"2","f\""']
    path = save(name, "\n".join(lines).replace(",", delimiter))
    assert texts_of(read(path)) == ['a "b" c', r"C:\d\e", 'f"']


def test_a_backslash_that_escapes_nothing_stays_and_a_late_one_is_named(save, read, texts_of):
    assert texts_of(read(save("a.csv", 'text,n\n"C:\\",1\n"a\\""b",2\n'))) == ["C:\\", 'a\\"b']
    late = save("b.csv", "text,n\n" + f"{'a' * 99},1\n" * 3000 + r'"a \"b\"",2')
    with pytest.raises(InputError, match="line 3002: a backslash"):
        read(late, skip_bad_rows=True)


@pytest.mark.parametrize("dtype", ["<u2", ">i4", "<i8"])
def test_numpy_arrays_hold_ids(dtype, save, texts_of):
    for values in [97, 98, END, 99], [[97, 98], [99, END]]:
        assert texts_of(open_corpus(save("a.npy", array(values, dtype)), RAW)) == ["ab", "c"]


def test_other_arrays_are_refused_or_left_alone(save, read, tmp_path):
    for content in array([0.5], "f4"), array([None], object), array([-1, END], "i4")[:-1]:
        with pytest.raises(InputError, match=r"a\.npy"):
            open_corpus(save("set/a.npy", content), RAW)
    save("set/a.jsonl", '"ebb"')
    assert len(read(tmp_path / "set")) == 1


def test_prompts_follow_one_another(read, texts_of, chat_tokenizer):
    rows = [{"a": "Do", "b": "this", "text": "Ok"}, {"a": "Go", "b": "", "text": "No"}]
    corpus = read(rows, prompt=("a", "b"))
    assert (texts_of(corpus), corpus.info.scored_tokens) == (["Do\nthis\nOk", "Go\nNo"], 6)
    assert corpus.info.columns == {"prompt": ("a", "b"), "text": ("text",)}
    joined, tokenizer = [{"a": "Do\nthis", "text": "Ok"}, rows[1]], chat_tokenizer()
    two = open_corpus(rows, tokenizer, Reading(prompt=("a", "b"), score="assistant"))
    one = open_corpus(joined, tokenizer, Reading(prompt=("a",), score="assistant"))
    assert one.info.sha256 == two.info.sha256
    assert one.info.reading.model_dump()["prompt"] == "a"
    assert Reading.checked(two.info.reading.model_dump_json().encode(), "") == two.info.reading


@pytest.mark.parametrize("table", [pandas.DataFrame, pyarrow.table, pyarrow.record_batch])
def test_a_table_is_a_corpus(table, read, texts_of):
    corpus = read(table({"id": [7, 8, 9], "text": ["a", None, "b"], "k": [1, 0, 0]}), label="k")
    assert (texts_of(corpus), corpus.labels.tolist()) == (["a", "b"], [1, 0])
    assert corpus.origins.table([1]) == {"file": [None], "row": [3], "id": ["9"]}


def test_a_column_is_a_corpus(read, texts_of):
    for column in pandas.Series(["a", None, "b"]), pyarrow.chunked_array([["a", None, "b"]]):
        assert texts_of(read(column)) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "content", "options", "rows", "ids"),
    [
        ("a.jsonl", '{"ID": "x", "text": "a"}\n\n{"text": ""}\n"b"', {}, [1, 4], ["x", None]),
        ("a.json", '["", "a", null, "b"]', {}, [2, 4], [None, None]),
        ("a.csv", 'Title\n\ndoc_id,text\n7,"a\nb"\n,\n9,c', {}, [4, 7], ["7", "9"]),
        ("a.csv", "who,text\nx,\ny,a\nx,b\ny,c", {"group": "who"}, [3, 4], ["y", "x"]),
        ("a.txt", "a\n\nb\n", {"split": "line"}, [1, 3], [None, None]),
        ("a.fasta", ">x one\nMK\n>y\n>z\nV\n", {}, [1, 4], ["x", "z"]),
        ("a.npy", array([END, 97, END, END, 98]), {}, [1, 2], [None, None]),
        (
            "a.jsonl",
            '"abcde"\n""\n"f"',
            {"split": "sequence", "sequence_length": 3},
            [1, 1, 1, 3],
            [None] * 4,
        ),
    ],
    ids=range(8),
)
def test_each_document_is_traced(name, content, options, rows, ids, save, tmp_path):
    open_corpus(save(name, content), RAW, Reading(**options), out=tmp_path / "store")
    corpus = open_corpus(tmp_path / "store", RAW)
    assert corpus.origins.table(range(len(corpus))) == {
        "file": [name] * len(rows),
        "row": rows,
        "id": ids,
    }


def test_files_of_one_name_are_told_apart(save, read, tmp_path):
    for folder in "ab":
        table = pyarrow.table({"uuid": ["u", folder], "text": [None, folder]})
        pyarrow.parquet.write_table(table, save(f"set/{folder}/x.parquet", ""))
    found = read(tmp_path / "set").origins.table([0, 1])
    assert found == {"file": ["x.parquet", "x.parquet (2)"], "row": [2, 2], "id": ["a", "b"]}


@pytest.mark.parametrize(
    ("name", "content", "code"),
    [
        ("a.csv", "text,boats\nebb,3\nGrand total:,3\n\n", "footer"),
        ("a.csv", "text,boats\nebb,3\nTotal rubbish,3\n", None),
        ("a.csv", "day,text,n\n1,ebb,3\nTotal,,3\n", None),
        ("a.npy", array([5, END] + [0] * 9), "padding"),
    ],
    ids=range(4),
)
def test_what_may_not_be_text_is_a_coded_warning(name, content, code, save):
    assert open_corpus(save(name, content), RAW).info.warning_codes == (code,) * bool(code)


def test_a_manifest_quotes_no_cell_and_names_no_folder(save, tmp_path):
    rows = [
        {"id": "secret", "text": "secret", "by": {"secret": "a secret"}},
        {"text": {"secret": 1}},
    ]
    save("secret/set/a.json", json.dumps({"secret": rows}))
    save("secret/set/secret/b.csv", "secret\n\ntext,aside\n<|endoftext|>,secret\nTotal,secret\n")
    save("secret/set/secret.png", "secret")
    reading = Reading(skip_bad_rows=True)
    corpus = open_corpus(tmp_path / "secret/set", None, reading, out=tmp_path / "secret/store")
    assert (corpus.info.warning_codes, corpus.info.bad_rows) == (("footer",), 1)
    assert "secret" not in (tmp_path / "secret/store/store.json").read_text()


@pytest.mark.parametrize(
    ("name", "content", "then", "now"),
    [
        ("a.csv", "n, text\n1, a\n", [" a"], ["a"]),
        ("a.csv", "text,n\na,1\n\ufefftext,n\n", ["a", "\ufefftext"], ["a"]),
        ("a.bin", np.array([97, END], "<u4").tobytes(), ["a\0", "\0"], ["a"]),
    ],
    ids=range(3),
)
def test_the_first_release_reads_as_it_did(name, content, then, now, save, texts_of):
    old, new = (open_corpus(save(name, content), RAW, format=format) for format in (1, 2))
    assert (texts_of(old), texts_of(new)) == (then, now)
    assert (len(old.info.mended), new.info.mended) == (1, ())


def test_a_run_within_the_corpus_is_not_read(save, read, tmp_path):
    golden = Path(__file__).parents[1] / "golden/release2/runs/held-out/certificate.json"
    save("data/a.jsonl", '"ebb"')
    save("data/run/certificate.json", golden.read_bytes())
    assert len(read(tmp_path / "data")) == len(read(f"{tmp_path}/data/**/*.json*")) == 1
