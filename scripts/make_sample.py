"""Make a benchmark file by drawing documents at random from a large public corpus.

    python scripts/make_sample.py openwebtext DATA_FOLDER hf:Skylion007/openwebtext
    python scripts/make_sample.py wikipedia DATA_FOLDER hf:wikimedia/wikipedia:20231101.en

A source is anything that boundlm reads, so a few downloaded shards will do in place of the whole
stream. OpenWebText is Gokaslan and Cohen's; Wikipedia's text is its contributors', under CC BY-SA.
The files have the form and number of documents of ours, but are other samples: our Wikipedia
articles average 340 GPT-2 tokens, with many stubs.
"""

import argparse
import heapq
import io
import json
import lzma
import random
from pathlib import Path

import pyarrow
import pyarrow.parquet

from boundlm.corpus.reading import Reading
from boundlm.corpus.tokenizer import ByteTokenizer
from boundlm.ingest.intake import Document, Intake
from boundlm.ingest.sources import origins_of, read_origins
from boundlm.support.errors import InputError
from boundlm.support.files import write_atomically

SAMPLES = {
    "openwebtext": ("openwebtext-1k.jsonl.xz", 1000, ()),
    "wikipedia": ("wikipedia-100k.parquet", 100_000, ("title", "text")),
}
"""The file, its number of documents, and the columns that make one."""


def save_texts(path: Path, texts: list[str]) -> None:
    if path.suffix == ".parquet":
        content = io.BytesIO()
        pyarrow.parquet.write_table(pyarrow.table({"text": texts}), content, compression="zstd")
        write_atomically(path, content.getvalue())
    else:
        lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
        write_atomically(path, lzma.compress(lines.encode()))
    print(f"{path.name}: {len(texts):,} documents")


def main() -> None:
    parser = argparse.ArgumentParser(description="Draw a benchmark file from a public corpus.")
    parser.add_argument("sample", choices=SAMPLES)
    parser.add_argument("data_folder", type=Path)
    parser.add_argument("source", nargs="+")
    given, rng = parser.parse_args(), random.Random(0)
    name, count, columns = SAMPLES[given.sample]
    intake = Intake(Reading(text=columns), ByteTokenizer(), is_tokenizer_named=False)
    try:
        parts = read_origins(origins_of(given.source, intake), intake)
        texts = (part.text for part in parts if isinstance(part, Document))
        # The smallest random keys are a uniform sample, in random order.
        drawn = heapq.nsmallest(count, texts, key=lambda _: rng.random())
    except InputError as error:
        parser.error(str(error))
    if "title" in columns:
        drawn = [text.replace("\n", "\n\n", 1) for text in drawn]
    save_texts(given.data_folder / name, drawn)


if __name__ == "__main__":
    main()
