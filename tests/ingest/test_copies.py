"""Copies are found, and documents that merely share a template, a prompt or an answer are not."""

import hashlib
import random
import string
import uuid

import numpy as np
import pytest

import boundlm
from boundlm.corpus.checking import open_prepared
from boundlm.corpus.reading import Reading
from boundlm.corpus.splits import shuffled, split_by_content
from boundlm.corpus.subsets import without
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest import sketches, stream
from boundlm.ingest.copies import seen_in
from boundlm.ingest.intake import Document
from boundlm.ingest.prepare import open_corpus
from boundlm.support.errors import InputError


def prose(count, words, seed=0, letters=string.ascii_lowercase, space=" "):
    rng = random.Random(seed)
    return [
        space.join("".join(rng.choices(letters, k=rng.randint(2, 7))) for _ in range(words))
        for _ in range(count)
    ]


def reworded(text, number):
    words = text.split()
    words[number * 7 % len(words)] = prose(1, 1, number)[0]
    return " ".join(words)


CHANGES = {
    "exact": lambda text, number: text,
    "serial first": lambda text, number: f"Ticket {number}: {text}",
    "serial last": lambda text, number: f"{text} #{number * 37}",
    "serial and time": lambda text, number: f"{number} {text} {number % 24}:{number % 60}",
    "among numbers": lambda text, number: f"1 of 2, no. {number:05}: 3 4 {text} 5 6 7",
    "uuid": lambda text, number: f"{text} {uuid.uuid5(uuid.NAMESPACE_DNS, str(number))}",
    "spelling": lambda text, number: text.upper() + " " * number if number % 2 else text,
}


@pytest.mark.parametrize("words", [8, 200])
@pytest.mark.parametrize("change", CHANGES)
def test_one_of_each_is_kept(change, words, read):
    texts = [CHANGES[change](text, n) for n, text in enumerate(prose(20, words) * 15)]
    info = read(iter(texts)).info
    assert (info.documents, info.copies_left_out, info.warning_codes) == (20, 280, ())


def test_other_words_make_a_near_copy_in_any_script(read):
    texts = [reworded(text, n) for n, text in enumerate(prose(20, 150) * 15)]
    assert len(read(iter(texts))) == 20
    for letters in "ACGT", "潮汐船港海風砂浜朝夕":
        unspaced = prose(20, 150, letters=letters, space="")
        assert len(read(x[:n] + x[n + 3 :] for n, x in enumerate(unspaced * 15))) == 20


TABLES = {"extends": "default", "memory": False, "experts": False, "network": {"use": "never"}}
TEMPLATE = prose(1, 400, seed=9)[0]
SHORT = prose(200, 6)


def chat(question, answer):
    turns = zip(("system", "user", "assistant"), (TEMPLATE, question, answer), strict=True)
    return [{"role": role, "content": content} for role, content in turns]


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ([f"{TEMPLATE} {text}" for text in SHORT], {}),
        ([(f"{TEMPLATE} {text}", f"c{n % 10}") for n, text in enumerate(SHORT)], {}),
        ([chat(text, "Yes.") for text in SHORT], {}),
        ([chat("Well?", text) for text in SHORT], {}),
        ([{"q": f"{TEMPLATE} {text}", "text": "Yes."} for text in SHORT], {"prompt": "q"}),
        ([{"q": text, "text": TEMPLATE} for text in SHORT], {"prompt": "q"}),
        ([(text, label) for text in SHORT for label in "ab"], {}),
        ([f"What is {a} plus {b}? {a + b}" for a in range(15) for b in range(15)], {}),
        ([f"We planted {a} by the {b}." for a in SHORT[:15] for b in ("hedge", "pond")], {}),
    ],
    ids=range(9),
)
def test_what_is_only_alike_is_no_copy(rows, options, read):
    assert len(read(iter(rows), duplicates="drop", **options)) == len(rows)


def test_few_copies_stay_and_many_that_are_kept_are_a_warning(read):
    few, many = SHORT[:190] + SHORT[:10], SHORT[:189] + SHORT[:11]
    assert (len(read(few)), read(few).info.warnings, len(read(many))) == (200, (), 189)
    assert len(read(few, duplicates="drop")) == 190
    for kept in read(many, duplicates="keep"), open_corpus(many, None, format=2):
        assert (len(kept), kept.info.warning_codes) == (200, ("copies-kept",))


def test_neither_order_nor_batches_nor_tokenizer_choose(
    read, texts_of, chat_tokenizer, monkeypatch
):
    texts = [f"{n} {reworded(text, n % 3)}" for n, text in enumerate(prose(20, 100) * 15)]
    first, tokens = read(texts), open_corpus(texts, chat_tokenizer())
    rows = first.origins.table(range(20))["row"]
    assert texts_of(first) == [texts[row - 1] for row in rows]
    assert tokens.origins.table(range(20))["row"] == rows
    monkeypatch.setattr(stream, "_BATCH_DOCUMENTS", 7)
    assert {*texts_of(read(random.Random(0).sample(texts, 300)))} == {*texts_of(first)}


def test_conversations_are_copies_under_any_template(chat_tokenizer):
    rows = [chat(f"Order {n}: {text}", text.upper()) for n, text in enumerate(SHORT[:5] * 4)]
    assert len(open_corpus(rows, chat_tokenizer(), Reading(score="assistant"))) == 5


def test_copies_are_found_in_token_files(save, read):
    whole = read([f"{n} {text}" for n, text in enumerate(SHORT[:20] * 5)], duplicates="keep")
    assert len(open_corpus(save("a.bin", whole.tokens.tobytes()), load_tokenizer("bytes"))) == 20


def test_the_sketch_is_frozen():
    documents = [Document(f"Tide 12, señor: {'ebb and flow ' * n} at 6:30", "a") for n in (1, 20)]
    assert hashlib.sha256(sketches.of_documents(documents)).hexdigest()[:16] == "dba03d8b6761a044"


@pytest.mark.parametrize("change", ["exact", "serial first"])
def test_the_default_bound_holds_on_fresh_documents(change, tmp_path):
    texts = [CHANGES[change](text, n) for n, text in enumerate(prose(40, 6) * 300)]
    fresh = [CHANGES[change](text, n * 97) for n, text in enumerate(prose(50, 6, seed=1))]
    holds = {}
    for duplicates in None, "keep":
        out = tmp_path / str(duplicates)
        found = boundlm.run(texts, out, recipe=TABLES, steps=0, duplicates=duplicates)
        risk = np.mean([*map(boundlm.load(out).bits_per_token, fresh)])
        holds[duplicates] = risk <= found.bounds["bits_per_token"].bound
    assert holds == {None: True, "keep": False}


def test_seen_documents_are_left_out_and_a_store_rechecks_without_them(tmp_path, read, texts_of):
    texts, raw = prose(30, 100), load_tokenizer("bytes")
    training = read([texts[3], f"17 {texts[8]}", reworded(texts[20], 5), *prose(50, 100, seed=1)])
    corpus = open_corpus(texts, raw, out=tmp_path / "store")
    rest = without(corpus, seen_in(corpus, training, raw))
    assert rest.info.seen == (3, 8, 20)
    assert (
        rest.info.sha256
        == read([x for n, x in enumerate(texts) if n not in (3, 8, 20)]).info.sha256
    )
    assert rest.origins.table([3])["row"] == [5]
    again = without(open_prepared(tmp_path / "store", raw, Reading()), rest.info.seen)
    assert again.info.sha256 == rest.info.sha256
    for wrong in [30], [-1], range(30):
        with pytest.raises(InputError, match="not all"):
            without(corpus, wrong)


def test_the_holdout_goes_by_content_and_takes_every_kind(read, texts_of):
    texts = [f"{'ab'[n % 2]} {text}" for n, text in enumerate(prose(400, 3))]
    held = []
    for corpus in read(texts), read(texts[::-1]):
        certified, held_out = split_by_content(corpus, 100)
        assert sorted([*certified, *held_out]) == [*range(400)]
        assert {*held_out} == {*shuffled(corpus)[300:]}
        held.append({texts_of(corpus)[index] for index in held_out})
    assert held[0] == held[1]
    assert 35 <= sum(text[0] == "a" for text in held[0]) <= 65


def test_identical_documents_are_held_out_independently(read):
    _, held_out = split_by_content(read(iter(["a", "b"] * 200), duplicates="keep"), 100)
    assert 35 <= np.count_nonzero(held_out % 2) <= 65
