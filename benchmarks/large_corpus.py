"""The default on 5 million distinct documents and 200 million tokens: minutes, memory, subsampling.

Each document is a few words, drawn from the pairs of words in the bundled corpus. This needs 1.5 GB
of temporary disk space, and Linux to tell allocated memory from mapped files.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from large_store import measured

from boundlm.ingest.prepare import open_corpus

MEAN_LENGTH, AT_ONCE, MOST_WORDS = 40, 100_000, 16


def documents(count: int) -> Iterator[str]:
    """Walks of a Markov chain over words. Repeats are drawn again."""
    demo = np.asarray(open_corpus("demo", None).tokens)
    words = np.where(demo < 256, demo, 32).astype(np.uint8).tobytes().decode().split()
    spellings, ids = np.unique(np.array(words, object), return_inverse=True)
    followers, counts = np.roll(ids, -1)[np.argsort(ids, kind="stable")], np.bincount(ids)
    firsts, sizes = np.cumsum(counts) - counts, np.array([len(word) + 1 for word in spellings])
    random, seen = np.random.default_rng(0), set()
    while True:
        walks = [random.choice(ids, AT_ONCE)]
        for _ in range(MOST_WORDS - 1):
            walks.append(followers[firsts[walks[-1]] + random.integers(counts[walks[-1]])])
        chosen = np.column_stack(walks)
        wanted = random.integers(MEAN_LENGTH - 13, MEAN_LENGTH + 7, (AT_ONCE, 1))
        lengths = 1 + (np.cumsum(sizes[chosen], axis=1) < wanted).sum(axis=1)
        for row, length in zip(spellings[chosen].tolist(), lengths.tolist(), strict=True):
            if hash(text := " ".join(row[:length])) not in seen:
                seen.add(hash(text))
                yield text
                if len(seen) == count:
                    return


def main(folder: Path, count: int, minutes: float) -> None:
    with (folder / "corpus.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps({"text": text}) + "\n" for text in documents(count))
    taken, memory = measured("prepare", folder / "corpus.jsonl", "--out", folder / "store")
    print(f"prepare: {taken:.0f} s, {memory:.2f} GB")
    taken, memory = measured("run", folder / "store", "--minutes", minutes, "--out", folder / "run")
    certificate = json.loads((folder / "run" / "certificate.json").read_text(encoding="utf-8"))
    corpus, line = certificate["corpus"], certificate["bounds"]["bits_per_token"]
    print(f"{corpus['documents']:,} documents, {corpus['tokens']:,} tokens")
    print(f"run: {taken / 60:.1f} of {minutes:g} minutes, {memory:.2f} GB")
    print(f"bound {line['bound']:.3f}, of which subsampling {line['gap']['subsampling']:.3f}")
    taken, memory = measured("verify", folder / "run", folder / "store")
    print(f"verified in {taken / 60:.1f} minutes, {memory:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=5_000_000)
    parser.add_argument("--minutes", type=float, default=10)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), given.documents, given.minutes)
