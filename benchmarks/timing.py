"""What the benchmarks share."""

import argparse
import time
from collections.abc import Callable, Mapping
from pathlib import Path

LEADS = "arxiv-leads.jsonl.xz"


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best_seconds(contenders: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Taking turns spreads a change in the machine's load over all contenders."""
    rounds = [{name: seconds(work) for name, work in contenders.items()} for _ in range(repeats)]
    return {name: min(times[name] for times in rounds) for name in contenders}


def arguments(description: str | None, *files: str, repeats: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data_folder", type=Path, help=f"holds {' and '.join(files)}")
    parser.add_argument("--repeats", type=int, default=repeats, help="the best time counts")
    parser.add_argument("--device", help="default: the best here")
    given = parser.parse_args()
    for name in files:
        if not (given.data_folder / name).is_file():
            parser.error(f"{given.data_folder} holds no {name}")
    return given
