"""The README's examples run as they are written, on small files of the names that they use."""

import re
import shlex
from pathlib import Path

import pytest
from sources import write_lines
from tiny_bases import WORDS, tiny_base, word_documents

from boundlm.cli import exit_code

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
BASE = "EleutherAI/pythia-14m"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "notes.jsonl", word_documents(40))
    rows = [f"{text},good" for text in word_documents(20)]
    rows += [f"{text},bad" for text in word_documents(20, words=WORDS[8:16])]
    (tmp_path / "reviews.csv").write_text("\n".join(["text,verdict", *rows]))
    return tmp_path


def test_the_commands_succeed(files):
    tiny_base(files / "base")
    lines = [line for block in blocks("sh") for line in block.splitlines()]
    commands = [line.replace(BASE, "base") for line in lines if line.startswith("boundlm ")]
    assert len(commands) >= 4
    for command in commands:
        assert exit_code(shlex.split(command, comments=True)[1:]) == 0, command


def test_the_python_example_prints_a_bound(files, capsys):
    (example,) = blocks("python")
    exec(example, {})
    assert 0 < float(capsys.readouterr().out.splitlines()[0]) < 9


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *(ROOT / "docs").glob("*.md")], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles]
