"""From logits to a row for each scored id: its log2-probability, its rank and the likeliest id."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from boundlm.core.claims.scores import TOP_K
from boundlm.predictors.devices import product

TILE_ROWS, _TILE_COLUMNS = 512, 2048
_EXACT_RANKS = max(TOP_K)
_BITS_PER_NAT = 1 / math.log(2)


def score_block(logits: Tensor, ids: Tensor) -> np.ndarray:
    own, columns = logits.gather(1, ids[:, None]), torch.arange(logits.shape[1]).to(ids)
    bits = logits.log_softmax(1).gather(1, ids[:, None]).cpu().double() * _BITS_PER_NAT
    ranks = torch.where(columns < ids[:, None], logits >= own, logits > own).sum(1)
    return np.column_stack([bits, ranks.cpu(), logits.argmax(1).cpu()])


def score_in_tiles(features: Tensor, head: nn.Linear, ids: Tensor) -> np.ndarray | None:
    """The same from a linear head on a CPU, in tiles of logits that never leave the cache.

    Ranking needs the true ids' logits beforehand. None if they then come out with other bits.
    """
    features, places = features * _BITS_PER_NAT, np.arange(len(ids))

    def logits(some: Tensor | slice) -> Tensor:
        bias = None if head.bias is None else head.bias[some] * _BITS_PER_NAT
        return product(features, head.weight[some], bias)

    own, true_ids = logits(ids).diagonal().numpy().copy(), ids.numpy()
    ranks, tiles = np.zeros_like(true_ids), []
    for start in range(0, len(head.weight), _TILE_COLUMNS):
        tile = logits(slice(start, start + _TILE_COLUMNS))
        values, columns = tile.numpy(), true_ids - start
        is_here = (columns >= 0) & (columns < tile.shape[1])
        if (values[is_here, columns[is_here]] != own[is_here]).any():
            return None
        best = values.argmax(1)
        top = values[places, best]
        rows = np.flatnonzero((top >= own) & (ranks < _EXACT_RANKS))
        some, bar = values[rows], own[rows, None]
        is_lower = np.arange(tile.shape[1]) < columns[rows, None]
        ranks[rows] += ((some > bar) | (some == bar) & is_lower).sum(1)
        total = tile.sub_(torch.from_numpy(top)[:, None]).exp2_().sum(1)
        tiles.append([start + best, top, total.numpy()])
    bests, tops, sums = np.array(tiles, np.float64).transpose(1, 0, 2)
    totals = np.logaddexp2.reduce(tops + np.log2(sums))
    return np.column_stack([own - totals, ranks, bests[tops.argmax(0), places]])
