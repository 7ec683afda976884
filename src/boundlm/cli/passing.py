"""From flags to keyword arguments, and from results to stdout."""

from dataclasses import asdict
from typing import Any

from boundlm.errors import InputError
from boundlm.progress import is_first_process, printable


def keywords(*groups: Any) -> dict[str, Any]:
    """The flags that were given. A count may be typed as 10,000 or 10_000."""
    given = {k: v for group in groups if group for k, v in asdict(group).items() if v is not None}
    for name in {"samples", "holdout"} & set(given):
        digits = given[name].replace(",", "").replace("_", "")
        if digits.removeprefix("-").isdecimal():
            given[name] = int(digits)
    if isinstance(given.get("samples"), str) and given["samples"] != "all":
        raise InputError(f"--samples takes a number or `all`, not {given['samples']!r}.")
    return given


def source(corpus: tuple[str, ...]) -> Any:
    from boundlm.ingest.sources import Paths

    if not corpus:
        raise InputError("Name a corpus: files, a folder, a prepared store, or `demo`.")
    return Paths(corpus)


def say(text: str) -> None:
    if is_first_process():
        print(printable(text))


def say_json(record: Any) -> None:
    say(record.model_dump_json(indent=2, ensure_ascii=True))


def show(record: Any, json: bool, after: str = "") -> None:
    from boundlm.report.terminal import describe

    if json:
        say_json(record)
    else:
        say("\n\n".join(filter(None, [describe(record), after])))
