"""Classifiers spelled in an encoder's words: their code, their features, and whole runs."""

import csv
import itertools
import json
import math
import random
import shutil

import numpy as np
import pytest
import torch
from tiny_bases import CONTEXT, WORDS
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import boundlm
from boundlm.codec.arithmetic import RangeDecoder
from boundlm.codec.writing import RangeEncoder
from boundlm.corpus.batches import Batch
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.predictors.classifier.encoder import SentenceEncoder, unit
from boundlm.predictors.classifier.section import code_spelling
from boundlm.predictors.classifier.words import Spelling, Word, WordClassifier
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.support.errors import InputError

CPU = torch.device("cpu")
CLASS_WORDS = {"cats": WORDS[3:5], "dogs": WORDS[5:7], "owls": WORDS[7:9]}
ENDS = {
    "bert": "[CLS] [SEP]",
    "distilbert": "[CLS] [SEP]",
    "roberta": "<s> </s>",
    "mpnet": "<s> </s>",
}


@pytest.fixture(scope="module")
def encoder_base(tmp_path_factory):
    from transformers import AutoConfig, AutoModelForMaskedLM

    def save(family):
        folder, (opening, closing) = tmp_path_factory.mktemp(family), ENDS[family].split()
        # MPNet's vocabulary holds BERT's special tokens too, and does not use them.
        names = [*WORDS, *dict.fromkeys([opening, closing, "[CLS]", "[SEP]"])]
        tokenizer = Tokenizer(models.WordLevel({x: i for i, x in enumerate(names)}, WORDS[0]))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        tokenizer.post_processor = processors.TemplateProcessing(
            f"{opening} $A {closing}", special_tokens=[(opening, 63), (closing, 64)]
        )
        tokenizer.save(str(folder / "tokenizer.json"))
        shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
        shape |= {"intermediate_size": 32, "hidden_dim": 32, "max_position_embeddings": CONTEXT}
        config = AutoConfig.for_model(family, vocab_size=len(names), eos_token_id=None, **shape)
        torch.manual_seed(0)
        model = AutoModelForMaskedLM.from_config(config)
        model.get_input_embeddings().weight.data *= 4
        model.save_pretrained(folder)
        return folder

    return {family: save(family) for family in ENDS}


def encoder_of(folder, first_token_pools=False):
    files = ModelFiles.find(str(folder), encoders=True)
    return SentenceEncoder(files, load_tokenizer(str(folder)), first_token_pools, CPU)


def coded(spelling, vocabulary):
    code_spelling(encoder := RangeEncoder(), spelling, len(spelling.biases), vocabulary)
    return encoder.finish()


def test_every_set_of_words_has_its_own_code():
    for count in range(7):
        for slots in itertools.combinations(range(6), count):
            words = tuple(Word(*divmod(slot, 3), slot % 2 == 0, slot % 5) for slot in slots)
            spelling = Spelling(True, 1, words, (0, -count), 7 if count else 0)
            decoder = RangeDecoder(coded(spelling, 7))
            assert code_spelling(decoder, None, 2, 7) == spelling
            decoder.finish()


def test_a_word_costs_its_share_of_an_unordered_set():
    slots = sorted(random.Random(0).sample(range(4 * 30_522), 18))
    words = tuple(Word(*divmod(slot, 30_522), slot % 2 == 0, slot % 3) for slot in slots)
    size_bits = 8 * len(coded(Spelling(False, 0, words, (0,) * 4, 0), 30_522))
    assert 0 < size_bits - math.log2(math.comb(4 * 30_522, 18)) < 18 * 3 + 32


def test_any_bytes_decode_to_words_in_range_or_are_refused():
    draw, decoded = random.Random(0), 0
    for _ in range(500):
        try:
            spelling = code_spelling(RangeDecoder(draw.randbytes(12)), None, 3, 50)
        except InputError:
            continue
        decoded += len(spelling.words)
        assert all(word.label < 3 and 0 <= word.token < 50 for word in spelling.words)
    assert decoded > 100


@pytest.mark.parametrize("family", ENDS)
def test_features_are_those_of_plain_transformers(family, encoder_base):
    from transformers import AutoModel

    folder = encoder_base[family]
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode("w5 w9 w30").ids
    hidden = AutoModel.from_pretrained(folder)(torch.tensor([ids]))[0][0].detach().numpy()
    for first, expected in ((False, hidden.mean(0)), (True, hidden[0])):
        found = encoder_of(folder, first).features([np.array([5, 9, 30])])[0]
        assert found == pytest.approx(unit(expected), abs=1e-6)


def test_every_token_of_a_long_document_counts(encoder_base):
    encoder, ids = encoder_of(encoder_base["roberta"]), np.full(3 * CONTEXT + 1, 5)
    changed = [np.where(np.arange(len(ids)) == place, 9, ids) for place in range(len(ids))]
    features = encoder.features([ids, *changed])
    assert np.linalg.norm(features[1:] - features[0], axis=1).min() > 1e-3


def test_a_class_depends_on_its_document_alone(encoder_base, tmp_path):
    """Pairs of equal neurons cancel, unless a kernel's last few numbers round another way."""
    from transformers import AutoModel

    shutil.copytree(encoder_base["bert"], tmp_path, dirs_exist_ok=True)
    shape = {"hidden_act": "silu", "intermediate_size": 38, "ignore_mismatched_sizes": True}
    model = AutoModel.from_pretrained(tmp_path, **shape).requires_grad_(False)
    layer, draw = model.encoder.layer[0], np.random.default_rng(0)
    up, down = layer.intermediate.dense.weight, layer.output.dense.weight
    up.copy_(torch.tensor(draw.normal(size=(19, 32))).repeat(2, 1))
    down[:, :19] = torch.tensor(draw.normal(size=(32, 19))) * 2**30
    down[:, 19:] = -down[:, :19]
    model.save_pretrained(tmp_path)
    encoder = encoder_of(tmp_path)
    documents = [draw.integers(2, 60, size) for size in [1, 2, 5] * 12 + [3 * CONTEXT + 1]]
    alone = np.concatenate([encoder.features([ids], alone=True) for ids in documents])
    assert np.array_equal(encoder.features(documents, alone=True), alone)
    classifier = WordClassifier(encoder, Spelling(False, 0, (Word(1, 9, False, 0),), (0, 0), 0), {})
    classes = [classifier.classes(Batch.of([ids], 64))[0] for ids in documents]
    assert len(set(classes)) == 2
    assert classifier.classes(Batch.of(documents, 64)).tolist() == classes


def test_an_encoder_that_remembers_earlier_calls_is_refused(encoder_base, tmp_path):
    shutil.copytree(encoder_base["bert"], tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "big_bird"}))
    with pytest.raises(InputError, match="each document by itself"):
        encoder_of(tmp_path)


def test_ties_go_to_the_first_label(encoder_base):
    words = (Word(1, 9, False, 0), Word(2, 9, False, 0))
    classifier = WordClassifier(
        encoder_of(encoder_base["bert"]), Spelling(False, 0, words, (-2, 0, 0), 0), {}
    )
    assert set(classifier.classes(Batch.of(list(np.arange(2, 62).reshape(20, 3)), 64))) == {1}


def write_pets(path, shuffled=False):
    draw = random.Random(0)
    labels = draw.choices(list(CLASS_WORDS), k=400)
    texts = [
        " ".join(draw.choices(CLASS_WORDS[x], k=5) + draw.choices(WORDS[20:], k=2)) for x in labels
    ]
    labels = draw.sample(labels, len(labels)) if shuffled else labels
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "pet"), *zip(texts, labels, strict=True)])
    return texts, labels


def test_a_run_needs_few_words_and_predicts_as_certified(encoder_base, tmp_path):
    corpus, run = tmp_path / "pets.csv", tmp_path / "run"
    texts, labels = write_pets(corpus)
    options = {"label": "pet", "base": encoder_base["bert"], "steps": 60, "holdout": 0}
    error = boundlm.run(corpus, run, **options).bounds["error"]
    assert error.empirical < 0.05 < error.bound < 0.25

    classifier = boundlm.load(run)
    assert np.mean(np.not_equal(classifier.predict(texts), labels)) == pytest.approx(
        error.empirical
    )
    assert classifier.spelling == boundlm.inspect(run).spelling
    shown = [word for words in classifier.spelling.values() for word, _ in words]
    assert 2 <= len(shown) <= 6
    assert set(shown) <= set(WORDS)
    assert boundlm.verify(run, corpus).bounds["error"].bound == pytest.approx(error.bound)
    again = boundlm.train(corpus, tmp_path / "again", **options)
    assert again.read_bytes() == (run / "model.blm").read_bytes()


def test_random_labels_prove_nothing_and_cost_no_more_than_a_constant(encoder_base, tmp_path):
    write_pets(corpus := tmp_path / "pets.csv", shuffled=True)
    options = {"label": "pet", "base": encoder_base["bert"], "holdout": 0}
    searched, constant = (
        boundlm.run(corpus, tmp_path / str(steps), steps=steps, **options).bounds["error"].bound
        for steps in (60, 0)
    )
    assert 2 / 3 < searched <= constant
    assert not any(boundlm.inspect(tmp_path / "0").spelling.values())


def test_the_message_carries_the_pooling(encoder_base, tmp_path):
    base = shutil.copytree(encoder_base["bert"], tmp_path / "base")
    texts, _ = write_pets(corpus := tmp_path / "pets.csv")
    options = {"label": "pet", "base": base, "steps": 10}
    by_mean = boundlm.train(corpus, tmp_path / "mean", **options)
    before = boundlm.load(by_mean).predict(texts)
    (base / "1_Pooling").mkdir()
    (base / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    assert boundlm.load(by_mean).predict(texts) == before
    assert boundlm.train(corpus, tmp_path / "first", **options).read_bytes() != by_mean.read_bytes()


def test_an_encoder_serves_only_as_it_is_and_only_for_labels(encoder_base, tmp_path):
    texts, _ = write_pets(corpus := tmp_path / "pets.csv")
    with pytest.raises(InputError, match="used as it is"):
        boundlm.run(corpus, tmp_path / "a", label="pet", base=encoder_base["bert"], recipe="lora")
    for source in (corpus, texts):
        with pytest.raises(InputError, match=r"not a causal.*--label"):
            boundlm.run(source, tmp_path / "b", base=encoder_base["bert"])
