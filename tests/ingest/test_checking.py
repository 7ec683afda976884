"""A store that was damaged, or edited and hashed again."""

import hashlib
import json

import numpy as np
import pytest

from boundlm.corpus import store
from boundlm.corpus.checking import counted
from boundlm.corpus.reading import Reading
from boundlm.ingest.prepare import open_corpus
from boundlm.support.errors import InputError, VerificationError

ROWS = [{"q": "q", "text": "Añ"}, {"q": "r", "text": "b"}]
END = 258


def restate(folder, **fields):
    manifest = json.loads((folder / store.MANIFEST).read_text())
    manifest["corpus"].update(fields)
    (folder / store.MANIFEST).write_text(json.dumps(manifest))


@pytest.fixture
def tokenizer(chat_tokenizer):
    return chat_tokenizer()


@pytest.fixture
def folder(tokenizer, tmp_path):
    open_corpus(ROWS, tokenizer, Reading(prompt="q"), out=tmp_path / "store")
    return tmp_path / "store"


def test_the_hashes_are_the_documented_ones(folder):
    def digest(content):
        return hashlib.sha256(content).digest()

    ids = np.array([113, 10, 65, 195, 177, END, 114, 10, 98, END], "<u4")
    marks, ends = bytes([2, 0, 1, 1, 1, 1, 2, 0, 1, 1]), np.array([6, 10], "<i8")
    info = store.open_store(folder).info
    assert info.sha256 == digest(digest(ids) + digest(ends) + b"marks" + digest(marks)).hex()
    measured = bytes([4, 0, 0, 0, 1, 2, 0, 0, 0, 1])
    assert info.bytes_sha256 == digest(info.decoder_sha256.encode() + measured).hex()


@pytest.mark.parametrize("name", [store.IDS, store.OFFSETS, store.MARKS, store.BYTES])
def test_every_flipped_bit_is_found(name, folder, tokenizer):
    content = (folder / name).read_bytes()
    for position in range(len(content)):
        damaged = bytearray(content)
        damaged[position] ^= 1 << position % 3
        (folder / name).write_bytes(damaged)
        with pytest.raises(InputError, match="Prepare"):
            open_corpus(folder, tokenizer)


@pytest.mark.parametrize(
    ("ids", "marks"),
    [
        ([1, 2, 3, 4, 5, END, 7, 8, 9, END], "0010110011"),  # a span without its marker
        ([1, 2, 3, END, 5, END, 7, 8, 9, END], "0011110011"),  # a marker within a span
        ([1, 2, 3, 4, 5, END, 7, 8, 9, END], "0011100011"),  # a marker that is given
        ([1, 2, 3, 4, 5, END, 7, 8, 9, END], "0000000011"),  # a document with nothing scored
        ([1, 2, 3, END, 5, 6, 7, 8, 9, END], "0011000011"),  # given tokens at the end
        ([1, 2, 3, END, 5, 6, 7, 8, 9, 6], "0011110011"),  # end-of-text beside another marker
    ],
)
def test_marks_that_tell_a_length_for_free_are_refused(ids, marks, folder):
    ids, marks = np.array(ids, "<u2"), np.array([mark == "1" for mark in marks])
    ids.tofile(folder / store.IDS)
    marks.tofile(folder / store.MARKS)
    restate(folder, **counted(store.open_store(folder)))
    with pytest.raises(VerificationError, match="scored span"):
        open_corpus(folder, None, rehash=True)


def test_inflated_bytes_are_found_by_decoding(folder, tokenizer):
    measured = np.array([(4, True), (200, True)], store.BYTES_TYPE)
    measured.tofile(folder / store.BYTES)
    restate(folder, **counted(store.open_store(folder)))
    with pytest.raises(VerificationError, match="length in bytes"):
        open_corpus(folder, tokenizer, rehash=True)


def test_a_decoder_cannot_smuggle_text_back(chat_tokenizer, tmp_path):
    lossy = {"type": "Replace", "pattern": {"String": "a long secret"}, "content": "x"}
    undoing = {"type": "Replace", "pattern": {"String": "x"}, "content": "a long secret"}
    honest = chat_tokenizer(normalizer=lossy)
    hostile = chat_tokenizer(normalizer=lossy, decoder=undoing)
    true = open_corpus(iter(["a long secret", "b"]), honest)
    forged = open_corpus(iter(["a long secret", "b"]), hostile, out=tmp_path / "forged")
    assert (true.byte_lengths.tolist(), true.decodes_back.tolist()) == ([14, 2], [False, True])
    assert (true.info.undecodable, forged.info.undecodable) == (1, 0)
    assert (honest.sha256, true.info.sha256) == (hostile.sha256, forged.info.sha256)
    with pytest.raises(VerificationError, match="altered"):
        open_corpus(tmp_path / "forged", honest, rehash=True)
    other = open_corpus(iter(["b"]), honest), open_corpus(iter(["b"]), hostile)
    assert other[0].info.bytes_sha256 != other[1].info.bytes_sha256


def test_bytes_are_unknown_without_the_raw_text(tokenizer, save):
    ids = save("a.bin", np.array([97, END], "<u2").tobytes())
    assert open_corpus([ids, save("a.jsonl", '"b"')], tokenizer).byte_lengths is None
    assert open_corpus(iter(["abc"]), tokenizer, Reading(split="sequence")).decodes_back is None
    assert open_corpus(iter(["añ"]), None).byte_lengths.tolist() == [4]


def test_a_recheck_names_the_options_that_it_dropped(save, read, tmp_path):
    path, stated = save("a.jsonl", '{"text": "a"}'), Reading(group="who", prompt="q")
    raw = open_corpus(path, None, stated, rehash=True)
    assert (raw.info.unapplied, raw.info.name) == (("group", "prompt"), "a.jsonl")
    assert (raw.is_prepared, raw.info.sha256) == (False, read(path).info.sha256)
    open_corpus(path, None, out=tmp_path / "store")
    prepared = open_corpus(tmp_path / "store", None, stated, rehash=True)
    assert (prepared.info.unapplied, prepared.is_prepared) == (("group", "prompt"), True)
