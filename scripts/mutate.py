"""Make each slip in mutations.toml, one at a time, and check that a test notices it.

The slips are made in a copy of the source. Words narrow them to those whose file or text has one.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "boundlm"
_TESTS_FAILED = 1


def pytest_code(tests: str, words: str, slip: tuple[str, str, str] | None = None) -> int:
    with tempfile.TemporaryDirectory() as folder:
        # The copy keeps its files' times, and with them the compiled loops.
        copy = shutil.copytree(PACKAGE, Path(folder, "boundlm"))
        if slip:
            name, text, wrong = slip
            source = (copy / name).read_text(encoding="utf-8")
            (copy / name).write_text(source.replace(text, wrong, 1), encoding="utf-8")
        command = [sys.executable, "-m", "pytest", "-x", "-q", tests, "-k", words]
        settings = {**os.environ, "PYTHONPATH": folder}
        return subprocess.run(command, cwd=ROOT, env=settings, capture_output=True).returncode


def is_noticed(tests: str, name: str, text: str, wrong: str, words: str) -> bool:
    noticed = pytest_code(tests, words, (name, text, wrong)) == _TESTS_FAILED
    print("noticed" if noticed else "MISSED ", name, repr(text), flush=True)
    return noticed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--count", type=int, help="try only so many, drawn by --seed")
    parser.add_argument("--seed", default="0")
    asked = parser.parse_args()
    tables = tomllib.loads(Path(__file__).with_name("mutations.toml").read_text(encoding="utf-8"))
    slips = [(tests, *slip) for tests, table in tables.items() for slip in table["slips"]]
    for _, name, text, *_ in slips:
        if text not in (PACKAGE / name).read_text(encoding="utf-8"):
            sys.exit(f"{name} no longer has {text!r}. Bring mutations.toml up to date.")
    slips = [x for x in slips if any(word in x[1] + x[2] for word in asked.words)]
    slips = random.Random(asked.seed).sample(slips, min(asked.count or len(slips), len(slips)))
    words = {tests: {x[4] or "test" for x in slips if x[0] == tests} for tests, *_ in slips}
    with ThreadPoolExecutor(2) as pool:
        codes = pool.map(pytest_code, words, map(" or ".join, words.values()))
        if broken := [tests for tests, code in zip(words, codes, strict=True) if code]:
            sys.exit(f"{broken[0]} fails as it is, so a failure would show nothing.")
        noticed = list(pool.map(lambda slip: is_noticed(*slip), slips))
    print(f"{sum(noticed)} of {len(noticed)} slips were noticed.")
    sys.exit(not all(noticed))


if __name__ == "__main__":
    main()
