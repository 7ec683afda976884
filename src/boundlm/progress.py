"""Progress bars and remarks, on stderr and from the first process only."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot drive the terminal."""
    return "".join(
        char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text
    )


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def remark(text: str) -> None:
    if is_first_process():
        print(printable(text), file=sys.stderr)


@contextmanager
def progress_bar(title: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the amount done so far."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    with Progress(
        *columns,
        console=Console(stderr=True),
        disable=not is_first_process(),
        refresh_per_second=2,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(f"{printable(title):<22}", total=total)
        yield lambda done: bar.update(task, completed=done)
        bar.update(task, total=1, completed=1)
