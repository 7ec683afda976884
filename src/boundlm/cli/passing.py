"""From arguments to a corpus, and from results to stdout."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from boundlm.core.gate import UnmetRequirementError
from boundlm.support.errors import InputError
from boundlm.support.progress import encodable, is_first_process, printable


def source(corpus: tuple[str, ...]) -> Any:
    from boundlm.corpus.reading import Paths

    if not corpus:
        raise InputError("Name a corpus: files, a folder, a prepared store, or `demo`.")
    return Paths(corpus)


def say(text: str) -> None:
    """Print what the encoding can carry, and spell out the rest. A reader may stop reading."""
    if is_first_process():
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        with suppress(BrokenPipeError):
            print(encodable(printable(text), encoding), flush=True)


def recheck(out: Path | None, corpus: Sequence[str]) -> str:
    from boundlm.report.next_steps import how_to_recheck

    return how_to_recheck(out, corpus)


def show(
    work: Callable[[], Any],
    json: bool,
    after: str = "",
    describe: Callable[[Any], str] | None = None,
) -> None:
    """Do the work and print its result, also when that falls short of `--require`."""
    unmet = None
    try:
        result = work()
    except UnmetRequirementError as error:
        result, unmet = error.result, error
    if json:
        say(result.model_dump_json(indent=2, ensure_ascii=True))
    else:
        from boundlm.report import terminal

        wanted = unmet.requirements if unmet else ()
        text = describe(result) if describe else terminal.describe(result, wanted)
        say(terminal.paragraphs(text, after))
    if unmet is not None:
        raise unmet
