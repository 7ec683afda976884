"""The copying network as docs/format.md gives it, in NumPy's float64. Imports no boundlm."""

import numpy as np
from second_network import blocks, changes_of, normal, window

START = [
    [0, -1, -2, -2, 3, -7, 0, 0, 4],
    [3.5, 0, -1, -1, -0.5, -8, 0, 0, 2.5],
    [3, 2, 1, 0, 7, -7, 0, 0, 1.5],
]


def sites_of(net, vocabulary):
    """Each site's role, the shape of its change, and its start."""
    w, corner = net["width"], (min(vocabulary, 4096), net["width"] // 2)
    block = [("vector", (w,), 1), *((role, (w, w), "drawn") for role in ("query", "key", "value"))]
    block += [("attention", (w, w), 0), ("vector", (w,), 1)]
    block += [("mlp", (4 * w, w), "drawn"), ("mlp", (w, 4 * w), 0)]
    last = [("query", (3 * w // 4, w), 0), ("key", (3 * w // 4, w), "drawn")]
    last += [("attention", (27, w), 0), ("vector", (27,), np.ravel(START))]
    last += [("head", (w // 2, w), "drawn"), ("vector", (w // 2,), 0)]
    last += [("head", corner, 0), ("vector", (vocabulary,), 0)]
    return [("embedding", corner, 0), *block * net["layers"], ("vector", (w,), 1), *last]


def back(x, steps):
    return np.eye(len(x), k=-steps) @ x


class Copying:
    """`shapes` has each token's. `below` is the network of the rung below, if it is like this."""

    def __init__(self, net, shapes, below=None):
        size, w, seed = len(shapes), net["width"], net["seed"]
        self.net, sites = net, sites_of(net, size)
        own = changes_of(net, [site[:2] for site in sites])
        old = below.changes if below else {}
        self.changes = {i: own.get(i, 0) + old.get(i, 0) for i in range(len(sites))}
        self.weights = [
            normal(seed, i, shape) / shape[1] ** 0.5
            if isinstance(start, str)
            else start + np.zeros(shape)
            for i, (_, shape, start) in enumerate(sites)
        ]
        self.weights[-4][: 2 + max(shapes)] = 0
        self.weights = [x + self.changes[i] for i, x in enumerate(self.weights)]
        logs = np.log(np.arange(size) + 16)
        self.zipf, self.traits = logs[-1] - logs, np.eye(w // 2)[1 + shapes % (w // 2 - 1)]
        self.traits[:, 0] = 1 - self.zipf / 4
        self.signs = np.where(normal(seed, len(sites) - 2, (size, 2 * w))[:, w // 2 :] < 0, -1, 1)
        self.codes = self.signs * (logs / logs[-1] / (1.5 * w) ** 0.5)[:, None]

    def logits(self, history):
        ids, q = window(self.net, history), self.net["width"] // 4
        tokens, *body, query, key, controls, start, readout, offsets, head, bias = self.weights
        tokens, head = (np.pad(x, ((0, len(bias) - len(x)), (0, 0))) for x in (tokens, head))
        own = (self.traits + tokens)[ids]
        x = blocks(self.net, np.hstack([back(own, 1), own]), iter(body))
        u, copied = np.minimum(x @ controls.T + start, 16).reshape(-1, 3, 9), 0
        parts = np.split(self.signs[ids][:, : 5 * q - 3], [2 * q, 3 * q, 4 * q], axis=1)
        matches = np.array(
            [back(y, k + 1) @ back(y, k)[-1] / y.shape[1] for k, y in enumerate(parts)]
        )
        for h in range(3):
            now, rows = u[-1, h], slice(h * q, (h + 1) * q)
            scores = np.exp(now[:4]) @ matches + x @ key[rows].T @ query[rows] @ x[-1] / q**0.5
            scores += np.exp(now[5]) * np.arange(len(ids)) + u[:, h, 6]
            scores[0] += now[4] + np.exp(now[0]) + np.exp(now[5]) * (len(ids) - 1)
            shares = np.exp(scores - np.logaddexp.reduce(scores) + u[:, h, 7] + now[8])
            copied += shares[1:] @ self.codes[ids[1:]]
        read = readout @ x[-1] + offsets
        return (self.traits + head) @ read + self.codes @ copied + self.zipf + bias
