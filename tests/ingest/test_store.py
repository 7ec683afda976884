"""Naming a corpus, and the store that it becomes."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile

import numpy as np
import pytest

from boundlm.corpus import store
from boundlm.corpus.reading import Paths, Reading
from boundlm.ingest import stream
from boundlm.ingest.prepare import open_corpus
from boundlm.support.errors import InputError, VerificationError

PAIRS = [("ab", "y"), ("c", "x"), ("ab", "y")]


@pytest.fixture
def folder(tmp_path):
    open_corpus(PAIRS, None, out=tmp_path / "store")
    return tmp_path / "store"


def test_the_hash_is_the_documented_one(read):
    def digest(values, dtype):
        return hashlib.sha256(np.array(values, dtype).tobytes()).digest()

    plain = digest([97, 98, 256, 99, 256, 97, 98, 256], "<u4") + digest([3, 5, 8], "<i8")
    labelled = plain + digest([1, 0, 1], "<i4") + b'["x", "y"]'
    assert read(["ab", "c", "ab"]).info.sha256 == hashlib.sha256(plain).hexdigest()
    assert read(PAIRS).info.sha256 == hashlib.sha256(labelled).hexdigest()


def test_batch_sizes_change_nothing(read, texts_of, monkeypatch):
    texts = [str(number % 90) * 3 for number in range(100)]
    whole = read(texts, duplicates="keep")
    monkeypatch.setattr(stream, "_BATCH_DOCUMENTS", 7)
    monkeypatch.setattr(store, "_STRETCH_TOKENS", 5)
    batched = open_corpus(read(texts, duplicates="keep"), None, rehash=True)
    assert (batched.info, texts_of(batched)) == (whole.info, texts)
    assert whole.info.duplicates == 10


def test_a_store_reopens_and_copies(folder, tmp_path, read):
    open_corpus(folder, None, out=tmp_path / "copy")
    corpus = open_corpus(str(tmp_path / "copy"), None, rehash=True)
    assert corpus.info == read(PAIRS).info.changed(name="store")
    assert corpus.is_prepared
    assert isinstance(corpus.tokens, np.memmap)
    assert (corpus.offsets.tolist(), corpus.labels.tolist()) == ([0, 3, 5, 8], [1, 0, 1])


def test_a_store_keeps_its_tokenizer_and_reading(folder, word_tokenizer):
    with pytest.raises(InputError, match="prepared with the tokenizer bytes"):
        open_corpus(folder, word_tokenizer(257))
    with pytest.raises(InputError, match="--split cannot change it"):
        open_corpus(folder, None, Reading(split="sequence"))


def test_a_store_is_replaced_only_by_force_and_only_whole(folder, tmp_path):
    with pytest.raises(InputError, match="--force"):
        open_corpus(["a", "b"], None, out=folder)
    with pytest.raises(InputError, match="item 2"):
        open_corpus(["a", 7], None, out=folder, force=True)
    assert len(open_corpus(folder, None, rehash=True)) == 3
    assert len(open_corpus(["a", "b"], None, out=folder, force=True)) == 2
    assert list(tmp_path.iterdir()) == [folder]


def test_a_temporary_store_leaves_nothing_behind(tmp_path, read, texts_of, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert texts_of(read(["a", "b"])) == ["a", "b"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "dtype", "position", "value", "message"),
    [
        (store.IDS, "<u2", 0, 98, "sha256"),
        (store.IDS, "<u2", 0, 256, "end-of-text"),
        (store.IDS, "<u2", 0, 300, "outside the vocabulary"),
        (store.OFFSETS, "<i8", 1, 2, "end-of-text"),
        (store.OFFSETS, "<i8", 1, 7, "does not divide"),
        (store.LABELS, "<i4", 0, 0, "sha256"),
        (store.LABELS, "<i4", 0, 2, "unknown class"),
    ],
)
def test_rehashing_finds_altered_arrays(name, dtype, position, value, message, folder):
    values = np.fromfile(folder / name, dtype)
    values[position] = value
    values.tofile(folder / name)
    with pytest.raises(VerificationError, match=message):
        open_corpus(folder, None, rehash=True)
    with pytest.raises(InputError, match=message):
        open_corpus(folder, None)


def test_rehashing_recounts_duplicates(folder):
    manifest = json.loads((folder / store.MANIFEST).read_text())
    manifest["corpus"]["duplicates"] = 0
    (folder / store.MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(VerificationError, match="duplicates = 1"):
        open_corpus(folder, None, rehash=True)


@pytest.mark.parametrize("name", [store.IDS, store.LABELS, store.OFFSETS, store.MANIFEST])
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 4)])
def test_a_damaged_store_is_refused_on_opening(name, damage, folder):
    damage(folder / name)
    with pytest.raises(InputError, match=name):
        open_corpus(folder, None)


def test_folders_globs_and_lists_agree(tmp_path, save, read, texts_of, capsys):
    paths = [save("data/a/1.jsonl", '"one"'), save("data/b [x].csv", "text\ntwo")]
    for other in ("README.md", ".hidden.jsonl", "photo.png"):
        save(f"data/{other}", "not data")
    for source in (tmp_path / "data", paths, [*map(str, paths)], f"{tmp_path}/data/**/*.[jc]s*"):
        assert texts_of(read(source)) == ["one", "two"]
    assert "photo.png" in capsys.readouterr().err
    with pytest.raises(InputError, match="named twice"):
        read([tmp_path / "data", paths[0]])


def test_a_mistyped_path_is_not_a_document(save, read, texts_of):
    real = str(save("a.jsonl", '"one"'))
    for source in ("a text", ["corpsu"], [real, "b.jsnol"], Paths(["corpsu", "dta"])):
        with pytest.raises(InputError, match="no file or folder"):
            read(source)
    with pytest.raises(InputError, match="paths or of documents"):
        read([real, "corpsu"])
    assert texts_of(read(iter([real, "corpsu"]))) == [real, "corpsu"]


@pytest.mark.parametrize("source", [{"a b", "c d"}, {"text": ["a"]}, b"a", 3, None, []])
def test_other_objects_are_refused(source, read):
    with pytest.raises(InputError, match="corpus"):
        read(source)


def test_a_dataset_is_streamed_by_split(tmp_path, save, read, texts_of, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    save("set/train.jsonl", '{"text": "a"}\n{"text": "b"}\n')
    save("set/test.jsonl", '{"text": "c"}\n')
    assert texts_of(read(f"hf:{tmp_path}/set")) == ["a", "b"]
    assert texts_of(read(f"hf:{tmp_path}/set@test")) == ["c"]
    with pytest.raises(InputError, match="no split 'dev'"):
        read(f"hf:{tmp_path}/set@dev")


def test_the_bundled_corpus_opens_without_heavy_imports():
    program = (
        "import sys; from boundlm.ingest.prepare import open_corpus\n"
        "corpus = open_corpus('demo', None)\n"
        "print(len(corpus), corpus.info.sha256[:16], {'torch', 'transformers'} & {*sys.modules})"
    )
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert output.stdout == "117657 4c65edf2f6a9b492 set()\n"
