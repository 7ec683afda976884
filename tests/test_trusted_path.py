"""docs/contributing.md lists all that a certificate rests on, and says how much that is."""

import re
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src" / "boundlm"
SECTION = (
    (ROOT / "docs/contributing.md").read_text(encoding="utf-8").split("## The trusted path")[1]
)
ROWS = re.findall(r"^\| \d+ \| .*? \| (`.*`) \| ([\d,]+) \|$", SECTION, re.MULTILINE)


def files_of(cell):
    """`folder/{a,b}` stands for folder/a.py and folder/b.py."""
    for folder, names in re.findall(r"`([\w/]*)\{(.*?)\}`", cell):
        yield from (SOURCE / folder / f"{name.strip()}.py" for name in names.split(","))


def test_the_list_is_all_that_verification_imports():
    graph = grimp.build_graph("boundlm", cache_dir=None)
    start = "boundlm.core.certificate.verification"
    reached = (
        SOURCE.parent / name.replace(".", "/")
        for name in {start, *graph.find_upstream_modules(start)}
    )
    listed = [path for cell, _ in ROWS for path in files_of(cell)]
    assert sorted(listed) == sorted(
        path.with_suffix(".py") for path in reached if not path.is_dir()
    )


def test_the_sizes_are_within_a_tenth():
    for cell, stated in ROWS:
        lines = sum(path.read_bytes().count(b"\n") for path in files_of(cell))
        assert int(stated.replace(",", "")) == pytest.approx(lines, rel=0.1), cell
