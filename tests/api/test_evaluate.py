"""`evaluate`, `compare` and `rank`, against plain transformers and the bounds' own functions."""

import csv
import json
import math
import shutil
import weakref

import numpy as np
import pyarrow.parquet
import pytest
import torch
from handmade import sentences, word_model
from sources import write_lines
from tiny_bases import (
    END_OF_TEXT,
    VOCABULARY,
    WORDS,
    save_with_tokenizer,
    tiny_model,
    word_documents,
)

import boundlm
from boundlm import InputError, VerificationError
from boundlm.api.evaluating import inputs
from boundlm.api.evaluating.options import EngineOptions
from boundlm.bounds import gaffke_lower_bound, gaffke_upper_bound, typical_interval
from boundlm.cli import exit_code
from boundlm.core.certificate import sharing
from boundlm.core.comparing import contest, fidelity

TEXTS, DELTA = word_documents(200), 0.04
CAP = math.log2(VOCABULARY)


def favouring(words):
    """A model that has learned which words occur."""
    model = tiny_model("gpt_neox")
    with torch.no_grad():
        model.gpt_neox.final_layer_norm.bias[0] += 5
        head = model.get_output_embeddings().weight
        head[:, 0], head[:words, 0] = 0, 0.6
    return model


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    home = tmp_path_factory.mktemp("models")
    return {n: save_with_tokenizer(favouring(n), home / f"words{n}") for n in (0, 8, 9)}


@pytest.fixture(scope="module")
def plain():
    """By model and document: every id's log2 probability at each position, and the true ids."""
    found = {}
    for words in (0, 8, 9):
        model, found[words] = favouring(words), []
        for text in TEXTS:
            ids = torch.tensor([END_OF_TEXT, *map(WORDS.index, text.split()), END_OF_TEXT])
            with torch.no_grad():
                rows = model(ids[None, :-1]).logits[0].double().log_softmax(1) / math.log(2)
            found[words].append((rows.numpy(), ids[1:].numpy()))
    return found


@pytest.fixture(scope="module")
def bits(plain):
    return {n: [-rows[range(len(ids)), ids] for rows, ids in found] for n, found in plain.items()}


@pytest.fixture(scope="module")
def losses(bits):
    return {words: np.array([each.mean() for each in found]) for words, found in bits.items()}


@pytest.fixture(scope="module")
def evaluated(models, tmp_path_factory):
    out = tmp_path_factory.mktemp("evaluated")
    return out, boundlm.evaluate(models[8], TEXTS, out, base=models[0], delta=DELTA)


@pytest.fixture(scope="module")
def compared(models, tmp_path_factory):
    out = tmp_path_factory.mktemp("compared")
    return out, boundlm.compare(models[8], models[0], TEXTS, out, delta=DELTA)


def close(expected):
    return pytest.approx(expected, abs=1e-5)


def lead_of(losses, a, b):
    return losses[b].clip(max=CAP) - losses[a].clip(max=CAP)


def ends(typical):
    return typical.lower, typical.upper, typical.left_out


def test_the_model_itself_is_compared_with_its_base_for_no_bits(evaluated, losses):
    certificate, lead = evaluated[1], lead_of(losses, 8, 0)
    gain = certificate.improvement
    assert certificate.model.bits == 0
    assert "model-unseen" in certificate.assumption_codes
    assert 0 < gain.bound == close(gaffke_lower_bound(lead, -CAP, 0.52 * DELTA))
    assert ends(gain.typical) == close(typical_interval(lead, 0.1 * DELTA, 0.02 * DELTA))
    assert gain.empirical == close(lead.mean())
    assert certificate.by_document["difference"].to_pylist() == close(lead)


def test_the_bounded_loss_is_the_mixtures_and_the_models_own_stands_beside_it(models, bits, losses):
    certificate = boundlm.evaluate(models[0], TEXTS)
    mixed = [-math.log2(2 ** -x.sum() / 2 + VOCABULARY ** -len(x) / 2) / len(x) for x in bits[0]]
    line = certificate.bounds["bits_per_token"]
    assert line.bound == close(gaffke_upper_bound(mixed, CAP + 1, 0.6 * 0.05))
    assert line.empirical == close(np.mean(mixed))
    assert line.empirical < certificate.model.rungs[-1].loss == close(losses[0].mean())


def test_the_other_lines_are_those_of_plain_transformers(evaluated, bits, plain):
    bounds, inner = evaluated[1].bounds, np.concatenate([row[:-1] for row in bits[8]])
    errors = [np.mean(rows.argmax(axis=1) != ids) for rows, ids in plain[8]]
    in_bytes = [
        -math.log2(2 ** -x.sum() / 2 + 257.0 ** -(len(text) + 1) / 2) / (len(text) + 1)
        for x, text in zip(bits[8], TEXTS, strict=True)
    ]
    most = math.log2(257) + 1
    assert bounds["top1_error"].bound == close(gaffke_upper_bound(errors, 1, 0.03 * DELTA))
    assert bounds["bits_per_byte"].bound == close(gaffke_upper_bound(in_bytes, most, 0.04 * DELTA))
    assert bounds["bits_per_token"].pooled == close(np.concatenate(bits[8]).mean())
    assert bounds["perplexity"].pooled_without_end == pytest.approx(2 ** inner.mean(), rel=1e-5)
    assert bounds["bits_per_byte"].pooled_without_end == close(inner.sum() / sum(map(len, TEXTS)))
    assert 0 <= bounds["perplexity"].bound - 2 ** bounds["bits_per_token"].bound < 1e-6


def test_an_evaluation_verifies_with_its_own_weights_only(evaluated, models, tmp_path):
    out, certificate = evaluated
    copy = shutil.copytree(models[8], tmp_path / "copy")
    assert boundlm.verify(out, TEXTS, model=str(copy), base=models[0]) == certificate
    for wrong in ({"model": str(models[0])}, {"base": models[8]}):
        with pytest.raises(VerificationError, match="not the weights"):
            boundlm.verify(out, TEXTS, **wrong)


def test_a_comparison_follows_the_formulas_and_is_antisymmetric(compared, models, losses, plain):
    found, lead = compared[1], lead_of(losses, 8, 0)
    pairs = [(a, b) for (a, _), (b, _) in zip(plain[8], plain[0], strict=True)]
    agreed = [np.mean(a.argmax(axis=1) == b.argmax(axis=1)) for a, b in pairs]
    kl = [(2**b * (b - a)).sum(axis=1).mean() for a, b in pairs]
    assert found.difference.lower == close(gaffke_lower_bound(lead, -CAP, 0.26 * DELTA))
    assert found.difference.upper == close(gaffke_upper_bound(lead, CAP, 0.26 * DELTA))
    assert ends(found.typical) == close(typical_interval(lead, 0.14 * DELTA, 0.02 * DELTA))
    assert found.wins["A"].lower == close(gaffke_lower_bound(lead > 0, 0, 0.03 * DELTA))
    assert 0 < found.agreement.lower == close(gaffke_lower_bound(agreed, 0, 0.04 * DELTA))
    assert ends(found.kl) == close(typical_interval(kl, 0.02 * DELTA, 0.02 * DELTA))
    assert (found.agreement.empirical, found.kl.empirical) == close((np.mean(agreed), np.mean(kl)))
    assert found.by_document["kl"].to_pylist() == close(kl)
    assert (found.verdict, found.wins_most, found.wins["B"].lower) == ("A", "A", 0)
    swapped = boundlm.compare(models[0], models[8], TEXTS, delta=DELTA)
    assert (swapped.verdict, swapped.difference.upper) == ("B", -found.difference.lower)


@pytest.mark.parametrize(
    "place",
    [None, "difference.lower", "typical.lower", "typical.left_out", "kl.upper", "agreement.lower"],
)
def test_a_comparison_verifies_unless_a_line_is_changed(compared, tmp_path, place):
    out, found = compared
    if place is None:
        assert boundlm.verify(out, TEXTS) == found
        return
    stated, (line, key) = json.loads(found.to_json()), place.split(".")
    stated[line][key] += 0.05
    (tmp_path / "certificate.json").write_text(json.dumps(stated))
    with pytest.raises(VerificationError, match=place):
        boundlm.verify(tmp_path, TEXTS)


def test_ids_that_a_model_rules_out():
    half, whole = np.array([-math.log(2)] * 2 + [-np.inf]), np.array([0, -np.inf, -np.inf])
    assert fidelity.divergence_bits(half, whole) == fidelity.divergence_bits(half, whole[:1]) == 1
    assert fidelity.divergence_bits(whole, half) == math.inf
    assert fidelity.divergence_bits(whole[:1], half[:2]) == math.inf


def test_a_model_against_itself_is_undecided(models, tmp_path, capsys):
    corpus, model = str(write_lines(tmp_path / "texts.jsonl", TEXTS[:20])), str(models[8])
    assert exit_code(["compare", model, model, corpus, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["verdict"] == "undecided"
    assert found["difference"]["lower"] == close(CAP * (0.013 ** (1 / 20) - 1))
    assert found["typical"]["lower"] == found["typical"]["upper"] == found["kl"]["upper"] == 0
    assert found["wins"]["A"] == found["wins"]["B"] == {"lower": 0, "empirical": 0}
    assert found["agreement"]["empirical"] == 1
    assert exit_code(["compare", model, model, corpus, "--require", "difference>=0"]) == 1


def with_tokenizer_edited(model, folder, edit):
    shutil.copytree(model, folder)
    definition = json.loads((folder / "tokenizer.json").read_text())
    settings = edit(definition) or {}
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    settings |= {"tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def test_end_markers_count_only_where_all_have_the_same(models, bits, tmp_path):
    def ending_in(name):
        def edit(definition):
            (end,) = definition["added_tokens"]
            definition["added_tokens"].append({**end, "id": VOCABULARY, "content": "<|stop|>"})
            opening = {"id": end["content"], "type_id": 0}
            text = {"Sequence": {"id": "A", "type_id": 0}}
            definition["post_processor"] = {
                "type": "TemplateProcessing",
                "single": [{"SpecialToken": opening}, text],
                "pair": [text],
                "special_tokens": {
                    end["content"]: {"id": end["content"], "ids": [END_OF_TEXT], "tokens": ["o"]}
                },
            }
            return {"eos_token": name, "bos_token": end["content"]}

        return with_tokenizer_edited(models[8], tmp_path / name[2:-2], edit)

    usual, other = ending_in("<|endoftext|>"), ending_in("<|stop|>")
    found = boundlm.compare(usual, other, TEXTS[:20])
    assert (found.difference.unit, found.counts_end) == ("bits_per_token", False)
    assert found.wins["A"].empirical == found.wins["B"].empirical == found.kl.upper == 0
    without_end = np.mean([x[:-1].mean() for x in bits[8][:20]])
    assert boundlm.rank([usual, usual, other], TEXTS[:20]).losses == close([without_end] * 3)


def test_a_document_that_is_cut_differently_has_no_fidelity(models, tmp_path):
    def misreading(definition):
        definition["normalizer"] = {"type": "Replace", "pattern": {"String": "w30"}, "content": ""}
        return {"eos_token": "<|endoftext|>"}

    other = with_tokenizer_edited(models[8], tmp_path / "other", misreading)
    found = boundlm.compare(other, models[8], [*TEXTS[:99], "w1 w30 w2"])
    assert found.difference.unit == "bits_per_token"
    (last,) = found.by_document.slice(99).to_pylist()
    assert (last["loss_a"], last["agreement"], last["kl"]) == (math.inf, 0, math.inf)
    assert (found.agreement.empirical, found.kl.upper) == close((0.99, 0))
    unread = gaffke_upper_bound(np.arange(100) == 0, 1, 0.01 * 0.05)
    assert found.kl.left_out == close(typical_interval([0] * 99, 0.1, 0.01 * 0.05)[2] + unread)


def test_other_tokens_are_compared_in_bytes_and_a_model_file_brings_its_bits(
    models, losses, tmp_path
):
    (tmp_path / "model.blm").write_bytes(word_model().to_bytes())
    texts, cap = [*TEXTS[:-1], "w1  w2"], math.log2(257)
    found = boundlm.compare(models[8], tmp_path / "model.blm", texts, tmp_path / "out")
    own = np.load(tmp_path / "out/scores.npz")["rival_losses"]
    shares = np.array([(len(text.split()) + 1) / (len(text) + 1) for text in texts])
    np.testing.assert_allclose(own[:-1, 0], (losses[8] * shares)[:-1], rtol=1e-5)
    assert own[-1, 0] == np.inf, "its tokens do not spell the double space"
    assert own[0, 1] == pytest.approx(boundlm.load(tmp_path).bits_per_token(texts[0]))
    lead = np.diff(own.clip(max=cap))[:, 0]
    exact = gaffke_lower_bound(lead, -cap, 0.45 * 0.05, word_model().size_bits)
    assert (found.difference.unit, found.difference.lower) == ("bits_per_byte", close(exact))
    assert found.typical is found.agreement is found.kl is None
    assert boundlm.verify(tmp_path / "out", iter(texts)) == found
    ranked = boundlm.rank([models[8], models[0], tmp_path], texts, tmp_path / "ranked")
    assert ranked.unit == "bits_per_byte"
    charged = gaffke_lower_bound(lead, -cap, 0.05 / 6, word_model().size_bits)
    assert ranked.pairs[1].difference.lower == close(charged)
    assert boundlm.verify(tmp_path / "ranked", texts) == ranked


def test_draws_are_distinct_documents_that_neither_model_nor_order_moves(models, losses, tmp_path):
    stated = boundlm.compare(models[8], models[0], TEXTS, tmp_path, samples=30)
    drawn = stated.by_document["document"].to_numpy()
    assert len(set(drawn)) == stated.scored == 30
    assert stated.difference.lower == close(
        gaffke_lower_bound(lead_of(losses, 8, 0)[drawn], -CAP, 0.013)
    )
    backwards = boundlm.evaluate(models[9], TEXTS[::-1], samples=30)
    assert set(199 - backwards.by_document["document"].to_numpy()) == set(drawn)
    assert backwards.bounds["bits_per_token"].gap.subsampling == 0
    fresh = boundlm.verify(tmp_path, TEXTS, fresh=True, samples=150)
    assert (fresh.scored, fresh.fresh) == (150, True)
    assert fresh.difference.lower > stated.difference.lower


def test_fresh_draws_refute_lucky_ones(models, tmp_path, monkeypatch):
    """The model that knows the first words loses on the others, which the draws happen to miss."""
    texts, honest = TEXTS[:60] + word_documents(300, words=WORDS[20:28]), contest.first_documents
    monkeypatch.setattr(
        contest, "first_documents", lambda *x: honest(*x) if x[2] else np.arange(x[1])
    )
    assert boundlm.compare(models[8], models[0], texts, tmp_path, samples=60).verdict == "A"
    with pytest.raises(VerificationError, match=r"refute.*difference\.lower"):
        boundlm.verify(tmp_path, texts, fresh=True)


def test_a_ranking_bounds_every_pair_with_one_model_in_memory(
    models, losses, tmp_path, monkeypatch, capsys
):
    opened, open_engine = [], inputs.open_engine

    def watched(*arguments, **options):
        assert not any(engine() for engine in opened)
        opened.append(weakref.ref(engine := open_engine(*arguments, **options)))
        return engine

    monkeypatch.setattr(inputs, "open_engine", watched)
    corpus, out = str(write_lines(tmp_path / "texts.jsonl", TEXTS)), tmp_path / "out"
    flags = [word for n in (0, 8, 9) for word in ("--model", str(models[n]))]
    assert exit_code(["rank", corpus, *flags, "--out", str(out)]) == 0
    assert "words8" in capsys.readouterr().out
    found = boundlm.verify(out, corpus)
    assert len(opened) == 3
    assert found.unbeaten == ("local:words8", "local:words9")
    for pair, (a, b) in zip(found.pairs, [(0, 8), (0, 9), (8, 9)], strict=True):
        lead = lead_of(losses, a, b)
        assert (pair.a, pair.b) == (f"local:words{a}", f"local:words{b}")
        assert pair.difference.lower == close(gaffke_lower_bound(lead, -CAP, 0.05 / 6))
        assert pair.difference.upper == close(gaffke_upper_bound(lead, CAP, 0.05 / 6))
    stated = json.loads((out / "certificate.json").read_text()) | {"unbeaten": ["local:words9"]}
    (out / "certificate.json").write_text(json.dumps(stated))
    with pytest.raises(VerificationError, match="unbeaten"):
        boundlm.verify(out, corpus)


@pytest.mark.parametrize("command", ["compare", "rank"])
def test_saved_work_serves_only_the_same_models_and_documents(
    models, tmp_path, monkeypatch, command
):
    def run(other, out=None, samples=120, **options):
        pair = [models[8], models[other]]
        pair = [pair] if command == "rank" else pair
        return getattr(boundlm, command)(*pair, TEXTS, out, samples=samples, **options)

    def interrupt(*_):
        raise KeyboardInterrupt

    saved, write = [], sharing.write_atomically
    monkeypatch.setattr(sharing, "write_atomically", lambda *x: saved.append(write(*x)))
    for other, samples, is_reused in ((0, 120, True), (9, 120, False), (0, 119, False)):
        out = tmp_path / f"{other}-{samples}"
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(contest, "in_one_unit", interrupt)
            run(0, out)
        saved.clear()
        assert run(other, out, samples, resume=True) == run(other, samples=samples)
        assert bool(saved) != is_reused


def test_documents_that_the_model_has_seen_are_left_out_and_counted(models, losses, tmp_path):
    training, out = (
        write_lines(tmp_path / "seen.jsonl", [*sentences(5), *TEXTS[3:7]]),
        tmp_path / "o",
    )
    found = boundlm.compare(models[8], models[0], TEXTS[:20], out, trained_on=str(training))
    assert (found.scored, found.corpora[0].seen) == (16, (3, 4, 5, 6))
    assert found.losses[0] == close(np.delete(losses[8][:20], range(3, 7)).mean())
    assert boundlm.verify(out, TEXTS[:20], trained_on=str(training)) == found
    with pytest.raises(InputError, match="Every document"):
        boundlm.evaluate(models[8], TEXTS[3:7], trained_on=str(training))
    named = write_lines(tmp_path / "train.jsonl", TEXTS[:5])
    with pytest.raises(VerificationError, match="--allow named-train"):
        boundlm.evaluate(models[8], named, require="bits_per_token<=100")


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".jsonl"])
def test_the_table_leads_back_to_each_row_and_replaces_only_itself(
    models, losses, tmp_path, suffix
):
    ids, corpus, path = ["=1+1", "é", "-7"], tmp_path / "rows.jsonl", tmp_path / f"table{suffix}"
    rows = [{"id": name, "text": text} for name, text in zip(ids, TEXTS, strict=False)]
    corpus.write_text("\n".join(map(json.dumps, [rows[0], {"id": "x", "text": ""}, *rows[1:]])))

    def run(**options):
        return boundlm.compare(models[8], models[0], corpus, by_document=path, **options)

    assert "=1+1" not in run().to_json()
    if suffix == ".csv":
        found, ids[0] = list(csv.DictReader(path.read_text("utf-8-sig").splitlines())), "'=1+1"
    elif suffix == ".parquet":
        found = pyarrow.parquet.read_table(path).to_pylist()
    else:
        found = list(map(json.loads, path.read_text().splitlines()))
    assert [(x["file"], int(x["row"]), x["id"]) for x in found] == list(
        zip(["rows.jsonl"] * 3, [1, 3, 4], ids, strict=True)
    )
    assert [float(x["difference"]) for x in found] == close(lead_of(losses, 8, 0)[:3])
    with pytest.raises(InputError, match="already exists"):
        run()
    run(force=True)
    path.write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        run(force=True)
    assert path.read_text() == "mine"


def test_an_option_goes_to_the_models_that_it_suits():
    given = ["org/model", "small.gguf", "server:x", live := object()]
    options = EngineOptions(dtype=torch.bfloat16, server="u", tokenizer=["t", live], revision="r")
    assert options.for_each(given) == [
        {"dtype": "bfloat16", "revision": "r"},
        {},
        {"server": "u", "tokenizer": "t"},
        {"tokenizer": live},
    ]
    assert EngineOptions(dtype=[None, "auto"]).for_each(given[:2]) == [{}, {"dtype": "auto"}]
    with pytest.raises(InputError, match="once for each"):
        EngineOptions(dtype=["auto"] * 3).for_each(given[:2])


def test_one_model_in_two_precisions_verifies(models, tmp_path):
    found = boundlm.compare(
        models[8], models[8], TEXTS[:40], tmp_path, dtype=["bfloat16", "float32"]
    )
    assert [model.dtype for model in found.models] == ["bfloat16", "float32"]
    assert 0 < found.kl.lower < found.kl.upper < 0.01
    assert boundlm.verify(tmp_path, TEXTS[:40]) == found
