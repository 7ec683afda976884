"""Input past a limit is refused, and no input crashes a parser of ours."""

import gzip
import io
import json
import lzma
import random

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest import unpacking
from boundlm.ingest.intake import BadRow
from boundlm.ingest.prepare import open_corpus
from boundlm.ingest.rows import json_values
from boundlm.support.errors import InputError


@pytest.fixture
def small_allowance(monkeypatch):
    monkeypatch.setattr(unpacking, "FREE_EXPANSION_BYTES", 10_000)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_parquet_dictionary_cannot_expand_without_limit(is_nested, tmp_path, read):
    texts = pyarrow.DictionaryArray.from_arrays(np.zeros(5000, np.int32), ["a b " * 250_000])
    column = pyarrow.ListArray.from_arrays([0, 5000], texts) if is_nested else texts
    path = tmp_path / "a.parquet"
    table = pyarrow.table({"text": column})
    pyarrow.parquet.write_table(table, path, compression="zstd", store_schema=False)
    with pytest.raises(InputError, match="1,000 times its size"):
        read(path)


def test_compression_has_a_limit_that_real_text_does_not_meet(save, read, small_allowance):
    with pytest.raises(InputError, match="1,000 times its size"):
        read(save("a.jsonl.xz", lzma.compress(b"\n" * 1_000_000, preset=0)))
    assert len(read(save("a.jsonl.gz", gzip.compress(b'"again and again"\n' * 2000)))) == 1


def test_values_are_counted_before_they_are_built(save, read, monkeypatch):
    monkeypatch.setattr(json_values, "MAX_VALUES", 100)
    assert len(read(save("a.jsonl", json.dumps({"text": '[{,\\"' * 200})))) == 1
    with pytest.raises(InputError, match="limit of 100 others"):
        read(save("a.jsonl", json.dumps({"text": "a", "rest": [[]] * 200})))


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [{"role": "user", "content": x}]])
def test_nesting_has_a_limit_where_it_is_read(wrap, read):
    deep = "a"
    for _ in range(5000):
        deep = [deep]
    with pytest.raises(InputError, match="limit of 64 levels"):
        read([{"text": wrap(deep)}])
    assert len(read([{"text": "a", "rest": wrap(deep)}])) == 1


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(content) + 1)
        other = rng.randrange(len(content) + 1)
        odd = bytes([rng.choice(b'"\\,;\t\n\r[]{}:=>. \0\xff019-e')])
        new = rng.choice([b"", odd, odd, content[other : other + 9]])
        content[start : start + rng.choice([0, 1, 1, 7, 999])] = new
    return bytes(content)


def test_a_streamed_list_parses_as_the_library_does(monkeypatch):
    rng = random.Random(0)
    clean = json.dumps([{"a": [-1.5e3, None, 'é"\n😀']}, 123456789012, -float("inf"), "x", []])
    for trial in range(3000):
        monkeypatch.setattr(json_values, "_BLOCK_CHARACTERS", rng.randint(3, 20))
        text = "[" + mutated(clean[1:].encode(), rng).decode("latin-1") if trial % 9 else clean
        try:
            expected = json.loads(text, strict=False)
        except ValueError:
            with pytest.raises(BadRow):
                list(json_values.items(io.StringIO(text)))
        else:
            assert list(json_values.items(io.StringIO(text))) == expected


TURNS = [{"role": "user", "content": [{"type": "text", "text": "a"}]}, {"from": "b", "value": "c"}]
IDS = np.array([97, 98, 256, 99, 256], "<u2").tobytes()
INDEX = b"MMIDIDX\0\0\1" + bytes(7) + b"\10" + np.array([1, 2], "<u8").tobytes() + b"\5\0\0\0"
TRIALS = 40
SEEDS = {
    "a.csv": 'Title\n\nid,text,label\n1,"a, ""b""\nc",x\n2,d,y\n',
    "a.tsv": 'sentence\tn\n"a\t1\nb "c"\t2\n',
    "a.jsonl": json.dumps({"messages": TURNS}) + "\n" + json.dumps({"messages": repr(TURNS)}),
    "list.json": json.dumps(
        [{"k": "a", "v": {"w": ["b c d", None]}}, {"v": [{"w": TURNS}]}], indent=1
    ),
    "object.json": json.dumps({"text": {"0": "a", "1": "b"}, "n": {"0": 1.5}}),
    "a.txt": " \n = A = \n \n b \n = c = \n<|endoftext|>\nd\n",
    "a.fasta": ">a\nMK\n;c\n>b\nV\n",
    "a.bin": IDS,
    "b.idx": INDEX + np.array([0, 0, 1], "<i8").tobytes(),
}


@pytest.mark.parametrize("name", SEEDS)
def test_a_changed_file_gives_a_sound_store_or_a_message(name, save):
    rng, seed, tokenizer = random.Random(name), SEEDS[name], load_tokenizer("bytes")
    tokens, outcomes = save("b.bin", IDS), set()
    for trial in range(TRIALS):
        content = seed.encode() if isinstance(seed, str) else seed
        path = save(name, mutated(content, rng) if trial else content)
        reading = Reading(skip_bad_rows=trial % 2 == 0, text=("v.w",) * (name == "list.json"))
        try:
            corpus = open_corpus(tokens if name == "b.idx" else path, tokenizer, reading)
        except InputError:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            open_corpus(corpus, tokenizer, rehash=True)
    assert outcomes == {"read", "refused"}
