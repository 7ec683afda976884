"""From rows of logits to log-probabilities and ranks. Ties go to the lower token id.

A row's largest logit is subtracted in float32, and the results are the model's logits. Their
normaliser errs upward, so the probabilities sum to at most 1.
"""

import math

import numpy as np
import torch
from torch import Tensor

from boundlm.bounds.betting import Floats
from boundlm.codec.jit import compiled
from boundlm.corpus.batches import Ints
from boundlm.support.errors import InputError

ALLOWANCE_NATS = 2.0**-22
"""More than `exp_below_zero` can fall short by."""
_UNITS = 2.0**41
"""Terms are summed as integers. Up to 2**21 of them fit in 63 bits."""
_KEY_OF_MINUS_INFINITY = -0x7F800001
_f32 = np.float32


@compiled(inline="always")
def exp_below_zero(x: np.float32) -> np.float32:
    """Plain float32 arithmetic, which vectorises and gives the same bits on any machine."""
    x = _f32(-87) if x < _f32(-87) else x
    # Adding 1.5 * 2**23 rounds to an integer, and leaves that in the low bits.
    rounded = x * _f32(1.442695041) + _f32(12582912)
    twos = rounded - _f32(12582912)
    # ln 2 in two parts, the first so short that its product is exact.
    rest = (x - twos * _f32(0.693359375)) + twos * _f32(2.12194440e-4)
    series = _f32(1 / 120) + rest * (_f32(1 / 720) + rest * _f32(1 / 5040))
    series = _f32(1 / 2) + rest * (_f32(1 / 6) + rest * (_f32(1 / 24) + rest * series))
    power = np.int32((_f32(rounded).view(np.int32) + 127) << 23).view(_f32)
    return (_f32(1) + (rest + rest * rest * series)) * power


@compiled
def _normaliser(row: np.ndarray, terms: np.ndarray) -> tuple[np.float32, float]:
    """The largest logit, and the log-normaliser once it is subtracted: NaN after NaN or +inf."""
    # With a negative float's other bits flipped, floats sort as integers, and that vectorises.
    bits, low, high = row.view(np.int32), np.int32(2**31 - 1), np.int32(-(2**31))
    for index in range(len(bits)):
        key = np.int32(bits[index] ^ (bits[index] >> 31 & 0x7FFFFFFF))
        low, high = min(low, key), max(high, key)
    top = np.int32(high ^ (high >> 31 & 0x7FFFFFFF)).view(_f32)
    if low < _KEY_OF_MINUS_INFINITY or not math.isfinite(top):
        return top, np.nan
    for index in range(len(row)):
        terms[index] = exp_below_zero(row[index] - top)
    total = np.int64(len(row))  # Each term is rounded up.
    for index in range(len(row)):
        total += np.int64(terms[index] * _f32(_UNITS))
    return top, math.log(total / _UNITS) + ALLOWANCE_NATS


@compiled
def _on_cpu(logits: np.ndarray, rows: Ints, tokens: Ints, bars: Floats) -> tuple[Floats, Ints]:
    log_probs, counts = np.empty(len(rows)), np.zeros(len(rows), np.int64)
    terms, top, normaliser = np.empty(logits.shape[1], _f32), _f32(0), 0.0
    for index in range(len(rows)):
        row, token = logits[rows[index]], tokens[index]
        if index == 0 or rows[index] != rows[index - 1]:
            top, normaliser = _normaliser(row, terms)
        log_probs[index] = (row[token] - top) - normaliser
        bar, count = log_probs[index] if math.isnan(bars[index]) else bars[index], 0
        if bar < np.inf:
            lower, higher = row[:token], row[token + 1 :]
            for other in range(len(lower)):
                count += (lower[other] - top) - normaliser >= bar
            for other in range(len(higher)):
                count += (higher[other] - top) - normaliser > bar
        counts[index] = count
    return log_probs, counts


def _on_gpu(logits: Tensor, rows: Ints, tokens: Ints, bars: Floats) -> tuple[Floats, Ints]:
    table = (logits - logits.amax(1, keepdim=True)).double()
    table -= table.logsumexp(1, keepdim=True) + ALLOWANCE_NATS
    row, token, bar = (torch.from_numpy(x).to(logits.device) for x in (rows, tokens, bars))
    log_probs, counts = table[row, token], torch.zeros_like(row)
    bar, ids = log_probs.where(bar.isnan(), bar), torch.arange(table.shape[1], device=row.device)
    for part in torch.from_numpy(np.flatnonzero(bars != np.inf)).to(row).split(len(table)):
        others, level, own = table[row[part]], bar[part, None], token[part, None]
        counts[part] = ((others >= level) & (ids < own) | (others > level) & (ids > own)).sum(1)
    return log_probs.cpu().numpy(), counts.cpu().numpy()


def score_logits(logits: Tensor, rows: Ints, tokens: Ints, bars: Floats) -> tuple[Floats, Ints]:
    """Each token's log-probability in its row, and how many others would come before its bar.

    A bar of NaN is the token's own log-probability. `rows` ascend.
    """
    if not 0 <= tokens.min() <= tokens.max() < logits.shape[1] <= 2**21:
        raise InputError("A token is outside the vocabulary, or that has over 2**21 tokens.")
    if logits.is_cuda:
        return _on_gpu(logits, rows, tokens, bars)
    return _on_cpu(logits.cpu().contiguous().numpy(), rows, tokens, bars)
