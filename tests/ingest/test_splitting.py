"""Where documents end in plain text, FASTA and token files."""

import numpy as np
import pytest

from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest import stream
from boundlm.ingest.formats import text, token_files
from boundlm.ingest.limits import MAX_DOCUMENT_CHARACTERS
from boundlm.ingest.prepare import open_corpus
from boundlm.support.errors import InputError

PLAY = "A:\n  one\n\n\nB:\ntwo\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("content", "options", "expected", "is_cut"),
    [
        ("a\nb\n\n", {}, ["a", "b"], True),
        ("\ufeffa\n\nb", {}, ["a", "b"], True),
        ("\na\nb\n<|endoftext|>\n c\n<|endoftext|>\n", {}, ["a\nb", " c"], False),
        (" = A = \n = = B = = \n\n = C = \nd\n", {}, [" = A = \n = = B = = ", " = C = \nd"], False),
        (PLAY, {"split": "line"}, ["A:", "  one", "B:", "two"], True),
        (PLAY, {"split": "paragraph"}, ["A:\n  one", "B:\ntwo"], True),
        (PLAY, {"split": "file"}, [PLAY[:-1]], False),
        ("a--b\n--\nc\n", {"separator": r"\n--\n"}, ["a--b", "c"], True),
        ("abc\ndef\n", {"split": "sequence", "sequence_length": 4}, ["abc", "\nde", "f"], True),
    ],
)
def test_plain_text(content, options, expected, is_cut, line_end, save, read, texts_of):
    corpus = read(save("a.txt", content.replace("\n", line_end)), **options)
    assert texts_of(corpus) == expected
    assert corpus.info.notes
    assert any("independent" in warning for warning in corpus.info.warnings) == is_cut


@pytest.mark.parametrize("content", [PLAY, "a<|endoftext|>b\nc\n", '{"text": "a"}\n'])
def test_an_unclear_layout_asks_for_the_flag(content, save, read):
    with pytest.raises(InputError, match="--split line"):
        read(save("a.txt", content))


def test_files_are_documents_only_when_there_are_many(tmp_path, save, read):
    for index in range(10):
        save(f"{index}.txt", f"a\n{index}\n")
    assert len(read(tmp_path)) == 10
    with pytest.raises(InputError, match="--split"):
        read(tmp_path / "[01].txt")


@pytest.mark.parametrize("length", [2, 7, 26, 1000])
def test_sequences_keep_every_token_whatever_the_blocks(length, save, read, texts_of, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 5)
    content = "abcdefghijklmnopqrstuvw\nx" * 4
    corpus = read(
        save("a.txt", content), split="sequence", sequence_length=length, duplicates="keep"
    )
    assert texts_of(corpus) == [content[at : at + length - 1] for at in range(0, 100, length - 1)]


def test_a_separator_may_straddle_blocks(save, read, texts_of, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 3)
    assert texts_of(read(save("a.txt", "ab====cd====e"), separator="====")) == ["ab", "cd", "e"]


def test_overlong_documents_are_refused(save, read, monkeypatch):
    with pytest.raises(InputError, match="limit of 16,777,216 characters"):
        read(save("a.txt", "a" * (MAX_DOCUMENT_CHARACTERS + 1)))
    monkeypatch.setattr(stream, "MAX_DOCUMENT_TOKENS", 4)
    assert len(read(["abc", "d"])) == 2
    with pytest.raises(InputError, match="--split sequence"):
        read(["abcd", "e"])


@pytest.mark.parametrize(
    "options",
    [
        {"split": "separator"},
        {"split": "line", "separator": "x"},
        {"sequence_length": 8},
        {"split": "sequence", "sequence_length": 1},
        {"split": "sequence", "label": "a"},
        {"encoding": "rot13"},
    ],
)
def test_contradictory_options_name_a_flag(options):
    with pytest.raises(InputError, match="--"):
        Reading.checked(options, "options")


def test_columns_cannot_be_asked_of_plain_text(save, read):
    with pytest.raises(InputError, match="--label does not apply"):
        read(save("a.txt", "a\tb\n"), label="2")


def test_fasta(save, read, texts_of):
    corpus = read(save("a.fasta", ">one\r\nMKV \r\nLA\r\n\r\n>none\r\n>two\r\nGG"))
    assert (texts_of(corpus), corpus.info.empty_rows) == (["MKVLA", "GG"], 1)
    with pytest.raises(InputError, match="line 1"):
        read(save("a.fasta", "MKV\n"))


def flat(ids, dtype="<u2"):
    return np.array(ids, dtype).tobytes()


def shard(ids, magic=20240520, version=1, dtype="<u2"):
    return flat([magic, version, len(ids)], "<i4").ljust(1024, b"\0") + flat(ids, dtype)


@pytest.mark.parametrize(
    "files",
    [
        [flat([97, 98, 256, 99, 256])],
        [flat([97, 98, 256, 256, 99])],
        [shard([256, 97, 98, 256, 99])],
        [shard([256, 97, 98, 256, 99], 20240801, 7, "<u4")],
        [shard([256, 97]), shard([98, 256]), shard([256, 99])],
    ],
)
def test_token_files_hash_like_their_text(files, save, read, monkeypatch):
    monkeypatch.setattr(token_files, "_BLOCK_BYTES", 4)
    paths = [save(f"{index}.bin", content) for index, content in enumerate(files)]
    assert open_corpus(paths, load_tokenizer("bytes")).info.sha256 == read(["ab", "c"]).info.sha256


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (flat([97, 98]), "--split sequence"),
        (flat([256, 97, 257]), "token 3: the id 257 is outside"),
        (flat([97, 256]) + b"x", "cut short"),
        (shard([97, 256, 98])[:-2], "header says 3"),
        (shard([97, 256], version=9), "unknown version"),
        (b"", "no documents"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_token_files(content, message, save):
    with pytest.raises(InputError, match=message):
        open_corpus(save("train.bin", content), load_tokenizer("bytes"))


def test_token_files_need_a_tokenizer_and_can_be_cut(save, read, texts_of):
    path = save("train.bin", flat([97, 98, 99]))
    with pytest.raises(InputError, match="--tokenizer"):
        read(path)
    reading = Reading(split="sequence", sequence_length=3)
    assert texts_of(open_corpus(path, load_tokenizer("bytes"), reading)) == ["ab", "c"]


def test_vocabularies_above_16_bits(save, word_tokenizer):
    tokenizer = word_tokenizer(66_000)
    corpus = open_corpus(["w65990 w1", "w2"], tokenizer)
    assert corpus.tokens.tolist() == [65_990, 1, 65_999, 2, 65_999]
    again = open_corpus(save("train.bin", flat(corpus.tokens, "<u4")), tokenizer)
    assert again.info.sha256 == corpus.info.sha256


def test_a_formula_does_not_start_an_article(save, read):
    content = " \n = Tide = \n \n Let h \n = 2 m and t = \n 6 . \n \n = Moon = \n \n It pulls . \n"
    assert len(read(save("a.txt", content))) == 2
    assert len(open_corpus(save("a.txt", content), None, format=1)) == 3


@pytest.mark.parametrize("name", ["a.bin", "a.ds"])
@pytest.mark.parametrize("dtype", ["<u2", "<i4", "<i8"])
def test_the_width_of_ids_is_evident(dtype, name, save, read):
    corpus = open_corpus(save(name, flat([97, 98, 256, 99] * 2, dtype)), load_tokenizer("bytes"))
    assert corpus.info.sha256 == read(iter(["ab", "cab", "c"])).info.sha256


def test_a_shard_may_divide_at_the_opening_token(save, chat_tokenizer):
    path = save("a.bin", shard([257, 97, 98, 257, 99], 20240801, 7, "<u4"))
    assert open_corpus(path, chat_tokenizer()).tokens.tolist() == [97, 98, 258, 99, 258]


@pytest.mark.parametrize("block_bytes", [4, 8, 64])
def test_an_index_says_where_documents_end(block_bytes, tmp_path, save, texts_of, monkeypatch):
    monkeypatch.setattr(token_files, "_BLOCK_BYTES", block_bytes)
    ids, tokenizer = [97, 98, 99, 100, 256, 101], load_tokenizer("bytes")
    header = b"MMIDIDX\0\0" + flat([1], "<u8") + b"\4" + flat([4, 4], "<u8")
    index = flat([1, 2, 2, 1], "<i4") + flat([0, 4, 12, 20], "<i8") + flat([0, 2, 3, 4], "<i8")
    save("megatron/a.bin", flat(ids, "<i4"))
    save("megatron/a.idx", header + index)
    save("datatrove/a.ds", flat(ids))
    save("datatrove/a.ds.index", flat([3, 5, 6], "<u8"))
    for folder in "megatron", "datatrove":
        assert texts_of(open_corpus(tmp_path / folder, tokenizer)) == ["abc", "d", "e"]
    with pytest.raises(InputError, match="index says 6"):
        open_corpus(save("megatron/a.bin", flat(ids[:-1], "<i4")), tokenizer)
