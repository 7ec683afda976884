"""Fine-tunes that are proved by replay: as users run them, and as a cheating author would."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from tiny_bases import END_OF_TEXT, WORDS, word_documents

import boundlm
from boundlm.api.verifying.replayed import ReplayedSubject
from boundlm.bounds import gaffke_lower_bound
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.ingest.prepare import open_corpus
from boundlm.legacy.model_files import read_model
from boundlm.predictors.replay import file as replay_file
from boundlm.predictors.replay import optimiser, trainer
from boundlm.predictors.replay.file import ReplayFile, ReplayRecipe
from boundlm.predictors.replay.gradients import WideModel
from boundlm.support.errors import InputError, VerificationError

DOCUMENTS, FRESH = word_documents(400), word_documents(60, seed=1)
NOT_REPLAYED = "weights are not those that its recipe gives"
OLDEST = {
    "ATEN_CPU_CAPABILITY": "default",
    "MKL_ENABLE_INSTRUCTIONS": "SSE4_2",
    "ONEDNN_MAX_CPU_ISA": "SSE41",
}


@pytest.fixture(scope="module")
def llama(base):
    return base("llama")


@pytest.fixture(scope="module")
def tuned(llama, tmp_path_factory):
    run = tmp_path_factory.mktemp("replay") / "run"
    return run, boundlm.run(DOCUMENTS, run, base=llama, steps=16)


def model_of(run):
    return read_model(Path(run, "model.blm"))


def rewritten(file, **changes):
    names = "given", "recipe", "documents_sha256", "weights", "close_calls"
    return ReplayFile.of(**{name: getattr(file, name) for name in names} | changes)


def forged(file, folder, llama, documents=DOCUMENTS):
    """A cheat's own boundlm skips the replay, so every figure is right for his weights."""
    folder.mkdir()
    (folder / "model.blm").write_bytes(file.to_bytes())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ReplayedSubject, "rebuild", lambda *_: 0)
        boundlm.certify(folder, documents, folder, base=llama)
    return folder


def losses_in_peft(folder, base, documents):
    """Bits per token of each document, with the adapter and without."""
    import peft
    from transformers import AutoModelForCausalLM

    model = peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), folder)

    def loss(text):
        ids = torch.tensor([[END_OF_TEXT, *map(WORDS.index, text.split()), END_OF_TEXT]])
        return model(ids, labels=ids).loss.item() / np.log(2)

    with torch.no_grad():
        own = np.array([loss(text) for text in documents])
        with model.disable_adapter():
            return own, np.array([loss(text) for text in documents])


def test_a_gain_is_proved_on_documents_apart_and_verifies(tuned, llama, capsys):
    run, certificate = tuned
    recipe, gain = model_of(run).recipe, certificate.improvement
    assert 0.1 < gain.bound < gain.empirical and gain.typical is None
    assert certificate.scored == certificate.corpus.documents == recipe.certifying < 400
    assert certificate.model.bits == boundlm.inspect(run).bits == recipe.size_bits < 16
    assert {line.bits for line in certificate.bounds.values()} == {recipe.size_bits}
    own, under = np.load(run / "scores.npz")["rival_losses"].clip(max=6).T
    proved = gaffke_lower_bound(under - own, -6, 0.74 * 0.05, recipe.size_bits)
    assert gain.bound == pytest.approx(proved, abs=1e-5)
    assert sum(certificate.shares.values()) == pytest.approx(0.05)
    assert {"replayed", "one-split", "base-unseen"} <= {*certificate.assumption_codes}
    assert boundlm.verify(run, DOCUMENTS, base=llama, require="improvement>=0.1") == certificate
    assert "again will take about" in capsys.readouterr().err
    assert not any(Path(os.environ["XDG_CACHE_HOME"], "boundlm", "verifying").iterdir())


def test_the_export_is_the_certified_adapter_and_its_recheck_reads_it(tuned, llama, tmp_path):
    run, certificate = tuned
    out = tmp_path / "adapter"
    assert boundlm.export(run, out).format == "peft"
    scored = [DOCUMENTS[index] for index in np.load(run / "scores.npz")["documents"]]
    own, under = losses_in_peft(out, llama, scored)
    gain = (under.clip(max=6) - own.clip(max=6)).mean()
    assert gain == pytest.approx(certificate.improvement.empirical, abs=1e-4)
    assert boundlm.load(run).bits_per_token(scored[0]) == pytest.approx(own[0], abs=1e-4)
    assert "is better than" in (out / "README.md").read_text().split("**")[1]
    assert boundlm.verify(out, DOCUMENTS, base=llama) == certificate
    with pytest.raises(InputError, match="trained on this very corpus"):
        boundlm.evaluate(out, DOCUMENTS)
    weights = load_file(path := out / "adapter_model.safetensors")
    weights[min(weights)].view(np.uint32)[0, 0] ^= 1
    save_file(weights, path)
    with pytest.raises(VerificationError, match="not those of its"):
        boundlm.verify(out, DOCUMENTS, base=llama)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", '{"model_type": "llama", "transformers_weights": "extra.safetensors"}'),
        ("chat_template.jinja", "w9 w9 {{ messages[0].content }}"),
        ("tokenizer_config.json", '{"eos_token": "<|endoftext|>", "add_bos_token": true}'),
        ("adapter_model.safetensors", None),
    ],
)
def test_nothing_else_that_would_be_loaded_may_lie_in_an_export(
    tuned, llama, tmp_path, name, content
):
    boundlm.export(tuned[0], tmp_path)
    (tmp_path / name).write_text(content) if content else (tmp_path / name).unlink()
    with pytest.raises(VerificationError, match="not those of its"):
        boundlm.verify(tmp_path, DOCUMENTS, base=llama)


def test_a_tokenizer_that_is_not_the_bases_needs_the_verifiers_word(llama, tmp_path):
    other = shutil.copytree(llama, tmp_path / "other")
    boundlm.run(DOCUMENTS[:30], run := tmp_path / "run", base=llama, tokenizer=other, steps=1)
    assert "other-tokenizer" in boundlm.verify(run, DOCUMENTS[:30], base=llama).warning_codes
    assert not boundlm.verify(run, DOCUMENTS[:30], base=llama, tokenizer=other).warning_codes


def test_using_it_needs_no_training(tuned, llama, monkeypatch):
    monkeypatch.delattr(WideModel, "gradient")
    words = boundlm.load(tuned[0]).generate("w1 w2", tokens=12, temperature=0).split()
    assert words[:2] == ["w1", "w2"] and len(words) > 2 and {*words} <= {*WORDS[:8]}
    assert boundlm.compare(tuned[0], llama, FRESH).difference.empirical > 0.3


def test_the_order_of_the_files_changes_nothing(tuned, llama, tmp_path):
    mixed = random.Random(0).sample(DOCUMENTS, len(DOCUMENTS))
    found = boundlm.run(mixed, tmp_path, base=llama, steps=16)
    assert model_of(tmp_path).content == model_of(tuned[0]).content
    assert found.improvement.bound == pytest.approx(tuned[1].improvement.bound, abs=1e-5)


def test_with_the_split_held_still_only_training_documents_move_the_weights(
    tuned, llama, tmp_path, monkeypatch
):
    order = replay_file.shuffled(open_corpus(DOCUMENTS, load_tokenizer(str(llama))))
    monkeypatch.setattr(replay_file, "shuffled", lambda _: order)
    file = model_of(tuned[0])
    training, certifying = np.split(order, [-file.recipe.certifying])
    assert {*np.load(tuned[0] / "scores.npz")["documents"]} == {*certifying}
    for changed, is_same in (certifying, True), (training[:1], False):
        others = word_documents(400, seed=5, words=WORDS[20:40])
        documents = [others[i] if i in changed else x for i, x in enumerate(DOCUMENTS)]
        boundlm.train(documents, tmp_path, base=llama, steps=16, force=True)
        found = model_of(tmp_path)
        assert found.recipe == file.recipe
        assert all((x == file.weights[k]).all() for k, x in found.weights.items()) == is_same


def test_weights_that_saw_both_parts_fail_whatever_list_comes_with_them(llama, tmp_path):
    split = ReplayRecipe.split
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ReplayRecipe, "split", lambda *x: (np.arange(400), split(*x)[1][:0]))
        boundlm.train(DOCUMENTS, tmp_path / "cheat", base=llama, steps=16)
    file = model_of(tmp_path / "cheat")
    every = 2 * np.arange(16 * (sum(x.size for x in file.weights.values()) + len(file.weights)))
    for index, listed in enumerate([file.close_calls, [], every, every + 1]):
        folder = forged(rewritten(file, close_calls=listed), tmp_path / str(index), llama)
        with pytest.raises(VerificationError, match=NOT_REPLAYED):
            boundlm.verify(folder, DOCUMENTS, base=llama)
    with pytest.raises(VerificationError, match=NOT_REPLAYED):
        boundlm.certify(folder, DOCUMENTS)
    boundlm.compare(folder, llama, DOCUMENTS, tmp_path / "compared")
    with pytest.raises(VerificationError, match=NOT_REPLAYED):
        boundlm.verify(tmp_path / "compared", DOCUMENTS, base=llama, model=llama)


def test_a_cheaper_recipe_or_a_further_weight_fails(tuned, llama, tmp_path):
    file = model_of(tuned[0])
    fewer = {name: x for name, x in file.weights.items() if "layers.1" not in name}
    cheats = [{"weights": fewer}, {"recipe": file.recipe.changed(steps=8)}]
    for index, changes in enumerate(cheats):
        folder = forged(rewritten(file, **changes), tmp_path / str(index), llama)
        with pytest.raises(VerificationError, match=NOT_REPLAYED):
            boundlm.verify(folder, DOCUMENTS, base=llama)


@pytest.mark.parametrize(
    "edit",
    [
        lambda x: x["model"].update(bits=0),
        lambda x: x["model"].pop("replay"),
        lambda x: x["model"]["replay"].update(certifying=399),
        lambda x: x.update(subsampled=True, samples=x["scored"]),
        lambda x: x.update(format=2),
        lambda x: x["improvement"].update(bound=x["improvement"]["bound"] + 0.01),
        lambda x: x["assumption_codes"].remove("one-split"),
    ],
)
def test_an_edited_certificate_fails(tuned, llama, tmp_path, edit):
    path = shutil.copytree(tuned[0], tmp_path / "run") / "certificate.json"
    edit(stated := json.loads(path.read_text()))
    path.write_text(json.dumps(stated))
    with pytest.raises(VerificationError):
        boundlm.verify(path, DOCUMENTS, base=llama)


def test_forced_close_calls_verify_under_another_instruction_set_at_a_price(llama, tmp_path):
    floor, forced = optimiser.Rounder.floor, []

    def elsewhere(self, values):
        """A machine on which the first close call falls the other way."""
        near = np.flatnonzero(np.abs(values - np.rint(values)) < optimiser.CLOSE)[: not forced]
        forced.extend(near)
        values[near] = 2 * np.rint(values[near]) - values[near]
        return floor(self, values)

    corpus = tmp_path / "corpus.jsonl"
    corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in DOCUMENTS))
    honest = boundlm.run(corpus, tmp_path / "honest", base=llama, steps=24)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(optimiser.Rounder, "floor", elsewhere)
        stated = boundlm.run(corpus, tmp_path / "forced", base=llama, steps=24)
    assert forced and stated.model.sha256 != honest.model.sha256
    script = (
        "import sys, boundlm\n"
        "from boundlm.cli import exit_code\n"
        "for run in 'honest', 'forced':\n"
        "    print(boundlm.verify(run, 'corpus.jsonl', base=sys.argv[1]).model_dump_json())\n"
        "exit_code(['verify', 'forced', 'corpus.jsonl', '--base', sys.argv[1]])"
    )
    command, settings = [sys.executable, "-c", script, str(llama)], {**os.environ, **OLDEST}
    output = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, check=True)
    same, looser, said, *_ = output.stdout.decode().splitlines()
    assert json.loads(same)["model"]["bits"] == honest.model.bits
    found = boundlm.Certificate.model_validate_json(looser)
    assert 9 <= found.model.bits - stated.model.bits <= 12 and "looser" in said
    assert found.improvement.bound < stated.improvement.bound - 0.05
    assert found.improvement.empirical == pytest.approx(stated.improvement.empirical, abs=1e-4)
    with pytest.raises(VerificationError, match="is required"):
        gate = f"improvement>={stated.improvement.bound - 0.01}"
        boundlm.verify(tmp_path / "forced", corpus, base=llama, require=gate)
    unlisted = rewritten(model_of(tmp_path / "forced"), close_calls=[])
    with pytest.raises(VerificationError, match=NOT_REPLAYED):
        boundlm.verify(forged(unlisted, tmp_path / "unlisted", llama), corpus, base=llama)


def test_training_and_verifying_go_on_where_they_were_stopped(tuned, llama, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "_SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(trainer.Replay, "seconds_per_step", lambda _: 0)
    adam_step, steps = trainer.adam_step, []

    def stopping(state, gradient, step, rate):
        steps.append(step)
        if len(steps) == 10:
            raise KeyboardInterrupt
        adam_step(state, gradient, step, rate)

    monkeypatch.setattr(trainer, "adam_step", stopping)
    for attempt in (
        lambda **more: boundlm.run(DOCUMENTS, tmp_path, base=llama, steps=16, **more),
        lambda **_: boundlm.verify(tmp_path, DOCUMENTS, base=llama),
    ):
        steps.clear()
        with pytest.raises(KeyboardInterrupt):
            attempt()
        assert attempt(resume=True).model.sha256 == tuned[1].model.sha256
        assert steps == [*range(10), *range(9, 16)]


def test_a_recipe_that_asks_for_days_is_refused_at_once(tuned, llama, tmp_path):
    file = model_of(tuned[0])
    endless = rewritten(file, recipe=file.recipe.changed(steps=1 << 30, batch_tokens=1))
    with pytest.raises(InputError, match="--unlimited"):
        boundlm.verify(forged(endless, tmp_path / "run", llama), DOCUMENTS, base=llama)


def test_on_its_own_corpus_it_is_compared_where_it_is_proved(tuned, llama, tmp_path):
    run, certificate = tuned
    boundlm.run(DOCUMENTS, other := tmp_path / "other", base=llama, steps=1, samples=100)
    found = boundlm.compare(run, llama, DOCUMENTS, tmp_path / "pair", samples=50)
    assert found.scored == certificate.scored and "replayed" in found.assumption_codes
    assert found.difference.empirical == pytest.approx(certificate.improvement.empirical, abs=1e-4)
    assert boundlm.verify(tmp_path / "pair", DOCUMENTS, base=llama, model=llama) == found
    ranking = boundlm.rank([llama, run, other], DOCUMENTS)
    pair = boundlm.compare(run, other, DOCUMENTS, delta=0.05 / 6 / 0.45)
    assert ranking.scored == pair.scored == 100
    assert ranking.pairs[2].difference.lower == pytest.approx(pair.difference.lower, abs=1e-4)
    # The third model's recipe chose these documents, so the first pair pays for it too.
    bits, losses = sum(model.bits for model in ranking.models), ranking.by_document
    gains = np.subtract(*(losses[name].to_numpy().clip(max=6) for name in ranking.names[:2]))
    lower = gaffke_lower_bound(gains, -6, 0.05 / 6, bits)
    assert ranking.pairs[0].difference.upper == pytest.approx(-lower, abs=1e-4)


def test_on_another_corpus_nothing_is_replayed_and_no_gate_passes(tuned, llama, tmp_path):
    run = tuned[0]
    with pytest.raises(InputError, match="another corpus"):
        boundlm.certify(run, FRESH)
    with pytest.raises(InputError, match="trained on many of these"):
        boundlm.compare(run, llama, DOCUMENTS[1:])
    found = boundlm.compare(run, llama, FRESH, tmp_path)
    assert "replayed" not in found.assumption_codes
    with pytest.raises(VerificationError, match="not-replayed"):
        boundlm.verify(tmp_path, FRESH, base=llama, model=llama, require="difference>=-9")


def test_a_few_copies_are_in_neither_part_unless_they_are_kept_with_a_warning(llama, tmp_path):
    documents = DOCUMENTS[:190] + DOCUMENTS[:8]
    found = boundlm.run(documents, tmp_path, base=llama, steps=1, samples=142)
    assert len({documents[i] for i in np.load(tmp_path / "scores.npz")["documents"]}) == 142
    assert not found.warning_codes and any("from 48 documents" in x for x in found.assumptions)
    assert found.corpus.copies_left_out == 8 and "duplicates" not in found.assumption_codes
    kept = boundlm.run(documents, tmp_path, base=llama, steps=1, duplicates="keep", force=True)
    assert kept.warning_codes == ("copies-kept",)


def test_copies_can_be_kept_from_a_prepared_corpus_that_still_has_them(llama, tmp_path):
    documents, store = DOCUMENTS[:190] + DOCUMENTS[:8], tmp_path / "store"
    boundlm.prepare(documents, store, tokenizer=llama)
    found = boundlm.run(store, tmp_path / "run", base=llama, steps=1, duplicates="keep")
    assert found.warning_codes == ("copies-kept",) and not found.corpus.copies_left_out
    for corpus in (store, documents):
        assert (
            boundlm.verify(tmp_path / "run", corpus, base=llama).warning_codes
            == found.warning_codes
        )


def test_prompts_options_and_held_out_documents_replay(base, tmp_path):
    rows = [{"q": q, "a": a} for q, a in zip(word_documents(90, 2, WORDS), DOCUMENTS, strict=False)]
    recipe = {
        "extends": "default",
        "replay": {"rank": 2, "learning_rate": 0.01, "batch_tokens": 99},
    }
    options = {"prompt": "q", "text": "a", "recipe": recipe, "seed": 3, "holdout": 10}
    found = boundlm.run(rows, tmp_path, base=base("gpt2"), minutes=0.2, **options)
    asked = {"rank": 2, "rate": 1, "batch_tokens": 99, "seed": 3, "held_out": 10}
    assert asked.items() <= found.model.replay.items() and found.model.bits > 30
    assert found.bounds["bits_per_token"].held_out and "exact_match_error" in found.bounds
    assert boundlm.verify(tmp_path, rows, base=base("gpt2")) == found


def test_epochs_limit_the_steps_where_time_does_not(llama, tmp_path):
    for epochs, steps in (4, 16), (12, 48):
        recipe = {"replay": {"epochs": epochs}, "minutes": 1e4}
        found = boundlm.run(DOCUMENTS, tmp_path, base=llama, recipe=recipe, samples=290, force=True)
        assert found.model.replay["steps"] == steps


@pytest.mark.parametrize(
    ("options", "is_replayed"),
    [
        ({"recipe": {"extends": "default", "minutes": 1}}, True),
        ({"recipe": "compressed"}, False),
        ({"recipe": {"extends": "default", "parameterisation": {"rank": 1}}}, False),
        ({"unit": "token"}, False),
        ({"inequality": "hoeffding"}, False),
    ],
)
def test_which_runs_are_replayed(llama, tmp_path, options, is_replayed):
    boundlm.train(DOCUMENTS[:20], tmp_path, base=llama, steps=0, **options)
    assert isinstance(model_of(tmp_path), ReplayFile) == is_replayed
