"""Time and memory of `prepare` and `certify` on 10 million and on 1 billion tokens, and of --help.

The stores repeat the bundled corpus's documents, so their bounds mean nothing. This needs 4.3 GB
of temporary disk space, and Linux to tell allocated memory from mapped files.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import boundlm
from boundlm.ingest.prepare import open_corpus

SIZES = (10**7, 10**9)
MODELS = {
    "a network alone": {"extends": "sublora", "tables": {"frequencies": False}},
    "tables and a network": {"extends": "default", "minutes": 0.2},
}


def measured(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak anonymous memory, in GB, of one command."""
    command = [sys.executable, "-m", "boundlm", *map(str, arguments)]
    start, peak_kb = time.perf_counter(), 0
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak_kb = max(peak_kb, int(found[1]))
        time.sleep(0.01)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak_kb * 1024 / 1e9


def write_tokens(path: Path, size: int) -> None:
    tokens = np.asarray(open_corpus("demo", None).tokens)
    with path.open("wb") as file:
        for start in range(0, size, len(tokens)):
            tokens[: size - start].tofile(file)


def main(folder: Path) -> None:
    print(f"--help: {min(measured('--help')[0] for _ in range(5)):.2f} s")
    for size in SIZES:
        write_tokens(folder / "tokens.bin", size)
        flags = "--tokenizer", "bytes", "--out", folder / str(size)
        taken, memory = measured("prepare", folder / "tokens.bin", *flags)
        print(f"prepare, {size:,} tokens: {taken:.1f} s, {memory:.2f} GB")
    for name, recipe in MODELS.items():
        model = boundlm.train("demo", folder / name, recipe=recipe, steps=20)
        small, large = (
            measured("certify", model, folder / str(size), "--samples", 10_000) for size in SIZES
        )
        print(f"certify {name}: {small[0]:.1f} s and {large[0]:.1f} s", end=", ")
        print(f"{large[0] / small[0]:.2f}x; {small[1]:.2f} GB and {large[1]:.2f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
