"""The README and the tutorials run as they are written, on small files and tiny models."""

import contextlib
import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import torch
from sources import write_lines
from tiny_bases import END_OF_TEXT, WORDS, tiny_base, tiny_model, word_documents

from boundlm.cli import exit_code
from boundlm.predictors.pretrained.families import ENFORCED

ROOT = Path(__file__).parents[1]
PAGES = {"README.md": 7, "docs/evaluating.md": 6, "docs/fine-tuning.md": 7, "docs/paper.md": 5}
"""With the number of commands that each must at least have."""
NOT_OURS = ("pip", "make", "lm_eval", "python benchmarks/")
BASE, CHAT_BASE = "EleutherAI/pythia-14m", "HuggingFaceTB/SmolLM2-135M-Instruct"
TUNING = ["run", "notes.jsonl", "--base", BASE, "--out"]
"""Two pages have this command, and require it to learn. It runs once, with the files."""
TEMPLATE = (
    "{% for turn in messages %}{{ 'w20' if turn.role == 'user' else 'w21' }} {{ turn.content }}"
    "<|endoftext|>{% endfor %}{% if add_generation_prompt %}w21 {% endif %}"
)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def save_adapter(folder, texts):
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(0)
    model = get_peft_model(tiny_model("gpt_neox"), LoraConfig(r=4, target_modules="all-linear"))
    ids = torch.tensor([[END_OF_TEXT, *map(WORDS.index, text.split()[:12])] for text in texts])
    optimiser = torch.optim.Adam([x for x in model.parameters() if x.requires_grad], lr=0.05)
    for _ in range(10):
        model(input_ids=ids, labels=ids).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    model.peft_config["default"].base_model_name_or_path = BASE
    model.save_pretrained(folder, save_embedding_layers=False)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Every file that the pages name. A folder of a Hub model's name stands in for it."""
    folder, texts = tmp_path_factory.mktemp("manual"), word_documents(60)
    tiny_base(folder / BASE, "gpt_neox")
    tiny_base(folder / CHAT_BASE, "llama")
    settings = {"eos_token": "<|endoftext|>", "chat_template": TEMPLATE}
    (folder / CHAT_BASE / "tokenizer_config.json").write_text(json.dumps(settings))
    for name in ("distilbert/distilgpt2", "openai-community/gpt2"):
        tiny_base(folder / name)
    save_adapter(folder / "my-adapter", texts[:40])
    write_lines(folder / "notes.jsonl", word_documents(2000, words=WORDS[:2]))
    write_lines(folder / "train.jsonl", texts[:40])
    write_lines(folder / "pages.jsonl", texts)
    for name in ("unseen.jsonl", "leads.jsonl"):
        write_lines(folder / name, word_documents(40, seed=1))
    write_rows(folder / "pairs.jsonl", [{"prompt": "w9", "completion": x} for x in texts[:30]])
    asked = {"role": "user", "content": "w9"}
    chats = [{"messages": [asked, {"role": "assistant", "content": x}]} for x in texts[:30]]
    write_rows(folder / "chats.jsonl", chats)
    for name, every in (("new", 5), ("old", 2)):
        shared = {"filter": "none", "metrics": ["acc"], "doc_hash": ""}
        rows = [{"doc_id": i, "acc": float(i % every > 0), **shared} for i in range(100)]
        write_rows(folder / f"samples_{name}.jsonl", rows)
    with contextlib.chdir(folder):
        assert exit_code([*TUNING, "tuned", "--steps", "30"]) == 0
    return folder


def run_command(words, monkeypatch):
    if words[0] == "python":
        sources = ["pages.jsonl" if word.startswith("hf:") else word for word in words[2:]]
        monkeypatch.setattr(sys, "argv", [words[1], *sources])
        runpy.run_path(str(ROOT / words[1]), run_name="__main__")
        return
    assert words[0] == "boundlm"
    if words[1:-1] == TUNING:
        shutil.copytree("tuned", words[-1])
    else:
        allowed = ["--allow", "local-base", "--allow", "local-tokenizer"] * (words[1] == "verify")
        assert exit_code([*words[1:], *allowed, *["--steps", "1"] * (words[1] == "run")]) == 0, (
            words
        )


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_commands_and_examples_succeed(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    text, count = (ROOT / page).read_text("utf-8"), 0
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, {})
            continue
        for line in block.replace("\\\n", "").splitlines():
            if not line.startswith(NOT_OURS):
                # The folders that stand in for public models are local.
                local = re.sub(r"--require base=\S+", "", line)
                run_command(shlex.split(local, comments=True), monkeypatch)
                count += 1
    assert count >= PAGES[page]


def test_the_manual_lists_the_bases_that_can_be_tuned():
    listed = re.search(
        "`model_type` is(.*?)Any other", (ROOT / "docs/fine-tuning.md").read_text(), re.S
    )
    assert sorted(re.findall(r"`(\w+)`", listed[1])) == sorted(ENFORCED)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles]
