"""Work on all cores. Compiled loops release the interpreter's lock, so plain threads will do."""

import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numba.core.config import NUMBA_NUM_THREADS  # type: ignore[attr-defined]

from boundlm.corpus.batches import Ints

_LEAST_PER_THREAD = 4096
_Result = TypeVar("_Result")


def _thread_count() -> int:
    """As many as torch would use, without loading it for that."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return (asked.isdecimal() and int(asked)) or NUMBA_NUM_THREADS


def in_threads(work: Callable[..., _Result], *columns: Iterable[Any]) -> list[_Result]:
    """`map`, for work that is spent in compiled loops."""
    tasks = list(zip(*columns, strict=True))
    if (threads := min(_thread_count(), len(tasks))) <= 1:
        return [work(*task) for task in tasks]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda task: work(*task), tasks))


def in_parallel(loop: Callable[..., None], edges: Ints | int, *arguments: object) -> None:
    """Call `loop(start, stop, *arguments)` on stretches that together cover a range.

    The range is cut only at `edges`, which include both ends, or anywhere if given its length.
    """
    size = edges if isinstance(edges, int) else int(edges[-1])
    threads = max(1, min(_thread_count(), size // _LEAST_PER_THREAD))
    cuts = np.arange(threads + 1) * size // threads
    if not isinstance(edges, int):
        cuts = edges[np.searchsorted(edges, cuts)]
    in_threads(lambda ends: loop(*ends, *arguments), pairwise(cuts.tolist()))
