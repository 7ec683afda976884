"""docs/format.md must suffice to read the golden files of format 2, without boundlm."""

import hashlib
import json
import lzma
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from second_format2 import Model, read_words
from second_format2_bases import Bert, Gpt2
from second_format2_rungs import score
from second_network import words as stream

GOLDEN = Path(__file__).parents[1] / "golden" / "format2"
BASE = GOLDEN.parent / "runs" / "base"
# Each run's corpus, and its word-level tokenizer if it has one.
RUNS = {
    "experts": ("pages", None),
    "tokens": ("lines", None),
    "assembled": ("lines", None),
    "tables": ("notes", GOLDEN / "tokenizer"),
    "gate": ("notes", GOLDEN / "tokenizer"),
    "fine-tune": ("answers", BASE),
}


def parsed(path):
    return json.loads(path.read_text(encoding="utf-8"))


def rows_of(corpus):
    with lzma.open(GOLDEN / "raw" / f"{corpus}.jsonl.xz", "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


@cache
def names_in(folder):
    tokenizer = parsed(folder / "tokenizer.json")
    ids = tokenizer["model"]["vocab"] | {t["content"]: t["id"] for t in tokenizer["added_tokens"]}
    return sorted(ids, key=ids.get)


def tokens_of(text, tokenizer):
    return [*map(names_in(tokenizer).index, text.split())] if tokenizer else [*text.encode()]


@cache
def documents_of(name):
    """Each one's tokens, and how many of them are given."""
    (corpus, tokenizer), documents = RUNS[name], []
    for row in rows_of(corpus):
        given = tokens_of(row.get("question", ""), tokenizer)
        tokens = [*given, *tokens_of(row["text"], tokenizer), decoded(name).end_token]
        documents.append((tokens, len(given)))
    return documents


@cache
def decoded(name):
    data, tokenizer = (GOLDEN / name / "model.blm").read_bytes(), RUNS[name][1]
    if not tokenizer:
        return Model(data)
    names = names_in(tokenizer)
    return Model(data, names, len(names) - 1, Gpt2(BASE))


@pytest.mark.parametrize("name", RUNS)
def test_the_charges_and_weights_are_the_certificates(name):
    model, stated = decoded(name), parsed(GOLDEN / name / "certificate.json")["model"]
    assert model.bits == stated["bits"]
    assert [0, *(rung.bits for rung in model.rungs)] == [rung["bits"] for rung in stated["rungs"]]
    assert model.weights == [rung["weight"] for rung in stated["rungs"]]
    found = model.experts and [[rung.bits for rung in ladder] for ladder in model.experts.ladders]
    ladders = stated.get("experts") and stated["experts"]["ladders"]
    assert found == (ladders and [[rung["bits"] for rung in ladder] for ladder in ladders])


@pytest.mark.parametrize("name", RUNS)
def test_the_shortest_documents_get_their_golden_scores(name):
    model, scores = decoded(name), np.load(GOLDEN / name / "scores.npz")
    for draw in np.argsort(scores["lengths"])[:4]:
        document, length = documents_of(name)[scores["documents"][draw]], scores["lengths"][draw]
        by_rung, by_expert, whole = score(model, *document, per_token=name == "tokens")
        assert by_rung == pytest.approx(scores["log2_probs"][draw], abs=1e-5 * length)
        assert -whole / length == pytest.approx(scores["losses"][draw], abs=1e-5)
        for j, found in enumerate(by_expert):
            stated = scores["expert_log2_probs"][draw, j, : len(found)]
            assert found == pytest.approx(stated, abs=1e-5 * length)


def digest(content):
    return hashlib.sha256(content).digest()


@pytest.mark.parametrize("name", RUNS)
def test_the_corpus_hashes_as_stated_and_the_hashes_give_the_draws(name):
    stated, documents = parsed(GOLDEN / name / "certificate.json"), documents_of(name)
    marks = [i >= given for tokens, given in documents for i in range(len(tokens))]
    ids = np.concatenate([tokens for tokens, _ in documents]).astype("<u4")
    ends = np.cumsum([len(tokens) for tokens, _ in documents]).astype("<i8")
    parts = digest(ids.tobytes()) + digest(ends.tobytes())
    corpus = digest(parts if all(marks) else parts + b"marks" + digest(bytes(marks)))
    assert corpus.hex() == stated["corpus"]["sha256"]

    held, count = len(documents) - stated["corpus"]["documents"], len(documents)
    units = sorted(set(range(count)) - {i * count // held - 1 for i in range(1, held + 1)})
    if stated["unit"] == "token":
        units = [index for index in units for _ in documents[index][0]]
    key = digest(digest((GOLDEN / name / "model.blm").read_bytes()) + corpus)
    drawn = stream(*np.frombuffer(key[:16], ">u8").tolist(), stated["scored"])
    expected = np.load(GOLDEN / name / "scores.npz")["documents"]
    assert sorted(units[word % len(units)] for word in drawn) == sorted(expected)


def test_the_classifier_has_its_words_and_makes_its_errors():
    bits, first, words, biases = read_words((GOLDEN / "classifier" / "model.blm").read_bytes())
    stated, folder = parsed(GOLDEN / "classifier" / "certificate.json")["model"], GOLDEN / "encoder"
    names, labels = names_in(folder), stated["labels"]
    assert bits == stated["bits"]
    assert sorted((labels[label], names[token], size) for label, token, size in words) == sorted(
        (label, *word) for label, spelling in stated["words"].items() for word in spelling
    )
    encoder, scores = Bert(folder, names, first), np.load(GOLDEN / "classifier" / "scores.npz")
    vectors, rows, hits = encoder.label_vectors(words, len(labels)), rows_of("labelled"), []
    for row in (rows[index] for index in scores["documents"]):
        feature = encoder.feature(tokens_of(row["text"], folder))
        hits.append(labels[np.argmax(biases + vectors @ feature)] == row["kind"])
    assert hits == scores["hits"][:, 0].tolist() and not all(hits)
