"""Seeded numbers and from-scratch networks as docs/format.md gives them, in NumPy's float64."""

import math

import numpy as np
from second_decoder import factor_shapes, sides, sites_of


def words(seed, stream, count):
    """Philox4x64-10 in Python's integers."""
    found = []
    for counter in range(1, -(-count // 4) + 1):
        x, key = [counter, 0, 0, 0], [seed, stream]
        for _ in range(10):
            high0, low0 = divmod(0xD2E7470EE14C6C93 * x[0], 2**64)
            high1, low1 = divmod(0xCA5A826395121157 * x[2], 2**64)
            x = [high1 ^ x[1] ^ key[0], low1, high0 ^ x[3] ^ key[1], low0]
            key = [(key[0] + 0x9E3779B97F4A7C15) % 2**64, (key[1] + 0xBB67AE8584CAA73B) % 2**64]
        found += x
    return found[:count]


def uniform(seed, stream, shape):
    return np.reshape([(w >> 11) / 2**53 for w in words(seed, stream, math.prod(shape))], shape)


def normal(seed, stream, shape):
    high, low = np.array([divmod(w, 2**32) for w in words(seed, stream, math.prod(shape))]).T
    values = np.sqrt(-2 * np.log((high + 0.5) / 2**32)) * np.cos(2 * np.pi * low / 2**32)
    return values.reshape(shape)


def project(numbers, size, seed):
    narrow = sides(len(numbers))
    wide, bases = np.maximum(sides(size), narrow).tolist(), []
    for side in (0, 1):
        q, r = np.linalg.qr(normal(seed, 2 * 2**32 + side, (wide[side], narrow[side])))
        bases.append(q * np.sign(np.diag(r)))
    square = np.pad(numbers, (0, math.prod(narrow) - len(numbers))).reshape(narrow)
    keys = words(seed, 2 * 2**32 + 2, math.prod(wide))
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return (bases[0] @ square @ bases[1].T).ravel()[order[:size]]


def values_of(tensor):
    integers, code, levels = tensor
    return (np.array(levels)[integers] if levels else np.array(integers)) * 2 ** (8 - code / 8)


def changes_of(net, sites):
    plan = {
        index: factor_shapes(net, shape)
        for index, (role, shape) in enumerate(sites)
        if role in net["roles"]
    }
    shapes = [shape for factors in plan.values() for shape in factors]
    numbers = [values_of(tensor) for tensor in net["tensors"]]
    if net["dimension"]:
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        numbers = np.split(project(numbers[0], ends[-1], net["seed"]), ends[:-1])
    changes, place = {}, 0
    for index, own in plan.items():
        first, *rest = (numbers[place + i].reshape(shape) for i, shape in enumerate(own))
        structure = net["structure"] if rest else "dense"
        if structure not in ("dense", "factors"):
            drawn = 2 * uniform(net["seed"], 2**32 + place, own[0]) - 1
            first = first + drawn / math.sqrt(own[0][-1])
        if structure in ("lora", "factors"):
            first = rest[0] @ first * (32 / net["rank"] if structure == "lora" else 1)
        elif structure != "dense":
            rule = "rab,rcd->acbd" if structure == "kronecker" else "bad,acb->acbd"
            blocks, (rows, columns) = np.einsum(rule, first, rest[0]), sites[index][1]
            first = blocks.reshape(math.prod(blocks.shape[:2]), -1)[:rows, :columns]
        changes[index], place = first, place + len(own)
    return changes


def rebuild(net, vocabulary):
    """Every site's weights, in order."""
    sites, weights = sites_of(net, vocabulary), []
    changes = changes_of(net, sites)
    for index, (role, shape) in enumerate(sites):
        if role == "vector":
            start = np.ones(shape)
        elif role == "head":
            start = np.zeros(shape) if net["rotary"] else weights[0]
        else:
            writes = role == "attention" or (role == "mlp" and shape[1] > shape[0])
            scale = 0.02 / math.sqrt(2 * net["layers"]) if writes else 0.02
            if net["rotary"]:
                scale = 1 if role == "embedding" else shape[1] ** -0.5
            start = scale * normal(net["seed"], index, shape)
        weights.append(start + changes.get(index, 0))
    return weights


def normed(x, gain):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain


def rotated(x):
    first, second = np.split(x, 2, axis=-1)
    half = first.shape[-1]
    angles = np.arange(x.shape[1])[:, None] * 1000.0 ** (-np.arange(half) / half)
    cos, sin = np.cos(angles), np.sin(angles)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def window(net, history):
    start = max(0, math.ceil((len(history) - net["context"]) / net["stride"])) * net["stride"]
    return list(history[start:])


def features(net, weights, history):
    """What the head reads after a history, which starts with end-of-text."""
    ids, remaining = window(net, history), iter(weights)
    x = next(remaining)[ids]
    return blocks(net, x if net["rotary"] else x + next(remaining)[: len(ids)], remaining)[-1]


def blocks(net, x, remaining):
    length, quarter = len(x), net["width"] // 4
    for _ in range(net["layers"]):
        gain, *inward, outward, mlp_gain, expand, contract = (next(remaining) for _ in range(8))
        h = normed(x, gain)
        for back in (1, 2) if net["rotary"] else ():
            part = slice((back - 1) * quarter, back * quarter)
            h[:, part] = np.eye(length, k=-back) @ h[:, part]
        q, k, v = ((h @ m.T).reshape(length, net["heads"], -1).swapaxes(0, 1) for m in inward)
        if net["rotary"]:
            q, k = rotated(q), rotated(k)
        odds = np.tril(np.exp(q @ k.swapaxes(1, 2) / math.sqrt(q.shape[-1])))
        mixed = odds / odds.sum(-1, keepdims=True) @ v
        x = x + mixed.swapaxes(0, 1).reshape(length, -1) @ outward.T
        x = x + gelu(normed(x, mlp_gain) @ expand.T) @ contract.T
    return normed(x, next(remaining))
