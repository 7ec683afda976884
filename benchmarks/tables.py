"""Fitting and coding n-gram tables, against release 1 on the same prepared corpus.

Both count the same number of tokens and fit tables at the same prices, with no memory, experts or
network. `git worktree add FOLDER c958a40` gives release 1's source tree.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import boundlm

REPEATS = 3
"""The two take turns, each time in a new process, and the best time of each counts."""
RECIPE = {"minutes": 4, "tables": {"phrase_prices": [8, 1.8, 0.45]}, "network": {"use": "never"}}
PREPARE = "import boundlm, sys; boundlm.prepare(sys.argv[1], sys.argv[2], tokenizer=sys.argv[3])"
TRAIN = f"""
import boundlm, json, sys, time
store, out, tokenizer = sys.argv[1:]
# Imports and compiled loops are loaded first, on a corpus of a few words.
boundlm.train(["a few words"] * 40, out, recipe={RECIPE}, steps=0, force=True)
wall, cpu = time.perf_counter(), time.process_time()
boundlm.train(store, out, tokenizer=tokenizer, recipe={RECIPE}, steps=0, force=True)
last = json.loads(open(out + "/training.jsonl").readlines()[-1])
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
print(json.dumps([wall, cpu, last["bits"], last["bound"]]))
"""


def run_in(source: Path, script: str, *arguments: object) -> str:
    command = [sys.executable, "-c", script, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(source)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def compare(released: Path, corpus: str, tokenizer: str, scratch: Path) -> None:
    run_in(released, PREPARE, corpus, scratch / "store", tokenizer)
    sources = {"release 1": released, "now": Path(boundlm.__file__).parents[1]}
    rounds = [
        {
            name: json.loads(run_in(source, TRAIN, scratch / "store", scratch / name, tokenizer))
            for name, source in sources.items()
        }
        for _ in range(REPEATS)
    ]
    walls = []
    for name in sources:
        wall, cpu, bits, bound = min(found[name] for found in rounds)
        print(f"{name}: {wall:.1f} s ({cpu:.1f} s of CPU), {bits:,} bits, bound about {bound:.3f}")
        walls.append(wall)
    print(f"{walls[0] / walls[1]:.1f}x as fast")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release_1", type=Path, help="the folder that holds its src/")
    parser.add_argument("corpus", nargs="?", default="demo")
    parser.add_argument("--tokenizer", default="bytes")
    given = parser.parse_args()
    if not (given.release_1 / "src" / "boundlm").is_dir():
        parser.error(f"{given.release_1} holds no src/boundlm")
    with tempfile.TemporaryDirectory() as folder:
        compare(given.release_1.resolve() / "src", given.corpus, given.tokenizer, Path(folder))
