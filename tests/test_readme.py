"""The README and the four jobs run as they are written, on small files and tiny models."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from sources import write_lines
from tiny_bases import WORDS, tiny_base, word_documents

from boundlm.cli import exit_code
from boundlm.predictors.pretrained.families import ENFORCED
from boundlm.training.recipe import Recipe, recipe_names

ROOT = Path(__file__).parents[1]
READINGS = {
    "README.md": 6,
    "docs/fine-tuning.md docs/evaluating.md": 10,
    "docs/scores.md": 4,
    "docs/paper.md docs/sublora.md": 6,
}
"""Pages that share a folder, with the number of commands and examples that they run."""
BASE = "EleutherAI/pythia-14m"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the pages ask a reader to bring. A folder of a Hub model's name stands in for it."""
    folder = tmp_path_factory.mktemp("manual")
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|endoftext|>"}
    for name in (BASE, "my-model", "openai-community/gpt2"):
        saved = tiny_base(folder / name, "gpt_neox")
        (saved / "tokenizer_config.json").write_text(json.dumps(settings))
    write_lines(folder / "train.jsonl", word_documents(1000, words=WORDS[:3]))
    write_lines(folder / "unseen.jsonl", word_documents(150, seed=1, words=WORDS[:3]))
    write_lines(folder / "pages.jsonl", word_documents(60))
    for name, every in (("new", 5), ("old", 2)):
        shared = {"filter": "none", "metrics": ["acc"], "doc_hash": ""}
        rows = [{"doc_id": i, "acc": float(i % every > 0), **shared} for i in range(100)]
        (folder / f"samples_{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return folder


def run_command(line):
    # The stand-ins for public models are local, and no result may depend on the clock.
    program, *words = shlex.split(re.sub(r"--require base=\S+", "", line), comments=True)
    if words[0] == "verify":
        words += ["--allow", "local-base", "--allow", "local-tokenizer", "--allow", "local-model"]
    elif words[0] == "run":
        words += ["--steps", "16" if "--base" in words else "1"]
    assert program == "boundlm" and exit_code(words) == 0, line


@pytest.mark.parametrize("pages", READINGS)
def test_a_pages_commands_and_examples_succeed(pages, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    text, count = "".join((ROOT / page).read_text("utf-8") for page in pages.split()), 0
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, {})
            count += 1
            continue
        for line in block.replace("\\\n", "").splitlines():
            if not line.startswith(("pip ", "make ")):
                run_command(line)
                count += 1
    assert count == READINGS[pages]


@pytest.mark.parametrize("page", " ".join(READINGS).split())
def test_the_first_pages_need_no_glossary(page):
    shown = re.sub(r"\]\(.*?\)", "", (ROOT / page).read_text("utf-8"))
    words = "rung|ladder|message|memory|expert|trunk|tier|router|engine|store|preamble"
    assert re.findall(rf"\b(?:{words})s?\b", shown, re.IGNORECASE) == []


def test_the_reference_lists_every_recipe_and_key():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    keys = []
    for name, value in Recipe(replay={}).model_dump().items():
        keys += [f".{key}" for key in value] if isinstance(value, dict) else [f"`{name}"]
    names = [f"`{name}" for name in recipe_names()]
    assert [word for word in keys + names if f"{word}`" not in reference] == []


def test_the_manual_lists_the_bases_that_can_be_tuned():
    listed = re.search(
        "`model_type` is(.*?)Any other", (ROOT / "docs/fine-tuning.md").read_text(), re.S
    )
    assert sorted(re.findall(r"`(\w+)`", listed[1])) == sorted(ENFORCED)


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles]
