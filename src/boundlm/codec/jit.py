"""The one way in which loops are compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit


def compiled(loop: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`njit` without the interpreter's lock. Its code is kept on disk if a folder will take it."""
    if loop is None:
        return partial(compiled, **options)
    try:
        return njit(loop, cache=True, nogil=True, **options)
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
        return njit(loop, nogil=True, **options)
