"""What a model reads is what transformers gives it: the opening, the prompts and the answers."""

import json

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from boundlm.corpus.batches import Batch, Windows
from boundlm.corpus.passages import passages_of
from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import live_tokenizer, load_tokenizer
from boundlm.ingest.prepare import open_corpus
from boundlm.interop.tokenizer_writing import save_tokenizer

LINES = ["where is the red boat", "it is in the bay", "user", "assistant", 'look {"0": null, }<>/']
REASONED = "<think>red</think>\nin the bay"


def turns(body="{{ m.content }}", start="{{ bos_token }}", gap="\n", asking=""):
    return (
        f"{start}{{% for m in messages %}}{{{{ '<turn>' + m.role + '{gap}' }}}}{body}</s>"
        f"{{% endfor %}}{{{{ '<turn>assistant{gap}{asking}' if add_generation_prompt }}}}"
    )


BARE = "{{ m.content.split('</think>\n')[-1] }}"
REASONING = turns(
    "{% if m.role == 'user' or not loop.last %}" + BARE + "{% elif '</think>' in m.content %}"
    "{{ m.content }}{% else %}{{ '<think></think>\n' + m.content }}{% endif %}"
)
CALLING = turns(
    "{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }} "
    "{{ c.function.arguments | tojson }}{% endfor %}"
)


def built(template=None, *, opening=("<s>",), scheme="first", **roles):
    """Like Llama 2's, it puts a space before a text's first word."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    core.decoder = decoders.Metaspace(prepend_scheme=scheme)
    trainer = trainers.BpeTrainer(
        special_tokens=["</s>", "<s>", "<turn>"], initial_alphabet=["\n"], show_progress=False
    )
    core.train_from_iterator(LINES, trainer)
    added = [(name, core.token_to_id(name)) for name in opening]
    core.post_processor = processors.TemplateProcessing([*opening, "$A"], special_tokens=added)
    roles = {"bos_token": "<s>", "eos_token": "</s>", **roles}
    return PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template, **roles)


def chat(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": x} for i, x in enumerate(texts)]


def read(rows, tokenizer, **options):
    """For each scored span, all the ids that are read before it, and its own."""
    corpus = open_corpus(rows, tokenizer, Reading(duplicates="keep", **options))
    assert open_corpus(corpus, tokenizer, rehash=True).info.undecodable == 0
    spans, batch = [], Batch.read(corpus, np.arange(len(corpus)))
    for ids, scored in passages_of(batch, tokenizer.opening, 4096, 2048):
        edges = np.flatnonzero(np.diff(scored, append=False)) + 1
        spans += [(ids[:a].tolist(), ids[a:b].tolist()) for a, b in edges.reshape(-1, 2)]
    return spans, corpus


def asked(theirs, messages, **options):
    return theirs.apply_chat_template(messages, add_generation_prompt=True, **options)["input_ids"]


def spelled(theirs, ids):
    return "".join(theirs.convert_ids_to_tokens(ids)).replace("▁", " ")


def answers(theirs, messages, **others):
    spans, corpus = read(
        [{"messages": messages, **others}], live_tokenizer(theirs), score="assistant"
    )
    assert not corpus.info.warnings
    return [prompt for prompt, _ in spans], [spelled(theirs, ids) for _, ids in spans]


@pytest.mark.parametrize("opening", [(), ("<s>",), ("<turn>", "<s>")])
def test_a_document_opens_as_the_tokenizer_opens_it(opening, tmp_path):
    (theirs := built(opening=opening)).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"bos_token_id": 2}')
    ours, text = load_tokenizer(str(tmp_path)), "where is it"
    [(before, ids)], _ = read(iter([text]), ours)
    assert before + ids == [0] * (not opening) + theirs(text).input_ids + [0]
    [(prompt, answer)], _ = read([{"q": text, "a": "it is"}], ours, prompt="q")
    assert prompt == theirs(text + "\n").input_ids
    assert prompt + answer == [*theirs(text + "\nit is").input_ids, 0]


@pytest.mark.parametrize("scheme", ["first", "always"])
@pytest.mark.parametrize("start", ["", "{{ bos_token }}", "in "])
@pytest.mark.parametrize("gap", ["\n", " "])
def test_each_answer_follows_the_prompt_of_a_server_and_gains_no_space(scheme, start, gap):
    theirs = built(turns(start=start, gap=gap), scheme=scheme)
    messages = chat("where", "the bay", "is it", " red", "boat", "")
    prompts, texts = answers(theirs, messages)
    assert prompts == [asked(theirs, messages[:count]) for count in (1, 3, 5)]
    assert texts == ["the bay</s>", " red</s>", "</s>"]


def test_a_network_reads_the_contexts_that_an_engine_does():
    ours = live_tokenizer(built(REASONING))
    rows = [chat("where is the red boat", "it is", "is it", REASONED), chat("where", "in the bay")]
    batch = Batch.read(read(rows, ours, score="assistant")[1], np.array([1, 0]))
    inputs = batch.inputs.copy()
    inputs[batch.starts] = ours.opening[0]
    by_windows = [
        inputs[start : place + 1].tolist()
        for start, length, skip in zip(*Windows.over(batch, 8, 3), strict=True)
        for place in range(start + skip, start + length)
        if batch.scored[place]
    ]
    passages = passages_of(batch, ours.opening, 8, 3)
    assert by_windows == [
        ids[:i].tolist() for ids, marks in passages for i in np.flatnonzero(marks)
    ]
    unended = np.concatenate([ids[marks] for ids, marks in passages_of(batch, (1,), 8, 3, False)])
    assert unended.tolist() == [each for each in batch.tokens[batch.scored] if each != 0]


def test_a_template_may_rewrite_earlier_turns_and_its_empty_reasoning_is_given():
    theirs, messages = built(REASONING), chat("where", REASONED, "is it", "red", "boat", REASONED)
    prompts, texts = answers(theirs, messages)
    assert texts == [REASONED + "</s>", "red</s>", REASONED + "</s>"]
    assert prompts[::2] == [asked(theirs, messages[:1]), asked(theirs, messages[:5])]
    block = spelled(theirs, asked(theirs, messages[:3])) + "<think></think>\n"
    assert spelled(theirs, prompts[1]) == block


def test_reasoning_that_the_prompt_opens_is_scored_from_there():
    theirs, messages = built(turns(BARE, asking="<think>")), chat("where", REASONED, "is it", "red")
    prompts, texts = answers(theirs, messages)
    assert prompts == [asked(theirs, messages[:1]), asked(theirs, messages[:3])]
    assert texts == ["red</think>\nin the bay</s>", "red</s>"]


@pytest.mark.parametrize(
    "body",
    [
        "{{ '<think></think>' if m.role == 'assistant' and m.content != 'red' }}{{ m.content }}",
        "{{ 'red ' if m.content == 'Quite so.' }}{{ m.content }}",
        "{{ m.content }}{{ messages[-1].content if not loop.last }}",
    ],
    ids=["block", "lead", "earlier turn"],
)
def test_no_template_can_make_the_prompt_tell_the_answer(body):
    theirs, texts = built(turns(body)), ["red", "red boat", "bay"]
    rows = [chat("where", text) for text in texts] + [chat("where", "Quite so.")] * 3
    options = {"score": "assistant", "skip_bad_rows": True, "duplicates": "keep"}
    ours = live_tokenizer(theirs)
    corpus = open_corpus(rows, ours, Reading(**options))
    found = passages_of(Batch.read(corpus, np.arange(len(corpus))), ours.opening, 99, 99)
    assert len({tuple(ids[~marks]) for ids, marks in found}) == 1
    scored = [spelled(theirs, ids[marks]) for ids, marks in found[:-3]]
    assert scored == [text + "</s>" for text in texts][: len(scored)]
    assert len(scored) + corpus.info.bad_rows == len(texts)


@pytest.mark.parametrize("mask", [{"weight": 0}, {"weight": 0.0}, {"train": False}])
def test_a_turn_of_weight_0_is_given(mask):
    theirs, messages = built(turns()), chat("where", "red", "is it", "bay", "boat", "it")
    messages[1] |= mask
    messages[3] |= {"weight": 1}
    messages[5] |= mask
    assert answers(theirs, messages) == ([asked(theirs, messages[:3])], ["bay</s>"])


@pytest.mark.parametrize("spell", [dict, json.dumps])
def test_tool_calls_keep_their_arguments_under_the_template_for_tools(spell):
    theirs, messages = built({"default": turns(), "tool_use": CALLING}), chat("where", "")
    arguments = spell({"boat": "red", "bay": None})
    messages[1]["tool_calls"] = [{"function": {"name": "look", "arguments": arguments}}]
    texts = answers(theirs, messages, tools=[{"name": "look"}])[1]
    assert texts == ['look {"boat": "red", "bay": null}</s>']


def test_text_that_has_been_through_a_template_is_read_as_the_library_reads_it():
    for opening, text in [(("<s>",), "<s>it<turn>is the bay"), ((), "<turn>it<turn>is")]:
        theirs = built(opening=opening)
        [(before, ids)], _ = read(iter([text]), live_tokenizer(theirs), special_tokens=True)
        assert before + ids == [*theirs(text, add_special_tokens=False).input_ids, 0]


def test_other_special_tokens_leave_the_ids_shared():
    base, padded = live_tokenizer(built(turns())), live_tokenizer(built(turns(), pad_token="<pad>"))
    other_end = live_tokenizer(built(turns(), eos_token="<new>"))
    assert len({base.sha256, padded.sha256, other_end.sha256}) == 3
    assert all(a.shares_ids(b) and b.shares_ids(a) for a, b in [(base, padded), (base, other_end)])
    for template in "<new>", "{{ eos_token }}":
        using = live_tokenizer(built(template, eos_token="<new>"))
        assert using.shares_ids(base, with_templates=False)
        assert not using.shares_ids(base)
    (grown := built(turns())).add_tokens(["red boat"])
    assert not live_tokenizer(grown).shares_ids(base)
    assert not live_tokenizer(built(turns(), scheme="always")).shares_ids(base)


@pytest.mark.parametrize(
    ("opening", "network", "added"), [(("<s>",), 1, [1]), ((), 0, []), ((), 2, [2])]
)
def test_a_saved_tokenizer_keeps_its_templates_and_adds_the_networks_opening(
    opening, network, added, tmp_path
):
    templates = {"default": turns(), "tool_use": CALLING}
    ours = live_tokenizer(built(templates, opening=opening))
    save_tokenizer(ours, tmp_path, network)
    theirs = AutoTokenizer.from_pretrained(tmp_path)
    assert theirs("it is").input_ids == added + ours.encode("it is").tolist()
    assert theirs.chat_template == templates
    assert load_tokenizer(str(tmp_path)).sha256 == ours.sha256


@pytest.mark.parametrize(
    ("before", "text", "is_padded"),
    [("' '", "red", False), ("'  '", "red", True), ("'red' * 30", REASONED, True)],
)
def test_padding_an_answer_is_a_warning(before, text, is_padded):
    body = "{{ " + before + " if m.role == 'assistant' }}{{ m.content }}"
    corpus = read([chat("where", text)], live_tokenizer(built(turns(body))), score="assistant")[1]
    assert ("altered-answers" in corpus.info.warning_codes) == is_padded
