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


def is_noticed(tests: str, name: str, text: str, slip: str, words: str) -> bool:
    path = ROOT / "src" / "boundlm" / name
    source = path.read_text(encoding="utf-8")
    if text not in source:
        sys.exit(f"{name} no longer has {text!r}. Bring mutations.toml up to date.")
    try:
        path.write_text(source.replace(text, slip, 1), encoding="utf-8")
        command = [sys.executable, "-m", "pytest", "-x", "-q", tests, "-k", words]
        # Python would take a slip of the same size, made in the same second, for the original.
        settings = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        code = subprocess.run(command, cwd=ROOT, env=settings, capture_output=True).returncode
    finally:
        path.write_text(source, encoding="utf-8")
    return code == _TESTS_FAILED


if __name__ == "__main__":
    tables = tomllib.loads(Path(__file__).with_name("mutations.toml").read_text(encoding="utf-8"))
    noticed = []
    for tests, table in tables.items():
        for name, text, slip, words in table["slips"]:
            if not sys.argv[1:] or any(part in name + text for part in sys.argv[1:]):
                noticed.append(is_noticed(tests, name, text, slip, words))
                print("noticed" if noticed[-1] else "MISSED ", name, repr(text), flush=True)
    print(f"{sum(noticed)} of {len(noticed)} slips were noticed.")
    sys.exit(not all(noticed))
