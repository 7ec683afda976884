"""Kill `run --force` at random moments, and check that what is left is whole, or can be resumed.

Half of the kills wait for publishing to begin, since it is too brief for chance to hit.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import boundlm

RECIPE = {"extends": "default", "network": {"use": "never"}}
RESULT = ("model.blm", "certificate.json", "scores.npz", "report.html", "training.json")


def run(corpus: Path, out: Path, holdout: int, **options: bool) -> None:
    boundlm.run(corpus, out, recipe=RECIPE, steps=0, holdout=holdout, **options)


def result(folder: Path) -> dict[str, bytes | None]:
    paths = [folder / name for name in (*RESULT, "notes.txt")]
    return {path.name: path.read_bytes() if path.exists() else None for path in paths}


def killed_run(corpus: Path, out: Path, after: str | None, seconds: float) -> tuple[bool, float]:
    """Whether the kill came in time, and how long the run lasted once `after` was in its folder."""
    process = multiprocessing.get_context("fork").Process(
        target=run, args=(corpus, out, 100), kwargs={"force": True}
    )
    process.start()
    while after and process.is_alive() and not any(out.glob(after)):
        time.sleep(1e-4)
    started = time.perf_counter()
    process.join(seconds)
    process.kill()
    process.join()
    return process.exitcode != 0, time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    kills, draw, seen = parser.parse_args().kills, random.Random(0), Counter[str]()
    os.environ["OMP_NUM_THREADS"] = "1"  # Threads do not survive a fork.
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        corpus, out = home / "corpus.txt", home / "runs" / "run"
        words = [f"w{number}" for number in range(20)]
        corpus.write_text("".join(" ".join(draw.choices(words, k=8)) + "\n" for _ in range(600)))
        run(corpus, home / "old", 10)
        (home / "old" / "notes.txt").write_text("the user's own")

        def attempt(after: str | None, seconds: float) -> tuple[bool, float]:
            shutil.rmtree(out.parent, ignore_errors=True)
            shutil.copytree(home / "old", out)
            return killed_run(corpus, out, after, seconds)

        moments = {"at any moment": None, "while publishing": ".boundlm-draft"}
        spans = {name: attempt(after, 600)[1] for name, after in moments.items()}
        whole = {"old": result(home / "old"), "new": result(out)}
        while seen.total() < kills:
            name = list(moments)[seen.total() % 2]
            if not attempt(moments[name], draw.uniform(0, spans[name]))[0]:
                continue
            left = next((age for age in whole if result(out) == whole[age]), "MIXED")
            can_resume = (out / "unfinished" / "checkpoint.npz").exists()
            if (out / "certificate.json").exists():
                boundlm.verify(out, corpus)
            elif can_resume:
                left = "unfinished"
            seen[f"{name}: {left}"] += 1
            run(corpus, out, 100, **{"resume" if can_resume else "force": True})
            assert result(out)["model.blm"] == whole["new"]["model.blm"]
            assert [path.name for path in out.glob(".*")] == [".boundlm-files.json"]
    for outcome, count in sorted(seen.items()):
        print(f"{count:3} killed {outcome}")
    sys.exit(any("MIXED" in outcome for outcome in seen))


if __name__ == "__main__":
    main()
