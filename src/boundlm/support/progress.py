"""Progress bars and remarks, on stderr and from the first process only."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, cast


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot drive the terminal."""
    return "".join(x if x.isprintable() or x in "\n\t" else ascii(x)[1:-1] for x in text)


def encodable(text: str, encoding: str) -> str:
    """Spell out what a stream's encoding lacks, as that of a pipe on Windows may."""
    return text.encode(encoding, "backslashreplace").decode(encoding)


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


class _Stderr:
    """Nothing that is said here is worth a result: a closed or full stream is passed over."""

    @property
    def encoding(self) -> str:
        return getattr(sys.stderr, "encoding", None) or "utf-8"

    def isatty(self) -> bool:
        with suppress(AttributeError, ValueError):
            return sys.stderr.isatty()
        return False

    def write(self, text: str) -> None:
        with suppress(AttributeError, OSError, ValueError):
            sys.stderr.write(encodable(text, self.encoding))
            sys.stderr.flush()

    def flush(self) -> None:
        """Every write is flushed."""


def complain(text: str) -> None:
    """From any process."""
    _Stderr().write(printable(text) + "\n")


def remark(text: str) -> None:
    if is_first_process():
        complain(text)


@contextmanager
def progress_bar(title: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the amount done so far."""
    from rich import console, progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(file=cast(IO[str], _Stderr())),
        disable=not is_first_process(),
        refresh_per_second=2,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task(f"{printable(title):<22}", total=total)
        yield lambda done: bar.update(task, completed=done)
        bar.update(task, total=1, completed=1)


@contextmanager
def unlogged() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(level)
