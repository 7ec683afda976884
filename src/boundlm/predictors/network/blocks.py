"""Windows end to end, in blocks of one shape. Only this file lets one row read another.

Kernels round by the shapes that they are given, and a hostile file can amplify rounding. So each
shape here depends on a token's position in its window, and on nothing else (docs/soundness.md).
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from boundlm.corpus.batches import Ints
from boundlm.support.errors import InputError

_LARGEST_NORM = 1e15
"""Under it no query times a key overflows, so a masked key gets a weight of exactly 0."""


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """From pinned memory, a copy does not wait for the work that a GPU still has queued."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def bands(rows: int, length: int) -> Iterator[tuple[int, int, int]]:
    """The positions from `low` to `high` attend together, for `slots` windows at a time."""
    low = 0
    while low < length:
        high = low + (32 if low < 64 else 64 if low < 256 else 128)
        yield low, high, max(1, rows // (2 * high))
        low = high


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None, cap: float | None
) -> Tensor:
    if cap is None:
        return functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    return ((scores / cap).tanh() * cap + mask).softmax(-1) @ value


class _Band(NamedTuple):
    keys: Tensor  # [calls, slots, high], as rows of `Block._joined`
    queries: Tensor  # [calls, slots, high - low]
    distances: Tensor  # [high - low, high], from each key to each query


class Block:
    """`rows` rows, of which the first hold the tokens at `positions` and the rest are padding."""

    def __init__(
        self, positions: Ints, rows: int, device: torch.device, before: "Block | None" = None
    ) -> None:
        self._positions, self._rows, self._device = positions, rows, device
        self.positions = self.padded(positions)[None]
        self._carried = int(positions[0])
        self._blank = self._carried + len(positions)
        self._earlier = iter(before._kept if before else ())
        self._kept: list[Tensor] = []
        self.attentions = 0
        self._norms: list[Tensor] = []
        self._masks: dict[int | None, list[Tensor]] = {}

    def padded(self, values: Ints) -> Tensor:
        return self._tensor(np.pad(values, (0, self._rows - len(values))))

    def _tensor(self, values: Ints) -> Tensor:
        return to_device(values, self._device)

    def _joined(self, x: Tensor) -> Tensor:
        """The first window's rows from earlier blocks, this block's tokens, and a row of zeros."""
        earlier = [next(self._earlier)] if self._carried else []
        joined = torch.cat([*earlier, x[: len(self._positions)], torch.zeros_like(x[:1])])
        self._kept.append(joined[self._blank - 1 - int(self._positions[-1]) : self._blank])
        return joined

    def looking_back(self, x: Tensor, steps: int) -> Tensor:
        """[rows, ...]: each row becomes the one `steps` before it in its window, or zeros."""
        own = np.arange(self._carried, self._blank)
        rows = np.where(self._positions >= steps, own - steps, self._blank)
        return self._joined(x).index_select(0, self.padded(rows))

    @cached_property
    def _plan(self) -> tuple[list[_Band], Tensor]:
        """Each band's calls, and where among all their results each row's is."""
        positions, carried = self._positions, self._carried
        firsts = np.union1d(0, np.flatnonzero(positions == 0))
        starts, ends = carried + firsts - positions[firsts], carried + np.append(firsts[1:], 0)
        ends[-1] = self._blank
        plan, results, done = [], np.zeros(self._blank + 1, np.int64), 0
        for low, high, slots in bands(self._rows, int(positions.max()) + 1):
            members = (ends - starts > low) & (positions[firsts] < high)
            if count := int(members.sum()):
                keys = np.full((-(-count // slots) * slots, high), self._blank)
                wanted = starts[members, None] + np.arange(high)
                keys[:count] = np.where(wanted < ends[members, None], wanted, self._blank)
                own = keys[:, low:]
                results[own.ravel()] = done + np.arange(own.size)
                done += own.size
                queries = np.where(own >= carried, own - carried, len(positions))
                distances = np.arange(low, high)[:, None] - np.arange(high)
                calls = (x.reshape(-1, slots, x.shape[1]) for x in (keys, queries))
                plan.append(_Band(*map(self._tensor, (*calls, distances))))
        return plan, self.padded(results[carried:-1])

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None,
        reach: int | None,
        cap: float | None = None,
    ) -> Tensor:
        """[rows, heads, head width] each. A query sees `reach` keys at most, up to its own."""
        plan, order = self._plan
        self.attentions += 1
        if reach not in self._masks:
            hidden = [(x.distances < 0) | (x.distances >= (reach or math.inf)) for x in plan]
            self._masks[reach] = [torch.where(x, -math.inf, 0.0).to(query) for x in hidden]
        query = torch.cat([query[: len(self._positions)], torch.zeros_like(query[:1])])
        key, value = self._joined(key), self._joined(value)
        norms = [torch.linalg.vector_norm(x) for x in (query, key, value)]
        self._norms += [*norms, norms[0] * abs(scale or 1)]
        if (sharing := query.shape[1] // key.shape[1]) > 1:
            key, value = key.repeat_interleave(sharing, 1), value.repeat_interleave(sharing, 1)
        results = []
        for band, mask in zip(plan, self._masks[reach], strict=True):
            operands = (
                x.index_select(0, rows.flatten()).unflatten(0, rows.shape).transpose(2, 3)
                for x, rows in ((query, band.queries), (key, band.keys), (value, band.keys))
            )
            for queries, keys, values in zip(*operands, strict=True):
                attended = _attention(queries, keys, values, mask, scale, cap)
                results.append(attended.transpose(1, 2).flatten(0, 1))
        return torch.cat(results).index_select(0, order)

    def check(self) -> None:
        if not torch.stack(self._norms).max() < _LARGEST_NORM:
            raise InputError(
                "The network's numbers are huge or not finite, so it cannot be scored."
            )
