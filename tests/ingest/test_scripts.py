"""The scripts that make the benchmark files, on small copies of their sources' layouts."""

import importlib
import json
import sys
from pathlib import Path

import pytest


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")

    def run(name, *arguments, **constants):
        module = importlib.import_module(name)
        for constant, value in constants.items():
            monkeypatch.setattr(module, constant, value)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        module.main()

    return run


def test_the_arxiv_files(script, tmp_path, save, read, texts_of):
    categories = ["cs.CL cs.CV", "cs.CV", "quant-ph", "cond-mat.mtrl-sci", "cs.CL", "hep-th"]
    paper = {"title": "On\n  tides", "abstract": "  Seas rise by 0.5 m, e.g. here. They\nfall.\n"}
    rows = [{**paper, "id": "2504.00001", "categories": each} for each in categories]
    rows += [{**rows[0], "id": old} for old in ("2412.00001", "hep-th/9901001", "0704.0001")]
    script("make_arxiv", save("a.json", "\n".join(map(json.dumps, rows))), tmp_path, ABSTRACTS=2)
    lead = "On tides\nSeas rise by 0.5 m, e.g. here."
    assert texts_of(read(tmp_path / "arxiv-leads.jsonl.xz")) == [lead] * 6
    assert texts_of(read(tmp_path / "arxiv-abstracts.parquet")) == [f"{lead} They fall."] * 2
    topics = read(tmp_path / "arxiv-topics.csv", label="label")
    assert (len(topics), topics.info.labels) == (4, ("language", "materials", "quantum", "vision"))


def test_the_samples(script, tmp_path, save, read, texts_of):
    rows = [{"url": "u", "title": str(number), "text": f"{number}\nends"} for number in range(2000)]
    source = save("shard.jsonl", "\n".join(map(json.dumps, rows)))
    script("make_sample", "openwebtext", tmp_path, source)
    drawn = [int(text.split()[0]) for text in texts_of(read(tmp_path / "openwebtext-1k.jsonl.xz"))]
    assert len(set(drawn)) == 1000
    assert 200 < sum(number < 1000 for number in drawn[:500]) < 300
    script("make_sample", "wikipedia", tmp_path, source)
    assert "7\n\n7\nends" in texts_of(read(tmp_path / "wikipedia-100k.parquet"))
