"""Preparing under a 2 GB cap on memory: growth below the limits, and refusal past them.

    python benchmarks/limits.py [NAME_PART]

Each case runs in a process of its own, with bytes as tokens. Its time is processor time and its
memory the growth of the peak, both without the imports. Linux only.
"""

import argparse
import json
import lzma
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet

from boundlm.corpus.reading import Reading
from boundlm.ingest.prepare import open_corpus
from boundlm.support.errors import InputError

CAP_BYTES = 2 * 10**9
SENTENCE = "The tide went out, and left the boats on the sand. "
TURN = {"role": "user", "content": SENTENCE}
Writer = Callable[[Path, int], object]


def repeated(start: str, middle: str, end: str = "") -> Writer:
    def write(path: Path, count: int) -> None:
        with lzma.open(path, "wt", preset=0) if path.suffix == ".xz" else path.open("w") as file:
            file.write(start)
            for done in range(0, count, 10_000):
                file.write(middle * min(10_000, count - done))
            file.write(end)

    return write


def parquet_rows(path: Path, count: int) -> None:
    texts = [f"{number} {SENTENCE}" for number in range(count)]
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), path)


def parquet_repeats(path: Path, count: int) -> None:
    texts = pyarrow.DictionaryArray.from_arrays(np.zeros(count, np.int32), [SENTENCE * 80_000])
    table = pyarrow.table({"text": texts})
    pyarrow.parquet.write_table(table, path, compression="zstd", store_schema=False)


ROW = json.dumps({"text": SENTENCE})
BELOW: dict[str, tuple[Writer, int]] = {
    "rows.jsonl": (repeated("", ROW + "\n"), 30_000),
    "rows.json": (repeated("[", ROW + ",", ROW + "]"), 30_000),
    "rows.csv": (repeated("text,n\n", f'"{SENTENCE}",1\n'), 30_000),
    "rows.parquet": (parquet_rows, 30_000),
    "one-document.json": (repeated('[{"text": "', SENTENCE, '"}]'), 30_000),
    "one-sequence.fasta": (repeated(">a\n", "MKVLA" * 12 + "\n"), 25_000),
    "turns.jsonl": (repeated('{"messages": [', json.dumps(TURN) + ",", '{"role": 0}]}'), 10_000),
}
PAST: dict[str, tuple[Writer, int]] = {
    "long-line.txt": (repeated("\U0001f30a", SENTENCE), 3_000_000),
    "open-quote.csv": (repeated('text,n\n"', SENTENCE + "\n"), 3_000_000),
    "open-quote.json": (repeated('[{"text": "\U0001f30a', SENTENCE), 3_000_000),
    "cells.csv": (repeated("text,n\na,1\n", "ab,"), 30_000_000),
    "values.jsonl": (repeated('{"text": "a", "x": [', "[[]],", "0]}"), 20_000_000),
    "depth.jsonl": (repeated('{"text": ', "["), 1_000_000),
    "blank-lines.jsonl.xz": (repeated("", "\n"), 200_000_000),
    "repeats.parquet": (parquet_repeats, 2000),
}


def peak_mb() -> float:
    # Unlike getrusage, this does not inherit the parent's peak.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def prepare_capped(path: Path) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    open_corpus(iter([SENTENCE]), None)  # Loads the compiled loops.
    start_s, start_mb, outcome = time.process_time(), peak_mb(), "read"
    try:
        open_corpus(path, None, Reading(duplicates="keep"))
    except InputError:
        outcome = "refused"
    print(json.dumps([outcome, time.process_time() - start_s, peak_mb() - start_mb]))


def measure(name: str, write: Writer, count: int) -> tuple[str, float, float]:
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, name), count)
        child = subprocess.run([sys.executable, __file__, "--file", path], capture_output=True)
    return ("CRASHED", 0, 0) if child.returncode else tuple(json.loads(child.stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", default="", help="only the cases whose name holds it")
    parser.add_argument("--file", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.file:
        return prepare_capped(given.file)
    for name, (write, count) in {**BELOW, **PAST}.items():
        if given.part in name:
            sizes = (count, 10 * count) if name in BELOW else (count,)
            results = ("{:<8}{:6.2f} s{:6.0f} MB".format(*measure(name, write, n)) for n in sizes)
            print(f"{name:<22}", "   ten times as large: ".join(results), flush=True)


if __name__ == "__main__":
    main()
