"""`boundlm evaluate` beside lm-evaluation-harness: whole commands, on the same documents."""

import argparse
import json
import lzma
import os
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

from timing import LEADS

DOCUMENTS = {"EleutherAI/pythia-14m": 2000, "HuggingFaceTB/SmolLM2-135M-Instruct": 500}
TASK = {
    "task": "leads",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": "leads.jsonl"}},
    "test_split": "test",
    "output_type": "loglikelihood_rolling",
    "doc_to_text": "",
    "doc_to_target": "text",
    "metric_list": [{"metric": "bits_per_byte"}],
}


def timed(command: list[str], folder: Path) -> tuple[float, float, str]:
    """Seconds on the clock and on the processors, and the output."""
    before = os.times()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    after = os.times()
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return after.elapsed - before.elapsed, sum(after[2:4]) - sum(before[2:4]), done.stdout


def compare(model: str, count: int, leads: Path, lm_eval: str, folder: Path) -> None:
    with lzma.open(leads, "rt", encoding="utf-8") as file:
        (folder / "leads.jsonl").write_text("".join(islice(file, count)), encoding="utf-8")
    (folder / "leads.yaml").write_text(json.dumps(TASK))
    ours = [sys.executable, "-m", "boundlm", "evaluate", model, "leads.jsonl", "--json"]
    theirs = [lm_eval, "--model", "hf", "--model_args", f"pretrained={model},dtype=float32"]
    theirs += ["--tasks", "leads", "--include_path", ".", "--batch_size", "16"]
    clock, processors, output = timed([*ours, "--device", "cpu"], folder)
    own = json.loads(output)["bounds"]["bits_per_byte"]["pooled_without_end"]
    others = timed([*theirs, "--device", "cpu", "--output_path", "out"], folder)
    results = json.loads(next(folder.glob("out/*/results_*.json")).read_text())["results"]
    print(f"{model}, {count:,} documents, float32")
    print(f"  boundlm {clock:7.1f} s  {own:.5f} bits per byte")
    print(f"  harness {others[0]:7.1f} s  {results['leads']['bits_per_byte,none']:.5f}")
    print(f"  {others[0] / clock:.1f}x as fast; {others[1] / processors:.1f}x by processor time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_folder", type=Path, help=f"holds {LEADS}")
    parser.add_argument("--lm-eval", default="lm_eval", help="the harness's command")
    parser.add_argument("--model", choices=DOCUMENTS, help="default: both")
    parser.add_argument("--documents", type=int)
    given = parser.parse_args()
    for name in [given.model] if given.model else DOCUMENTS:
        with tempfile.TemporaryDirectory() as scratch:
            size = given.documents or DOCUMENTS[name]
            compare(name, size, given.data_folder / LEADS, given.lm_eval, Path(scratch))
