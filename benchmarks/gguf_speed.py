"""A GGUF file in boundlm and in llama.cpp's own llama-perplexity: the same losses, and the speed.

llama-perplexity must be on the PATH. It cuts one text into chunks and scores the second half of
each, so boundlm is given just those ids. Both times include loading the file.
"""

import argparse
import json
import lzma
import math
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from timing import LEADS, best_seconds

from boundlm.corpus.passages import Passage
from boundlm.engines.loading import open_engine

CHUNK = 512


def by_boundlm(gguf: Path, text: str, chunks: int, first_scored: int) -> float:
    engine = open_engine(gguf, device="cpu")
    opening = engine.tokenizer.conventions.opening
    ids = np.array([*opening, *engine.tokenizer.encode(text)][: chunks * CHUNK]).reshape(chunks, -1)
    ids[:, : len(opening)] = opening
    passages = [Passage(row, np.arange(CHUNK) >= first_scored) for row in ids]
    return -engine.predict(passages, ranked=True).log2_probs.mean()


def by_llama_perplexity(gguf: Path, text: str, chunks: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "text.txt")).write_text(text)
        command = ["llama-perplexity", "-m", gguf, "-f", file, "-c", CHUNK, "--chunks", chunks]
        command += ["-t", os.environ["OMP_NUM_THREADS"], "--no-warmup"]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    return math.log2(float(re.findall(r"PPL = ([\d.]+)", done.stdout + done.stderr)[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_folder", type=Path, help=f"holds {LEADS}")
    parser.add_argument("ggufs", type=Path, nargs="+")
    parser.add_argument("--chunks", type=int, default=16)
    parser.add_argument("--repeats", type=int, default=2, help="the best time counts")
    given = parser.parse_args()
    os.environ.setdefault("OMP_NUM_THREADS", str(os.cpu_count()))
    with lzma.open(given.data_folder / LEADS, "rt") as lines:
        text = "\n".join(json.loads(next(lines))["text"] for _ in range(30 * given.chunks))
    for gguf in given.ggufs:
        compare(gguf, text, given.chunks, given.repeats)


def compare(gguf: Path, text: str, chunks: int, repeats: int) -> None:
    bits: dict[str, float] = {}
    contenders = {
        "llama-perplexity": lambda: by_llama_perplexity(gguf, text, chunks),
        "boundlm": lambda: by_boundlm(gguf, text, chunks, CHUNK // 2 + 1),
        "boundlm, every token": lambda: by_boundlm(gguf, text, chunks, 1),
    }
    noting = {name: lambda n=name: bits.update({n: contenders[n]()}) for name in contenders}
    times = best_seconds(noting, repeats)
    print(f"{gguf.name}, {chunks} chunks of {CHUNK} tokens")
    for name, seconds in times.items():
        speed = times["llama-perplexity"] / seconds
        print(f"  {name:22}{bits[name]:8.4f} bits per token {seconds:7.1f} s {speed:6.2f}x")


if __name__ == "__main__":
    main()
