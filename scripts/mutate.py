"""Make each slip in mutations.toml, one at a time, and check that a test notices it.

It edits the source in place and puts it back, so run it in a checkout that nothing else is using.
Arguments narrow it to the slips whose file or text contains one of them.
"""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
_TESTS_FAILED = 1


def pytest_code(tests: str, words: str) -> int:
    command = [sys.executable, "-m", "pytest", "-x", "-q", tests, "-k", words]
    # Python would take a slip of the same size, made in the same second, for the original.
    settings = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run(command, cwd=ROOT, env=settings, capture_output=True).returncode


def is_noticed(tests: str, name: str, text: str, slip: str, words: str) -> bool:
    path = ROOT / "src" / "boundlm" / name
    source = path.read_text(encoding="utf-8")
    if text not in source:
        sys.exit(f"{name} no longer has {text!r}. Bring mutations.toml up to date.")
    try:
        path.write_text(source.replace(text, slip, 1), encoding="utf-8")
        return pytest_code(tests, words) == _TESTS_FAILED
    finally:
        path.write_text(source, encoding="utf-8")


if __name__ == "__main__":
    tables = tomllib.loads(Path(__file__).with_name("mutations.toml").read_text(encoding="utf-8"))
    noticed = []
    for tests, table in tables.items():
        wanted = sys.argv[1:] or [""]
        slips = [x for x in table["slips"] if any(part in x[0] + x[1] for part in wanted)]
        if slips and pytest_code(tests, " or ".join({x[3] or "test" for x in slips})):
            sys.exit(f"{tests} fails as it is, so a failure would show nothing.")
        for slip in slips:
            noticed.append(is_noticed(tests, *slip))
            print("noticed" if noticed[-1] else "MISSED ", slip[0], repr(slip[1]), flush=True)
    print(f"{sum(noticed)} of {len(noticed)} slips were noticed.")
    sys.exit(not all(noticed))
