"""Compiled loops on all cores. They release the interpreter's lock, so plain threads will do."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import torch

from boundlm.corpus.batches import Ints

_LEAST_PER_THREAD = 4096
_Result = TypeVar("_Result")


def in_parallel(loop: Callable[..., None], edges: Ints | int, *arguments: object) -> None:
    """Call `loop(start, stop, *arguments)` on stretches that together cover a range.

    The range is cut only at `edges`, which include both ends, or anywhere if given its length.
    """
    size = edges if isinstance(edges, int) else int(edges[-1])
    threads = max(1, min(torch.get_num_threads(), size // _LEAST_PER_THREAD))
    cuts = np.arange(threads + 1) * size // threads
    if not isinstance(edges, int):
        cuts = edges[np.searchsorted(edges, cuts)]
    if threads == 1:
        loop(0, size, *arguments)
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda ends: loop(*ends, *arguments), pairwise(cuts.tolist())))


def in_threads(work: Callable[..., _Result], *columns: Iterable[Any]) -> list[_Result]:
    """`map`, for work that is spent in compiled loops."""
    if torch.get_num_threads() == 1:
        return list(map(work, *columns))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(work, *columns))
