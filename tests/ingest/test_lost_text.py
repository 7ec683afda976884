"""No text is dropped or guessed in silence."""

import gzip
import json

import numpy as np
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest

from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest.prepare import open_corpus
from boundlm.support.errors import InputError

LONG = "The tide went out and left the boats on the sand."
TURNS = [{"role": "user", "content": "Tide?"}, {"role": "assistant", "content": "Out, señor."}]
SPOKEN = "user: Tide?\n\nassistant: Out, señor."


@pytest.fixture(params=["jsonl", "json", "parquet", "arrow", "objects"])
def saved(request, tmp_path):
    def write(rows):
        path, kind = tmp_path / f"rows.{request.param}", request.param
        if kind == "objects":
            return rows
        if kind in ("jsonl", "json"):
            path.write_text(
                json.dumps(rows) if kind == "json" else "\n".join(map(json.dumps, rows))
            )
        else:
            table = pyarrow.Table.from_struct_array(pyarrow.array(rows))
            write = (
                pyarrow.parquet.write_table if kind == "parquet" else pyarrow.feather.write_feather
            )
            write(table, path)
        return path

    return write


@pytest.mark.parametrize(
    ("row", "field", "expected"),
    [
        (
            {"title": "Sea", "parts": [{"body": LONG}, {"body": "So."}]},
            "parts.body",
            f"{LONG}\nSo.",
        ),
        ({"kind": "sea", "lines": [LONG, "So."]}, "lines", f"{LONG}\nSo."),
        ({"id": 7, "inner": {"Deep Text": LONG}}, "inner.Deep Text", LONG),
        ({"key": "a-1", "input_ids": [104, 105, 256, 256]}, "input_ids", "hi"),
        ({"key": "a-1", "input_ids": "[104, 105]"}, "input_ids", "hi"),
        ({"id": 7}, "id", "7"),
        ({"day": "2024-03-01", "size": 2}, "day", "2024-03-01"),
        ({"doc_id": "a-1", "size": 2}, "doc_id", "a-1"),
    ],
)
def test_a_column_is_not_guessed_while_the_text_lies_elsewhere(
    row, field, expected, saved, read, texts_of
):
    source = saved([row, row])
    with pytest.raises(InputError, match=f"'{field}'.* with --text"):
        read(source)
    corpus = open_corpus(source, load_tokenizer("bytes"), Reading(text=(field,)))
    assert texts_of(corpus) == [expected] * 2


def test_the_guard_sees_past_the_first_rows(read):
    rows = [{"title": "Sea"}] * 150 + [{"title": "Sea", "lines": [LONG]}] * 20
    with pytest.raises(InputError, match="among 'title', 'lines'"):
        read(rows)
    assert len(open_corpus(rows, None, Reading(duplicates="keep"), rehash=True)) == 170


def test_what_is_left_unread_is_named(saved, read, capsys):
    row = {"system": "Be brief.", "messages": TURNS, "chosen": {"role": "a", "content": LONG}}
    read(saved([{**row, "score": 0.5}]))
    assert "Not read, though they hold text: 'chosen', 'system'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "messages",
    [
        json.dumps(TURNS),
        repr(TURNS),
        [json.dumps(turn) for turn in TURNS],
        {key: [turn[key] for turn in TURNS] for key in ("role", "content")},
        [{**turn, "content": [{"type": "text", "value": turn["content"]}]} for turn in TURNS],
    ],
    ids=["string", "python", "strings", "by field", "typed parts"],
)
def test_a_conversation_reads_alike_however_it_is_stored(messages, saved, read, texts_of):
    assert texts_of(read(saved([{"messages": messages}]))) == [SPOKEN]


def test_no_part_of_a_turn_vanishes(read, texts_of):
    parts = [{"type": "text", "words": "a"}, {"type": "text", "text": "b", "aside": "c"}]
    corpus = read([{"messages": [{"role": "user", "content": parts}]}])
    assert texts_of(corpus) == ['user: {"type": "text", "words": "a"}\nb']
    with pytest.raises(InputError, match="not valid JSON"):
        read([{"messages": json.dumps(TURNS)[:-5]}])


def test_an_absent_column_is_empty_if_another_row_has_it(saved, read, texts_of):
    source = saved([{"a": "x", "c": "z"}] * 150 + [{"a": "x", "b": "y", "c": "z"}])
    assert texts_of(read(source, text=("a", "b", "c")))[-2:] == ["x\n\nz", "x\ny\nz"]
    with pytest.raises(InputError, match="no column 'd'"):
        read(source, text=("a", "d"))


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl.gz", "a.parquet", "a.bin", "a.csv"])
def test_a_git_lfs_pointer_is_named(name, save):
    path = save(name, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n")
    with pytest.raises(InputError, match="Git LFS"):
        open_corpus(path, load_tokenizer("bytes"))


def test_a_saved_dataset_gives_its_rows_and_its_class_names(tmp_path, read, texts_of, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    features = {
        "text": datasets.Value("string"),
        "label": datasets.ClassLabel(names=["up", "down"]),
    }
    rows = {"text": ["a", "b"], "label": [0, 1], "sound": [{"bytes": b"\xff", "path": None}] * 2}
    table = datasets.Dataset.from_dict(rows)
    table = table.cast(datasets.Features(**features, sound=datasets.Audio()))
    datasets.DatasetDict(train=table).save_to_disk(tmp_path / "saved")
    (tmp_path / "saved/train/cache-1.arrow").write_bytes(b"")
    table.to_parquet(tmp_path / "set" / "train.parquet")
    for source in tmp_path / "saved", f"hf:{tmp_path}/set":
        corpus = read(source, label="label")
        assert (texts_of(corpus), corpus.info.labels) == (["a", "b"], ("down", "up"))
        assert corpus.labels.tolist() == [1, 0]


def test_an_unused_column_cannot_stop_the_read(tmp_path, read, texts_of):
    columns = {
        "text": ["a"],
        "when": pyarrow.array([2**62], pyarrow.timestamp("us")),
        "junk": pyarrow.array([b"\xff"]).view(pyarrow.string()),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    assert texts_of(read(tmp_path / "a.parquet")) == ["a"]
    with pytest.raises(InputError, match="row 1: its text is not UTF-8"):
        read(tmp_path / "a.parquet", text=("junk",))


def test_the_lines_of_wikitext_are_not_independent(read):
    assert read(iter(["", " = Tide = \n", " It turns . \n"])).info.warning_codes == ("cut-text",)
    assert not read(iter(["= is a sign", "a = b = c"])).info.warnings


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["0", "1", "NA", "nan"], r"'NA' \(1\).*Does 'NA', 'nan' mean"),
        ([0, 1, -1, 1], "Does '-1' mean"),
        ([0.25, 0.5, 1.75, 3], "look like scores"),
    ],
)
def test_doubtful_labels_are_asked_about(labels, message, read):
    pairs = list(zip("abcd", labels, strict=True))
    with pytest.raises(InputError, match=message):
        read(pairs)
    assert len(read(pairs, doubtful_labels="keep").info.labels) == len(set(labels))


def test_classes_are_listed_and_missing_ones_can_be_skipped(read, capsys):
    read([("a", -1), ("b", 1), ("c", -1)])
    assert "The classes are '-1' (2), '1' (1)" in capsys.readouterr().err
    corpus = read([("a", "x"), ("b", "N/A"), ("c", "X.")], doubtful_labels="skip")
    assert (corpus.info.labels, corpus.info.bad_rows) == (("X.", "x"), 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", b'"a"\n{"text": "\\ud83d"}\n"b"\n{"text": \n"c"\n'),
        ("a.jsonl", b'7\n"a"\n"\xe9"\n"b"\n"c"\n'),
        ("a.json", b'["a", {"text": {"x": 1}}, "b", 7, "c"]'),
        ("a.csv", b'text,n\na,1\nx,y,z\nb,1\n"x"y,1\nc,1\n'),
        ("a.txt", b"a\n\xff\nb\n\xe9\nc\n"),
    ],
)
def test_bad_rows_are_skipped_only_on_request_and_counted(name, content, save, read, texts_of):
    with pytest.raises(InputError, match=r"--skip-bad-rows|--encoding"):
        read(save(name, content))
    corpus = read(save(name, content), skip_bad_rows=True)
    assert (texts_of(corpus), corpus.info.bad_rows) == (["a", "b", "c"], 2)


def test_a_stray_byte_in_a_columns_name_does_not_stop_the_store(save, tmp_path):
    path = save("a.jsonl", '{"réponse": "ebb"}'.encode("cp1252"))
    corpus = open_corpus(path, None, Reading(skip_bad_rows=True), out=tmp_path / "store")
    assert corpus.info.columns == {"text": ("r?ponse",)}


def test_skipping_never_hides_a_misread_file(save, read):
    with pytest.raises(InputError, match="too many to skip"):
        read(save("a.txt", "é\nè\ne\n".encode("cp1252")), skip_bad_rows=True)
    with pytest.raises(InputError, match="line 3: a quoted cell"):
        read(save("a.csv", 'text,n\na,1\n"b,1\nc,1\nd,1\n'), skip_bad_rows=True)


def test_the_start_of_a_document_is_shown(tmp_path, capsys):
    rows = [{"q": "Tide?\x1b", "text": "x" * 300}]
    open_corpus(rows, None, Reading(prompt="q"), out=tmp_path / "store")
    open_corpus(tmp_path / "store", load_tokenizer("bytes"))
    assert capsys.readouterr().err.count(f"given 'Tide?\\x1b\\n', scored '{'x' * 200}'...") == 2


@pytest.mark.parametrize("blank", [None, ""])
def test_a_column_that_is_filled_late_is_seen(blank, saved, read, capsys):
    bodies = [blank] * 300 + [LONG] * 300
    with pytest.raises(InputError, match=r"'title', 'body'|'body', 'title'"):
        read(saved([{"title": "Sea", "body": body} for body in bodies]))
    read(saved([{"text": "Sea", "body": body} for body in bodies]))
    assert "Not read, though they hold text: 'body'" in capsys.readouterr().err


def test_a_conversation_is_read_from_a_printed_array_and_with_a_bare_call(read, texts_of):
    turns = [{"role": "user", "content": "It's {a} {b}\n"}, *TURNS]
    call = [TURNS[0], {"role": "assistant", "tool_calls": [{"name": "look"}]}]
    stored = [{"messages": str(np.array(turns))}, {"messages": json.dumps(call)}]
    assert texts_of(read(stored)) == texts_of(read([{"messages": turns}, {"messages": call}]))


@pytest.mark.parametrize("mask", [[1, 1, 0], [True, True, False], "[1, 1, 0]", [1.0, 1.0, 0.0]])
def test_a_mask_removes_padding_however_it_is_stored(mask):
    rows = [{"input_ids": [104, 105, 0], "attention_mask": mask}]
    corpus = open_corpus(rows, load_tokenizer("bytes"), Reading(text=("input_ids",)))
    assert corpus.tokens.tolist() == [104, 105, 256]


@pytest.mark.parametrize("label", ["#VALUE!", "-999", "-1.00", "n.a.", "\u2013", "Unlabeled"])
def test_other_spellings_of_a_missing_label_are_asked_about(label, read):
    with pytest.raises(InputError, match="has no label"):
        read([(LONG, "0"), (LONG, "1"), (LONG, label)])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\xef\xbb\xbfversion https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"../../.git/annex/objects/Xx/Yy/key", "git-annex"),
        (b"outs:\r\n- md5: 22a1\r\n", "DVC"),
        (gzip.compress(b"Tide"), r"Add \.gz"),
    ],
    ids=range(4),
)
def test_what_only_stands_for_the_text_is_named(content, cause, save, read):
    with pytest.raises(InputError, match=cause):
        read(save("a.txt", content))
