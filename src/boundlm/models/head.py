"""From logits to each target's log-probability and rank. Ties go to the lower token id."""

import math

import torch
from torch import Tensor

_ROWS = 512
_TILE = 512
_LOG2_E = 1 / math.log(2)


def score_logits(logits: Tensor, targets: Tensor, ranked: bool) -> tuple[Tensor, Tensor]:
    """Natural log-probabilities, and how many tokens come before each target (0 if not ranked)."""
    own = logits.gather(1, targets[:, None])
    ranks = torch.zeros_like(own[:, 0])
    if ranked:
        ranks = _ahead(logits, own, targets[:, None], first_id=0)
    return logits.log_softmax(1).gather(1, targets[:, None])[:, 0], ranks


def _ahead(logits: Tensor, own: Tensor, targets: Tensor, first_id: int) -> Tensor:
    # Comparing into floats is several times faster than summing booleans, and as exact.
    ids = torch.arange(first_id, first_id + logits.shape[1], device=logits.device).to(logits)
    tied = torch.eq(logits, own, out=torch.empty_like(logits))
    marks = torch.lt(ids, targets.to(logits), out=torch.empty_like(logits))
    return tied.mul_(marks).sum(1) + torch.gt(logits, own, out=marks).sum(1)


def _mass(tile: Tensor) -> tuple[Tensor, Tensor]:
    """A shift per row, and the sum of `exp(tile) * 2**shift`. It overwrites the tile."""
    shifts = tile.amax(1, keepdim=True).mul_(-_LOG2_E)
    # On some processors exp2 is three times as fast as exp.
    return shifts, torch.add(shifts, tile, alpha=_LOG2_E, out=tile).exp2_().sum(1, keepdim=True)


def score_in_tiles(
    features: Tensor, matrix: Tensor, bias: Tensor | None, targets: Tensor, ranked: bool
) -> tuple[Tensor, Tensor]:
    """`score_logits` of `features @ matrix.T + bias`, in pieces that stay in the CPU's cache.

    Rows are sorted by target, so a block's targets lie in a few tiles. Those go first: a target's
    logit must come from the same product as its rivals', or rounding would break ties for it.
    """
    log_probs, ranks = features.new_empty(len(targets)), features.new_empty(len(targets))
    vocabulary = len(matrix)
    buffer, marks = features.new_empty(2, _ROWS * _TILE)
    for rows in targets.argsort().split(_ROWS):
        block, wanted = features[rows], targets[rows, None]
        low = int(wanted[0]) // _TILE * _TILE
        high = min(vocabulary, (int(wanted[-1]) // _TILE + 1) * _TILE)
        tile = block @ matrix[low:high].T
        if bias is not None:
            tile += bias[low:high]
        own = tile.gather(1, wanted - low)
        counts = [_ahead(tile, own, wanted, low) if ranked else torch.zeros_like(own[:, 0])]
        masses = [_mass(tile)]
        for start in (*range(0, low, _TILE), *range(high, vocabulary, _TILE)):
            part = matrix[start : start + _TILE]
            size = len(block) * len(part)
            tile = torch.mm(block, part.T, out=buffer[:size].view(len(block), -1))
            if bias is not None:
                tile += bias[start : start + _TILE]
            if ranked:
                beats = torch.ge if start < low else torch.gt
                counts.append(beats(tile, own, out=marks[:size].view_as(tile)).sum(1))
            masses.append(_mass(tile))
        shifts, sums = (torch.cat(parts, 1).double() for parts in zip(*masses, strict=True))
        margins = sums.log() - shifts / _LOG2_E - own
        log_probs[rows], ranks[rows] = -margins.logsumexp(1).float(), torch.stack(counts).sum(0)
    return log_probs, ranks
