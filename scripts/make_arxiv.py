"""Make the three arXiv benchmark files from arXiv's metadata (CC0).

    python scripts/make_arxiv.py arxiv-metadata-oai-snapshot.json DATA_FOLDER

Download the snapshot from https://www.kaggle.com/datasets/Cornell-University/arxiv. The files
have the form and size of ours, but are another sample, so figures will differ a little.

    arxiv-leads.jsonl.xz      118,022 papers: the title and the abstract's first sentence
    arxiv-abstracts.parquet   the first 20,000 of them: the title and the whole abstract
    arxiv-topics.csv          16,000 titles, 4,000 in each of four primary categories
"""

import argparse
import csv
import io
import json
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from make_sample import save_texts

from boundlm.support.files import write_atomically

LEADS, ABSTRACTS, TITLES_PER_TOPIC = 118_022, 20_000, 4000
MONTHS = ("2503", "2607")
"""The first and the last, as identifiers spell them: after GPT-2's and Pythia's training data."""
TOPICS = {
    "cs.CL": "language",
    "cs.CV": "vision",
    "quant-ph": "quantum",
    "cond-mat.mtrl-sci": "materials",
}
SENTENCE_END = re.compile(r"(?<=[.!?]) (?=[A-Z])")


class Paper(NamedTuple):
    title: str
    abstract: str
    category: str


def papers(snapshot: Path) -> Iterator[Paper]:
    with snapshot.open(encoding="utf-8") as file:
        for row in map(json.loads, filter(str.strip, file)):
            # Older identifiers, such as hep-th/9901001, sort after every month.
            if MONTHS[0] <= row["id"][:4] <= MONTHS[1]:
                title, abstract = (" ".join(row[key].split()) for key in ("title", "abstract"))
                yield Paper(title, abstract, row["categories"].split()[0])


def topics_table(shuffled: list[Paper], rng: random.Random) -> str:
    titles = {
        name: [p.title for p in shuffled if p.category == key] for key, name in TOPICS.items()
    }
    count = min(TITLES_PER_TOPIC, *map(len, titles.values()))
    rows = [(title, name) for name in titles for title in titles[name][:count]]
    rng.shuffle(rows)
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows([("text", "label"), *rows])
    print(f"arxiv-topics.csv: {len(rows):,} documents")
    return table.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description="Make the three arXiv benchmark files.")
    parser.add_argument("snapshot", type=Path)
    parser.add_argument("data_folder", type=Path)
    given, rng = parser.parse_args(), random.Random(0)
    if not given.snapshot.is_file():
        parser.error(f"there is no file {given.snapshot}")
    if not (shuffled := list(papers(given.snapshot))):
        parser.error("the snapshot has no paper from March 2025 or later: download a newer one")
    rng.shuffle(shuffled)
    leads = [f"{p.title}\n{SENTENCE_END.split(p.abstract)[0]}" for p in shuffled[:LEADS]]
    save_texts(given.data_folder / "arxiv-leads.jsonl.xz", leads)
    abstracts = [f"{p.title}\n{p.abstract}" for p in shuffled[:ABSTRACTS]]
    save_texts(given.data_folder / "arxiv-abstracts.parquet", abstracts)
    write_atomically(given.data_folder / "arxiv-topics.csv", topics_table(shuffled, rng))


if __name__ == "__main__":
    main()
