"""GGUF files, run by the real llama.cpp, against plain transformers on the same weights."""

import hashlib
import sys
from itertools import permutations

import gguf
import numpy as np
import pytest
from make_gguf import quantise, write_gguf
from tiny_ggufs import TEMPLATE, TEXTS, passages, tiny_llama

import boundlm
from boundlm.corpus.passages import Passage
from boundlm.engines.loading import open_engine
from boundlm.support.errors import InputError, UnsoundModelError


def opened(path):
    return open_engine(path, device="cpu")


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_the_tokenizer_is_the_files_own(kind):
    tiny = tiny_llama(kind)
    tokenizer, start, end = opened(tiny.gguf).tokenizer, 1, 2
    for text in TEXTS:
        ids = tokenizer.encode(text)
        assert ids.tolist() == tiny.tokenizer.encode(text, add_special_tokens=False)
        assert tokenizer.decode(ids) == text
    assert tokenizer.opening == ((start,) if kind == "pieces" else (end,))
    assert tokenizer.conventions.templates == {"default": TEMPLATE}
    assert not {start, end} & {*tokenizer.encode("<s> and </s>").tolist()}


def test_losses_ranks_and_distributions_are_those_of_transformers():
    """A long passage takes several passes, of which the first scores nothing."""
    tiny, draw = tiny_llama("bytes"), np.random.default_rng(0)
    engine, lengths = opened(tiny.gguf), [2, 300, 1100, 7]
    read = [Passage(draw.integers(300, size=n), np.arange(n) > 0) for n in lengths]
    read[-2].scored[:600] = read[-3].scored[5::3] = False
    expected = np.concatenate([tiny.log2_probs(ids)[scored[1:]] for ids, scored in read])
    truths = np.concatenate([ids[scored] for ids, scored in read])
    rows = np.concatenate(list(engine.distributions(read))) / np.log(2)
    assert np.abs(rows - expected).mean() < 0.005
    found = engine.predict(read, ranked=True)
    np.testing.assert_allclose(found.log2_probs, rows[np.arange(len(rows)), truths], atol=1e-5)
    np.testing.assert_allclose(found.log2_probs, expected[np.arange(len(rows)), truths], atol=0.05)
    assert (found.likeliest == rows.argmax(1)).all()
    order = np.argsort(-rows, axis=1, kind="stable")
    assert np.mean(found.ranks == (order == truths[:, None]).argmax(1)) > 0.999


def test_a_quantised_file_is_named_pinned_and_steady(tmp_path):
    whole = opened(tiny_llama("bytes").gguf)
    engine = opened(path := quantise(tiny_llama("bytes").gguf, tmp_path / "q.gguf", "Q4_K_M"))
    assert engine.pins == {
        "name": "local:q.gguf",
        "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        "engine": "llama.cpp",
        "dtype": "mixed",
        "quantisation": "Q4_K_M",
    }
    assert whole.pins["dtype"] == "float32" and "quantisation" not in whole.pins
    read = passages(engine, TEXTS)
    together = engine.predict(read, False).log2_probs
    alone = np.concatenate([engine.predict([each], False).log2_probs for each in read])
    assert (together == alone).all()
    assert 0.02 < np.abs(together - whole.predict(read, False).log2_probs).mean() < 1


def test_every_part_of_a_split_file_is_read_and_pinned(tmp_path):
    tiny = tiny_llama("pieces")
    first = write_gguf(tiny.model, tiny.tokenizer, tmp_path / "split.gguf", tensors_per_file=8)
    split, whole, last = opened(first), opened(tiny.gguf), max(tmp_path.iterdir())
    read = passages(whole, TEXTS)
    assert (split.predict(read, False).log2_probs == whole.predict(read, False).log2_probs).all()
    with pytest.raises(InputError, match="first split"):
        opened(last)
    content = last.read_bytes()
    last.unlink()
    with pytest.raises(InputError, match=last.name):
        opened(first)
    last.write_bytes(content[:-4] + bytes(4))
    assert opened(first).pins["sha256"] != split.pins["sha256"]


def test_a_file_that_is_cut_short_is_refused_with_the_cause(tmp_path, capfd):
    content = tiny_llama("bytes").gguf.read_bytes()
    (tmp_path / "cut.gguf").write_bytes(content[:-1000])
    capfd.readouterr()
    with pytest.raises(InputError, match="corrupted or incomplete"):
        opened(tmp_path / "cut.gguf")
    assert not capfd.readouterr().err


def test_a_model_that_looks_ahead_is_refused(tmp_path, monkeypatch):
    tiny, add = tiny_llama("bytes"), gguf.GGUFWriter.add_block_count
    monkeypatch.setattr(
        gguf.GGUFWriter, "add_block_count", lambda w, n: (add(w, n), w.add_causal_attention(False))
    )
    engine = opened(write_gguf(tiny.model, tiny.tokenizer, tmp_path / "ahead.gguf"))
    with pytest.raises(UnsoundModelError, match="not a causal"):
        engine.predict(passages(engine, TEXTS), False)


def test_an_option_that_cannot_apply_is_refused():
    with pytest.raises(InputError, match="--dtype does not apply"):
        open_engine(tiny_llama("bytes").gguf, device="cpu", dtype="bfloat16")


@pytest.mark.parametrize(
    ("model", "module", "extra"),
    [("a.GGUF", "llama_cpp", "gguf"), ("server:a", "httpx2", "server")],
)
def test_a_missing_extra_is_named(model, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install .*\[{extra}\]"):
        opened(model)


@pytest.mark.parametrize(("kind", "score"), [("pieces", "all"), ("bytes", "assistant")])
def test_a_file_is_compared_with_its_original_on_the_same_ids(kind, score, tmp_path):
    tiny, asked = tiny_llama(kind), {"role": "user", "content": "x"}
    corpus = [" ".join(words) for words in permutations(["tug", "took", "coal", "zebras"])]
    if score == "assistant":
        corpus = [{"messages": [asked, {"role": "assistant", "content": x}]} for x in corpus]
    found = boundlm.compare(tiny.gguf, tiny.folder, corpus, tmp_path, score=score)
    assert found.scored == 24 and found.losses[0] == pytest.approx(found.losses[1], abs=0.002)
    assert found.agreement.empirical > 0.98 and found.kl.upper < 1e-4
    boundlm.verify(tmp_path, corpus, model=[tiny.gguf, tiny.folder])
