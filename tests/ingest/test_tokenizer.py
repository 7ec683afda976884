import json
import shutil
from unittest.mock import Mock

import huggingface_hub
import pytest
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from boundlm.corpus.downloads import download
from boundlm.corpus.tokenizer import live_tokenizer, load_tokenizer
from boundlm.interop.tokenizer_writing import save_tokenizer
from boundlm.support.errors import InputError
from boundlm.support.local_copies import locate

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
    save_tokenizer(load_tokenizer("bytes"), tmp_path)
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
    assert tokenizer.opening == (0,)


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
    save_tokenizer(tokenizer, tmp_path / "saved")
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
        save_tokenizer(tokenizer, tmp_path / "saved")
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


def test_the_class_overrides_the_file_unless_the_file_is_pinned(bpe, tmp_path):
    from transformers import AutoTokenizer

    bpe.normalizer = normalizers.Lowercase()
    bpe.save(str(tmp_path / "alone.json"))
    written = load_tokenizer(str(tmp_path / "alone.json"))
    folder = folder_with(bpe, tmp_path / "model", tokenizer_class="GPT2Tokenizer")
    ours, theirs = load_tokenizer(folder), AutoTokenizer.from_pretrained(folder)
    assert ours.encode("The cat").tolist() == theirs("The cat").input_ids
    assert ours.encode("The cat").tolist() != written.encode("The cat").tolist()
    for pin in ours.sha256, written.sha256:
        assert load_tokenizer(folder, sha256=pin).sha256 == pin
    assert live_tokenizer(theirs).sha256 == ours.sha256


def test_remote_code_is_never_run(bpe, tmp_path):
    (tmp_path / "own.py").write_text("raise SystemExit")
    settings = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": [None, "own.Own"]}}
    tokenizer = load_tokenizer(folder_with(bpe, tmp_path, **settings))
    assert tokenizer.encode("the cat").tolist() == bpe.encode("the cat").ids


def test_a_local_tokenizer_goes_by_its_folders_name_and_is_found_by_its_hash(bpe, tmp_path):
    tokenizer = load_tokenizer(folder_with(bpe, tmp_path / "mine"))
    assert tokenizer.name == "local:mine"
    assert load_tokenizer("local:mine", sha256=tokenizer.sha256).sha256 == tokenizer.sha256
    with pytest.raises(InputError, match="Give its copy with --tokenizer"):
        load_tokenizer("local:mine", sha256="0" * 64)
    for subfolder in "mine", "absent":
        folder_with(bpe, tmp_path, eos_token="<other>")
        is_own = load_tokenizer(str(tmp_path), subfolder=subfolder).sha256 == tokenizer.sha256
        assert is_own == (subfolder == "mine")


def test_a_later_copy_that_is_deleted_does_not_hide_the_original(bpe, tmp_path):
    for name in "original", "copy":
        pin = load_tokenizer(folder_with(bpe, tmp_path / name)).sha256
    assert load_tokenizer("local:original", sha256=pin).name == "local:copy"
    shutil.rmtree(tmp_path / "copy")
    assert load_tokenizer("local:original", sha256=pin).name == "local:original"


@pytest.mark.parametrize("name", ["", ".", "../x", "~nobody/x", "x" * 300, "a/b/c", "a\0"])
def test_a_stated_name_is_local_or_one_that_the_hub_could_have(name):
    assert locate("openai-community/gpt2", "", "--base") == "openai-community/gpt2"
    with pytest.raises(InputError, match=r"not a public name.*--base"):
        locate(name, "", "--base")


@pytest.fixture
def cached(bpe, tmp_path, monkeypatch):
    """The snapshot of `someone/something` in the Hub's cache, with no network."""
    repository, commit = tmp_path / "models--someone--something", "c0ffee00" * 5
    for part in "refs", f"snapshots/{commit}", f".no_exist/{commit}":
        (repository / part).mkdir(parents=True)
    (repository / "refs" / "v2").write_text(commit)
    for file in (
        "config.json",
        "special_tokens_map.json",
        "added_tokens.json",
        "chat_template.jinja",
    ):
        (repository / ".no_exist" / commit / file).touch()
    folder_with(bpe, repository / "snapshots" / commit, eos_token="<other>")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return repository / "snapshots" / commit


def test_cached_files_work_offline_and_come_from_one_commit(cached):
    tokenizer = load_tokenizer("someone/something", "v2")
    assert (tokenizer.revision, tokenizer.end_name) == (cached.name, "<other>")
    assert download("someone/something", "config.json", revision="v2") is None
    assert load_tokenizer(str(cached), "v2").revision is None


def test_a_failed_download_is_no_missing_file(cached):
    (cached / "tokenizer_config.json").unlink()
    with pytest.raises(InputError, match=r"Cannot download tokenizer_config\.json"):
        load_tokenizer("someone/something", "v2")


def test_a_gated_repository_gets_its_own_advice(monkeypatch):
    def gated(*_, **__):
        raise huggingface_hub.errors.GatedRepoError("403", response=Mock())

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", gated)
    with pytest.raises(InputError, match="accept its terms"):
        load_tokenizer("someone/something")


def test_a_mirrors_bare_404_is_a_missing_file_and_its_503_is_not(monkeypatch):
    def mirror(name, file, revision):
        cause = huggingface_hub.errors.HfHubHTTPError("", response=Mock(status_code=int(file)))
        raise huggingface_hub.errors.LocalEntryNotFoundError("") from cause

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", mirror)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert download("someone/something", "404") is None
    with pytest.raises(InputError, match="Cannot download 503"):
        download("someone/something", "404", "503")
