"""Ways to mislead a verifier without breaking any bound."""

import json
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from brute_force import check_promises
from handmade import (
    CPU,
    file_of,
    scratch_spec,
    sentences,
    word_model,
    write_run,
)
from legacy.test_external import load_external
from sources import write_lines
from tiny_bases import CONTEXT, VOCABULARY, tiny_base, word_documents

import boundlm
from boundlm import InputError, VerificationError
from boundlm.api.verifying import notes
from boundlm.corpus.tokenizer import load_tokenizer
from boundlm.predictors.cache.interpolation import COLUMNS, Memory
from boundlm.predictors.cache.zipf import Zipf, bands_of
from boundlm.predictors.network.section import encode_network
from boundlm.predictors.network.specs import base_spec
from boundlm.predictors.pretrained.files import ModelFiles
from boundlm.predictors.writing import given_by
from boundlm.report.explanation import Explanation
from boundlm.training.cache.fit import encode_memory

TEXTS = sentences(40)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_base(tmp_path_factory.mktemp("base"), vocab_size=300)


def rewrite(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_no_improvement_is_claimed_over_a_base_that_reads_foreign_tokens(base, tmp_path):
    for name, is_claimed in (("bytes", False), (str(base), True)):
        given = given_by(load_tokenizer(name), ModelFiles.find(str(base)))
        sections = [
            encode_network(base_spec(CONTEXT)),
            encode_network(scratch_spec(form={"roles": ()})),
        ]
        (tmp_path / "model.blm").write_bytes(replace(file_of(sections), given=given).to_bytes())
        assert (boundlm.certify(tmp_path, word_documents(5)).improvement is not None) == is_claimed


def test_both_sides_of_a_comparison_are_read_alike(tmp_path):
    (model := tmp_path / "model.blm").write_bytes(word_model().to_bytes())
    rows = [{"text": text, "copy": text} for text in TEXTS]
    boundlm.compare(model, model, rows, tmp_path / "out", text="text")
    rewrite(
        tmp_path / "out/certificate.json",
        lambda x: x["corpora"][1]["reading"].update(text=["copy"]),
    )
    with pytest.raises(VerificationError, match="different readings"):
        boundlm.verify(tmp_path / "out", rows)


@pytest.mark.parametrize(
    "setting", [{"configuration_files": ["config.4.0.0.json"]}, {"text_config": 3}]
)
def test_a_configuration_cannot_point_outside_its_hash(base, tmp_path, setting):
    copy = shutil.copytree(base, tmp_path / "copy")
    rewrite(copy / "config.json", lambda config: config.update(setting))
    with pytest.raises(InputError, match=r"no hash pins|Cannot (read|load)"):
        boundlm.evaluate(copy, word_documents(2))


@pytest.mark.parametrize("instead", ["", "w1 w1 w1 w2", " w2"])
def test_a_template_that_blanks_or_pads_the_answers_is_a_warning(base, tmp_path, instead):
    copy = shutil.copytree(base, tmp_path / "copy")
    turn = "{{ m.content | replace('w2', '?') }}<|endoftext|>".replace("?", instead)
    (copy / "chat_template.jinja").write_text("{% for m in messages %}" + turn + "{% endfor %}")
    turns = [{"role": "user", "content": "w1"}, {"role": "assistant", "content": "w2 w3"}]
    found = boundlm.evaluate(copy, [{"messages": turns}], score="assistant")
    assert any(line.startswith("Warning: The chat template drops") for line in found.assumptions)


def test_a_template_cannot_rewrite_the_answers_that_it_is_checked_against(base, tmp_path):
    copy = shutil.copytree(base, tmp_path / "copy")
    erase = "{% if m.content == 'w2' %}{% set m.content %}{% endset %}{% endif %}"
    template = "{% for m in messages %}" + erase + "{{ m.content }}<|endoftext|>{% endfor %}"
    (copy / "chat_template.jinja").write_text(template)
    turns = [{"role": "user", "content": "w1"}, {"role": "assistant", "content": "w2"}]
    found = boundlm.evaluate(copy, [{"messages": turns}], score="assistant", base=base)
    assert "altered-answers" in found.corpus.warning_codes
    assert "base-template" in found.assumption_codes


@pytest.mark.parametrize("label", [None, "kind"])
def test_text_that_the_tokens_do_not_spell_cannot_be_hushed_up(base, tmp_path, label):
    words = ["unknown words", *word_documents(3)]
    texts = [{"text": text, "kind": "ab"[index % 2]} for index, text in enumerate(words)]
    assert "undecodable" in boundlm.evaluate(base, texts, tmp_path, label=label).assumption_codes

    def hush(stated):
        del (
            stated["corpus"]["bytes_sha256"],
            stated["corpus"]["undecodable"],
            stated["bounds"]["bits_per_byte"],
        )
        stated["assumption_codes"].remove("undecodable")

    rewrite(tmp_path / "certificate.json", hush)
    assert "undecodable" in boundlm.verify(tmp_path, texts).warning_codes


@pytest.mark.parametrize(
    ("asked", "waiver"), [({"delta": 0.99}, "delta<=0.99"), ({"unit": "token"}, "unit=token")]
)
def test_a_requirement_is_not_met_by_an_easier_question(tmp_path, asked, waiver):
    write_run(tmp_path, word_model(), TEXTS, **asked)
    with pytest.raises(VerificationError, match=next(iter(asked))):
        boundlm.verify(tmp_path, TEXTS, require="bits_per_token<=99")
    boundlm.verify(tmp_path, TEXTS, require=["bits_per_token<=99", waiver])


def test_a_file_that_the_certificate_names_is_never_shown(tmp_path, capsys):
    private = write_lines(tmp_path / "private.jsonl", ["a secret"])
    write_run(tmp_path, word_model(), TEXTS)
    rewrite(tmp_path / "certificate.json", lambda x: x["holdout"].update(file=str(private)))
    assert "--holdout" in boundlm.verify(tmp_path, TEXTS).unchecked[0]
    assert "a secret" not in capsys.readouterr().err


@pytest.mark.parametrize("prompt", ["answers.Text", "ANSWERS"])
def test_the_answer_cannot_be_its_own_prompt_under_another_spelling(prompt):
    rows = [{"answers": {"text": text}} for text in TEXTS]
    with pytest.raises(InputError, match="cannot be both"):
        boundlm.prepare(rows, prompt=prompt, text="answers.text")


def test_the_columns_are_named_and_a_repeated_one_is_a_warning(tmp_path):
    (tmp_path / "model.blm").write_bytes(word_model().to_bytes())
    rows = [{"answer": text} for text in TEXTS]
    boundlm.certify(tmp_path, rows, tmp_path / "run", text=["answer", "Answer"])
    said = " ".join(boundlm.verify(tmp_path / "run", rows).assumptions)
    assert "Warning: --text names the same column" in said and "('answer', 'Answer')" in said


@pytest.mark.parametrize("handicap", [{"on_table": True}, {"context": 1, "stride": 1}])
def test_a_handicapped_base_is_no_yardstick(base, tmp_path, handicap):
    given = given_by(load_tokenizer(str(base)), ModelFiles.find(str(base)))
    sections = (
        encode_memory(*[Memory.blank(given.vocabulary)] * 2),
        encode_network(base_spec(CONTEXT).changed(**handicap)),
    )
    (tmp_path / "model.blm").write_bytes(replace(file_of(sections), given=given).to_bytes())
    found = boundlm.certify(tmp_path, word_documents(5))
    assert "handicapped-base" in found.assumption_codes
    assert "base model" not in Explanation(found).baselines


def test_a_revision_that_is_not_the_current_one_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(
        "boundlm.corpus.downloads.download", lambda *_: tmp_path / ("a" * 40) / "config.json"
    )
    for revision, codes in (("a" * 40, []), ("b" * 40, ["other-revision"])):
        found = notes.Notes()
        found.opened("base", "famous/model", revision, is_given=False)
        assert [warning.code for warning in found.warnings] == codes


def test_an_encoding_is_named_since_it_can_multiply_the_bytes(tmp_path):
    (tmp_path / "model.blm").write_bytes(word_model().to_bytes())
    corpus = write_lines(tmp_path / "texts.jsonl", TEXTS)
    found = boundlm.certify(tmp_path, corpus, encoding="cp437")
    assert any("--encoding 'cp437'" in line for line in found.assumptions)


def test_format_1_names_its_reading_and_takes_no_newer_option(tmp_path):
    home = Path(__file__).parents[1] / "golden/forgeries/group"
    run = shutil.copytree(home, tmp_path / "run")
    assert any("author's options" in x for x in boundlm.verify(run, home / "corpus.csv").unchecked)
    rewrite(run / "certificate.json", lambda x: x["corpus"]["reading"].update(skip_bad_rows=True))
    with pytest.raises(VerificationError, match="no such reading"):
        boundlm.verify(run, home / "corpus.csv")


def test_rotary_frequencies_cannot_follow_the_windows_length(tmp_path, monkeypatch):
    rotary = {"rope_type": "dynamic", "factor": 8.0, "rope_theta": 10.0}
    folder = tiny_base(tmp_path, "llama", max_position_embeddings=3, rope_parameters=rotary)
    with monkeypatch.context() as patch:
        patch.setattr("boundlm.predictors.pretrained.backbone.longest_context", lambda _: CONTEXT)
        check_promises(load_external(str(folder), CPU).network, VOCABULARY)
    rewrite(folder / "config.json", lambda config: config.update(text_encoder={}))
    with pytest.raises(InputError, match="second configuration"):
        load_external(str(folder), CPU)


def test_a_bases_configuration_cannot_cut_its_context_in_silence(base, tmp_path):
    unused = tiny_base(tmp_path / "unused", "llama", original_max_position_embeddings=2)
    assert load_external(str(unused), CPU).network.spec.context == CONTEXT

    factors = dict.fromkeys(("short_factor", "long_factor"), [1.0] * 4)
    rotary = {"rope_type": "longrope", "original_max_position_embeddings": 2, **factors}
    for settings in ({"rope_parameters": rotary}, {"max_position_embeddings": 1}):
        with pytest.raises(InputError, match="cuts its context"):
            load_external(str(tiny_base(tmp_path / "cut", "llama", **settings)), CPU)

    short = tiny_base(tmp_path / "short", "llama", max_position_embeddings=2)
    (limit,) = boundlm.evaluate(unused, word_documents(3), base=short).improvement.limits
    assert "reads 2 tokens at a time" in limit


def test_a_configuration_cannot_blind_the_test_of_the_kernels(tmp_path):
    blinded = tiny_base(tmp_path, layer_norm_epsilon=1e30)
    assert not load_external(str(blinded), CPU).network._body.is_packed


def test_a_cap_of_zero_is_not_taken_for_no_cap(tmp_path, monkeypatch):
    folder = str(tiny_base(tmp_path, "gemma2", final_logit_softcapping=0.0))
    with pytest.raises(InputError, match="must be positive"):
        load_external(folder, CPU)
    monkeypatch.setattr("boundlm.predictors.pretrained.families.check_settings", lambda _: None)
    with pytest.raises(InputError, match="changes its logits"):
        load_external(folder, CPU)


def test_an_adapter_on_another_base_than_its_own_is_a_warning(base, tmp_path):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    settings = LoraConfig(r=1, target_modules=["c_attn"], fan_in_fan_out=True)
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), settings).save_pretrained(
        tmp_path / "adapter"
    )
    other = tiny_base(tmp_path / "other", seed=1, vocab_size=300)
    for chosen, is_said in ((None, False), (other, True)):
        found = boundlm.evaluate(tmp_path / "adapter", word_documents(2), base=chosen)
        assert ("other-base" in found.assumption_codes) == is_said
    with pytest.raises(InputError, match="cannot be a base"):
        boundlm.evaluate(other, word_documents(2), base=tmp_path / "adapter")


def test_added_tokens_in_another_order_are_another_tokenizer(base, tmp_path):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    added = [{"id": 64 + index, "content": name, **flags} for index, name in enumerate("xy")]
    folders = [shutil.copytree(base, tmp_path / name) for name in "ab"]
    for folder, order in zip(folders, (added, added[::-1]), strict=True):
        rewrite(folder / "tokenizer.json", lambda x, order=order: x["added_tokens"].extend(order))
    first, second = (load_tokenizer(str(folder)) for folder in folders)
    assert first.sha256 == second.sha256 and first.encode("x") != second.encode("x")
    with pytest.raises(InputError, match="different tokenizers"):
        boundlm.evaluate(folders[0], ["x y"], base=folders[1])


def test_a_template_that_leaves_out_a_tool_call_is_a_warning(base, tmp_path):
    copy = shutil.copytree(base, tmp_path / "copy")
    template = "{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}"
    (copy / "chat_template.jinja").write_text(template)
    call = {"role": "assistant", "content": None, "tool_calls": [{"name": "look"}]}
    rows = [{"messages": [{"role": "user", "content": "w1"}, call]}]
    assert "altered-answers" in boundlm.evaluate(copy, rows, score="assistant").corpus.warning_codes


def test_a_base_that_is_read_past_the_rules_window_gives_no_improvement(tmp_path):
    long = str(tiny_base(tmp_path / "long", n_positions=4096))
    given = given_by(load_tokenizer(long), ModelFiles.find(long))
    specs = base_spec(4096).changed(context=4096, stride=2048), scratch_spec(form={"roles": ()})
    file = replace(file_of(list(map(encode_network, specs))), given=given)
    (tmp_path / "model.blm").write_bytes(file.to_bytes())
    found = boundlm.certify(tmp_path, word_documents(2))
    assert found.improvement is None and "handicapped-base" in found.assumption_codes


def test_a_huge_figure_does_not_widen_the_tolerance_of_another(tmp_path):
    blank = Memory.blank(257)
    numbers = list(blank.numbers)
    numbers[2] = numbers[len(blank.linear) - len(COLUMNS) + 2] = 64 * 64
    steps = (24 * 64, -48 * 64, *[0] * (int(bands_of(257)[-1]) - 1))
    hopeless = encode_memory(Memory(257, tuple(numbers)), blank, Zipf(257, 0, steps))
    file = file_of([encode_memory(blank, blank), hopeless], (6, 0, 15))
    texts = ["".join(random.Random(i).choices("abcdefghijklmnop", k=30)) for i in range(200)]
    line = write_run(tmp_path, file, texts).bounds["perplexity"]
    assert line.pooled > 1e4 * line.bound
    boundlm.verify(tmp_path, texts)
    rewrite(tmp_path / "certificate.json", lambda x: x["bounds"]["perplexity"].update(bound=1.5))
    with pytest.raises(VerificationError, match=r"perplexity\.bound"):
        boundlm.verify(tmp_path, texts)


@pytest.mark.parametrize("name", ["claim.json", "better.blm"])
def test_a_file_does_not_pass_on_the_strength_of_its_neighbour(tmp_path, name):
    write_run(tmp_path, word_model(), TEXTS)
    boundlm.verify(tmp_path / "certificate.json", TEXTS)
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="not a file of a run"):
        boundlm.verify(tmp_path / name, TEXTS)
