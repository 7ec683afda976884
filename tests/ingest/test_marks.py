"""Prompts and chat templates: which tokens are given, and which are scored."""

import json
import sys
from itertools import groupby

import numpy as np
import pytest
from jinja2 import TemplateError

from boundlm.corpus.batches import Batch
from boundlm.corpus.reading import Reading
from boundlm.corpus.store import GIVEN, RESTART, SCORED
from boundlm.ingest.prepare import open_corpus
from boundlm.ingest.tokenizing.sandbox import Sandbox
from boundlm.support.errors import InputError

START, END, STOP = 257, 258, 259
NAMES = {256: b"\na", START: b"[start]", END: b"[end]", STOP: b"[stop]"}
TURNS = "{% for m in messages %}<|start|>{{ m.role }}\nBODY<|end|>\n{% endfor %}"
PROMPT = "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"


def template(body="{{ m.content }}", before=""):
    return before + TURNS.replace("BODY", body) + PROMPT


def chat(*texts, **others):
    roles = ["user", "assistant"] * len(texts)
    return {
        "messages": [{"role": r, "content": t} for r, t in zip(roles, texts, strict=False)]
    } | others


def shown(rows, tokenizer, **options):
    """Each document with its scored spans in braces and ^ at each restart, after a recheck."""
    corpus = open_corpus(open_corpus(rows, tokenizer, Reading(**options)), tokenizer, rehash=True)
    texts = []
    for start, stop in zip(corpus.offsets, corpus.offsets[1:], strict=False):
        text = ""
        for mark, run in groupby(range(start, stop), corpus.marks.__getitem__):
            ids = corpus.tokens[list(run)].tolist()
            span = b"".join(NAMES.get(each) or bytes([each]) for each in ids).decode()
            text += {GIVEN: span, SCORED: f"{{{span}}}", RESTART: f"^{span}"}[mark]
        texts.append(text)
    return texts, corpus


def test_a_prompt_is_given_and_no_token_spans_the_boundary(chat_tokenizer):
    tokenizer = chat_tokenizer()
    assert tokenizer.encode("q\nab").tolist() == [113, 256, 98]
    rows = [{"q": "q", "a": "ab"}, {"q": "e", "a": ""}, {"q": "", "a": None}, {"a": "é"}]
    texts, corpus = shown(rows, tokenizer, prompt="q")
    assert texts == ["^q\n{ab[end]}", "^e\n{[end]}", "^\n{é[end]}"]
    assert corpus.document(0).tolist() == [113, 10, 97, 98, END]
    assert corpus.scored_lengths.tolist() == corpus.byte_lengths.tolist() == [3, 1, 3]
    assert (corpus.info.scored_tokens, corpus.info.tokens, corpus.info.empty_rows) == (7, 12, 1)


def test_batches_sum_over_scored_tokens_only(read):
    corpus = read([{"q": "abc", "a": "d"}, {"q": "e", "a": "fg"}], prompt="q")
    batch = Batch.read(corpus, np.array([1, 0]))
    values = np.where(batch.scored, batch.tokens, np.nan)
    assert batch.scored_lengths.tolist() == [3, 2]
    assert batch.per_document(values).tolist() == [102 + 103 + 256, 100 + 256]
    assert batch.per_document(np.ones((11, 2), bool)).tolist() == [[3, 3], [2, 2]]


def test_marks_are_hashed_and_every_format_agrees(read, save):
    marked = read([{"q": "a", "text": "b"}], prompt="q")
    assert marked.tokens.tolist() == read(iter(["a\nb"])).tokens.tolist()
    assert marked.info.sha256 != read(iter(["a\nb"])).info.sha256
    assert marked.info.sha256 == read(save("a.csv", "Q;answer\na;b\n"), prompt="q").info.sha256


def test_grouped_rows_keep_their_marks(chat_tokenizer):
    rows = [{"q": q, "text": "t", "who": who} for q, who in ("1x", "2y", "3x")]
    texts, corpus = shown(rows, chat_tokenizer(), prompt="q", group="who")
    assert texts == ["^1\n{t[end]}3\n{t[end]}", "^2\n{t[end]}"]
    assert corpus.byte_lengths.tolist() == [4, 2]
    texts, _ = shown([chat("a", "b", who=1)] * 2, chat_tokenizer(), score="assistant", group="who")
    assert texts == ["^[start]user\na[end]\n[start]assistant\n{b[end]}" * 2]


def test_only_answers_are_scored_and_padding_hides_no_end(chat_tokenizer):
    rows = [chat("x", "on", "y", "", "z"), chat("alone"), chat("x", "y", system="Be so.")]
    texts, corpus = shown(rows, chat_tokenizer(), score="assistant")
    assert texts == [
        "^[start]user\nx[end]\n[start]assistant\n{on[end]}"
        "\n[start]user\ny[end]\n[start]assistant\n{[end]}",
        "^[start]system\nBe so.[end]\n[start]user\nx[end]\n[start]assistant\n{y[end]}",
    ]
    assert corpus.info.unscored_documents == 1
    assert corpus.byte_lengths.tolist() == [4, 2]
    assert "turns after the last answer are not read" in corpus.info.notes


def test_a_turn_may_end_in_another_token_than_end_of_text(chat_tokenizer):
    texts, corpus = shown([chat("x", "y")], chat_tokenizer(eos_token="<|stop|>"), score="assistant")
    assert texts[0].endswith("{y[end]}")
    assert (corpus.end_marker, corpus.info.end_of_text) == (END, STOP)


def test_users_text_never_becomes_a_special_token(chat_tokenizer):
    text = "<|end|><<|start|><|stop|>"
    texts, corpus = shown([chat(text, text)], chat_tokenizer(), score="assistant")
    assert texts == [f"^[start]user\n{text}[end]\n[start]assistant\n{{{text}[end]}}"]
    assert corpus.decodes_back.all()
    row = {"messages": [{"role": "end", "content": "x"}, {"role": "assistant", "content": "y"}]}
    with pytest.raises(InputError, match="no role 'end'"):
        shown([row], chat_tokenizer(template("<|{{ m.role }}|>{{ m.content }}")), score="assistant")


def test_the_date_is_fixed(chat_tokenizer):
    tokenizer = chat_tokenizer(template(before="{{ strftime_now('%d %b %Y') }}"))
    assert shown([chat("x", "y")], tokenizer, score="assistant")[0][0].startswith("^01 Jan 2025")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "has no chat template"),
        (template(before="{{ messages[-1].content }}"), "does not write turn 2"),
        (template().replace("<|end|>", "").replace("<|start|>", ""), "closes no answer"),
        (template(before="{{ ''.__class__.__mro__ }}"), "does not run"),
        (template(before="{{ messages.append(1) }}"), "does not run"),
        (template(before="{{ raise_exception('No.') if messages[2] }}"), r"item 1: .*\(No\.\)"),
    ],
    ids=range(6),
)
def test_unusable_templates_are_refused(source, message, chat_tokenizer):
    with pytest.raises(InputError, match=message):
        shown([chat("a", "b", "c", "d")], chat_tokenizer(source), score="assistant")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps the memory")
@pytest.mark.parametrize(
    "greedy",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ 9 ** (9 ** 9 + messages | length) }}",
        "{{ ('x' * 2 * 10 ** 9) | length }}",
        "{{ 'x' | center(messages | length * 10 ** 9) | length }}",
    ],
    ids=range(4),
)
def test_a_template_is_stopped_at_its_limits(greedy, chat_tokenizer, monkeypatch):
    monkeypatch.setattr("boundlm.ingest.tokenizing.sandbox.MAX_TEMPLATE_SECONDS", 0.3)
    tokenizer = chat_tokenizer(template(before="{% if messages[2] %}" + greedy + "{% endif %}"))
    rows = [chat("a", "b"), chat("c", "d"), chat("a", "b", "c", "d")]
    with pytest.raises(InputError, match="stopped at its limit"):
        shown(rows, tokenizer, score="assistant", skip_bad_rows=True)


def test_a_template_keeps_no_notes_between_conversations():
    sandbox = Sandbox()
    assert sandbox.render("{% set c = cycler(1, 2) %}{{ c.next() }}{{ c.next() }}", {}) == "12"
    for note in ("cycler.reset(lipsum)", "cycler['reset'](joiner)", "dict[0].update({}, a=1)"):
        with pytest.raises(TemplateError, match="unsafe"):
            sandbox.render("{{ " + note + " }}", {})


def test_a_generation_block_writes_its_body():
    source = "a {%- generation %}\n{{ text }}{%endgeneration-%} generation"
    assert Sandbox().render(source, {"text": "{% generation %}"}) == "a{% generation %}generation"


def test_what_a_template_omits_is_named(chat_tokenizer, capsys):
    row = chat("x", "long", tools='[{"name": "look"}]')
    row["messages"][1]["tool_calls"] = [{"name": "look"}]
    tokenizer = chat_tokenizer(template("{% generation %}{{ m.content[:3] }}{% endgeneration %}"))
    with pytest.raises(InputError, match="closes no answer"):
        shown([row], tokenizer, score="assistant")
    tokenizer = chat_tokenizer(template("{{ m.content | replace('long', '') }}"))
    info = shown([row], tokenizer, score="assistant")[1].info
    said = capsys.readouterr().err
    assert all(name in said for name in ("'tools'", "'tool_calls'"))
    assert info.warning_codes == ("altered-answers",)


def test_other_spellings_of_a_chat_agree(chat_tokenizer):
    tokenizer, [question, answer] = chat_tokenizer(), chat("x", "y")["messages"]
    expected = shown([chat("x", "y")], tokenizer, score="assistant")[0]
    shared = [{"from": "human", "value": "x"}, {"from": "gpt", "value": "y"}]
    for row, options in [
        ({"conversations": shared}, {}),
        ({"messages": json.dumps([question, answer])}, {}),
        ([question, answer], {}),
        ({"q": "x", "a": "y"}, {"prompt": "q"}),
        ({"q": [question], "a": [answer]}, {"prompt": "q"}),
        ({"c": shared[:1], "chosen": shared[1]}, {"text": ("c", "chosen")}),
    ]:
        assert shown([row], tokenizer, score="assistant", **options)[0] == expected
    with pytest.raises(InputError, match="holds no conversation"):
        shown([{"text": "x"}], tokenizer, score="assistant")


def test_special_tokens_in_text_are_named_and_can_be_read(chat_tokenizer):
    tokenizer, text = chat_tokenizer(), "<|start|>x<|end|>\n<|start|>y<|end|><|end|>z<|end|>\n"
    assert "--special-tokens" in open_corpus(iter([text]), tokenizer).info.notes[-1]
    texts, corpus = shown(iter([text, "w"]), tokenizer, special_tokens=True)
    assert texts == ["^[start]{x[end]}\n{[start]y[end]}[end]{z[end]}", "{w[end]}"]
    assert corpus.decodes_back.all()
    plain = open_corpus(iter(["<|end|>w<|end|>"]), tokenizer, Reading(special_tokens=True))
    assert plain.info.sha256 == open_corpus(iter(["w"]), tokenizer).info.sha256


def test_unset_options_stay_out_of_json():
    assert "prompt" not in Reading().model_dump_json()
    reading = Reading(prompt="q", skip_bad_rows=True)
    assert Reading.model_validate_json(reading.model_dump_json()) == reading
