import json

import huggingface_hub
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.support.errors import InputError

END = "<|endoftext|>"
TEXT = f"the cät sat\n\ton the 杜 mat {END} \0 🙂"


def folder_with(backend, folder, **config):
    folder.mkdir(exist_ok=True)
    backend.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.fixture
def bpe():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=270,
        special_tokens=[END, "<other>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(["the cat sat on the mat"] * 5, trainer)
    return backend


def test_bytes_are_utf8():
    tokenizer = load_tokenizer("bytes")
    assert tokenizer.encode(TEXT).tolist() == list(TEXT.encode())
    assert (tokenizer.size, tokenizer.end_of_text, tokenizer.sha256) == (257, 256, "")
    assert tokenizer.decode([*TEXT.encode(), 256]) == TEXT
    assert len(tokenizer.encode("")) == 0


def test_saved_bytes_give_the_same_ids_in_the_tokenizers_library(tmp_path):
    load_tokenizer("bytes").save(tmp_path)
    backend = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    text = "".join(map(chr, range(0x900)))
    assert backend.encode(text).ids == list(text.encode())
    assert backend.token_to_id(END) == 256
    assert load_tokenizer(str(tmp_path)).name == "bytes"


def test_nothing_is_added_cut_padded_or_dropped_at_random(bpe, tmp_path):
    expected = bpe.encode("the cat sat on the mat").ids
    bpe.enable_truncation(3)
    bpe.enable_padding(length=40)
    bpe.model.dropout = 0.9
    bpe.post_processor = processors.TemplateProcessing(f"{END} $A", special_tokens=[(END, 0)])
    tokenizer = load_tokenizer(folder_with(bpe, tmp_path))
    assert tokenizer.encode("the cat sat on the mat").tolist() == expected
    assert tokenizer.is_local


def test_a_literal_end_of_text_stays_text(bpe, tmp_path):
    tokenizer = load_tokenizer(folder_with(bpe, tmp_path))
    assert tokenizer.end_of_text not in tokenizer.encode(TEXT)
    assert tokenizer.decode(tokenizer.encode(TEXT)) == TEXT


@pytest.mark.parametrize(
    "model",
    [
        models.Unigram([("<", -5.0), ("/s", -5.0), (">", -5.0), ("</s>", 0.0)], 0),
        models.BPE(
            {"<": 0, "/s": 1, ">": 2, "</s>": 3, "/": 4, "s": 5, "</s": 6},
            [("/", "s"), ("<", "/s"), ("</s", ">")],
        ),
    ],
    ids=["unigram", "merges"],
)
def test_end_of_text_cannot_be_spelled_from_ordinary_pieces(model, tmp_path):
    backend = Tokenizer(model)
    assert backend.encode("</s>").ids == [3]
    tokenizer = load_tokenizer(folder_with(backend, tmp_path, eos_token="</s>"))
    assert tokenizer.end_of_text == 3
    assert "".join(map(backend.id_to_token, tokenizer.encode("</s>"))) == "</s>"
    assert 3 not in tokenizer.encode("</s>")


def test_unknown_words_may_not_become_end_of_text(tmp_path):
    backend = Tokenizer(models.WordLevel({"a": 0, END: 1}, unk_token=END))
    with pytest.raises(InputError, match="end a document early"):
        load_tokenizer(folder_with(backend, tmp_path)).encode("b")


def test_a_tokenizer_without_end_of_text_gets_one(word_tokenizer, tmp_path):
    tokenizer = word_tokenizer(10)
    assert (tokenizer.size, tokenizer.end_of_text) == (10, 9)
    tokenizer.save(tmp_path / "saved")
    assert load_tokenizer(str(tmp_path / "saved")).sha256 == tokenizer.sha256


def test_the_hash_covers_what_decides_the_ids_and_not_the_spelling(bpe, tmp_path):
    def digest(**config):
        return load_tokenizer(folder_with(bpe, tmp_path, **config)).sha256

    original = digest()
    definition = json.loads(bpe.to_str())
    definition["model"]["merges"] = [" ".join(pair) for pair in definition["model"]["merges"]]
    del definition["model"]["byte_fallback"], definition["pre_tokenizer"]["use_regex"]
    (tmp_path / "older.json").write_text(json.dumps(definition, indent=3))
    assert load_tokenizer(str(tmp_path / "older.json")).sha256 == original
    assert digest(eos_token="<other>") != original
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    assert digest() != original


def test_transformers_loads_what_is_saved(bpe, tmp_path):
    from transformers import AutoTokenizer

    for tokenizer in load_tokenizer(folder_with(bpe, tmp_path)), load_tokenizer("bytes"):
        tokenizer.save(tmp_path / "saved")
        theirs = AutoTokenizer.from_pretrained(tmp_path / "saved")
        assert theirs(TEXT).input_ids == tokenizer.encode(TEXT).tolist()
        assert theirs.eos_token_id == tokenizer.end_of_text
        assert load_tokenizer(str(tmp_path / "saved")).sha256 == tokenizer.sha256


def test_older_vocabulary_files_are_converted(bpe, tmp_path):
    bpe.model.save(str(tmp_path))
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    assert load_tokenizer(str(tmp_path)).encode("the cat").tolist() == bpe.encode("the cat").ids


def test_unusable_tokenizers_get_one_message(tmp_path, save, monkeypatch):
    def offline(*_, **__):
        raise huggingface_hub.errors.LocalEntryNotFoundError("offline")

    with pytest.raises(InputError, match=r"holds no tokenizer\.json"):
        load_tokenizer(str(tmp_path))
    with pytest.raises(InputError, match="not a usable tokenizer"):
        load_tokenizer(str(save("broken.json", '{"model": 1}')))
    with pytest.raises(InputError, match="Check the name"):
        load_tokenizer("./no/such/folder")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(InputError, match="the network"):
        load_tokenizer("someone/something")


def test_all_files_come_from_one_commit(bpe, tmp_path, monkeypatch):
    (snapshot := tmp_path / "snapshots" / "c0ffee").mkdir(parents=True)
    folder_with(bpe, snapshot)
    asked = []

    def cached(name, file, revision):
        asked.append(revision)
        if not (snapshot / file).exists():
            raise huggingface_hub.errors.LocalEntryNotFoundError("offline")
        return snapshot / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", cached)
    assert load_tokenizer("someone/something", "v2").revision == "c0ffee"
    assert (asked[0], set(asked[1:])) == ("v2", {"c0ffee"})
    assert load_tokenizer(str(snapshot), "v2").revision is None
