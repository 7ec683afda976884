"""A decoder of from-scratch model files that follows docs/format.md and imports no boundlm."""

import hashlib
import json
import math
from collections import defaultdict
from itertools import accumulate

import numpy as np

ROLES = ("embedding", "query", "key", "value", "attention", "mlp", "head", "vector")


class Bytes:
    def __init__(self, data):
        self.data, self.place = data, 0

    def take(self, count):
        self.place += count
        return self.data[self.place - count : self.place]

    def word(self, count):
        return int.from_bytes(self.take(count), "little")

    def varint(self):
        byte = self.word(1)
        return byte if byte < 128 else byte - 128 + 128 * self.varint()


class Decisions:
    def __init__(self, data):
        self.source = Bytes(data + bytes(5))
        self.offset, self.range = int.from_bytes(self.source.take(6), "big"), 2**48
        self.counts = defaultdict(lambda: [1, 1])

    def flag(self, *context):
        counts = self.counts[context] if context else [1, 1]
        split = self.range * counts[0] // sum(counts)
        value = int(self.offset >= split)
        self.offset -= split * value
        self.range = self.range - split if value else split
        counts[value] += 2
        while self.range < 2**40:
            self.offset, self.range = 256 * self.offset + self.source.word(1), 256 * self.range
        return value

    def fixed(self, bits, value=0):
        for _ in range(bits):
            value = 2 * value + self.flag()
        return value

    def natural(self, *context):
        length = 0
        while self.flag(*(context and (context, "length", length))):
            length += 1
        if not length:
            return 0
        return self.fixed(length - 1, 2 + self.flag(*(context and (context, "digit", length)))) - 1

    def integer(self, *context, signed=False):
        size = self.natural(*context)
        return -size if size and self.flag(*((context, "sign") if signed else ())) else size

    def size(self):
        return 2 ** self.natural() * (2 * self.natural() + 1)

    def symbol(self, bits, context):
        node = 1
        for _ in range(bits):
            node = 2 * node + self.flag("symbol", context, node)
        return node - 2**bits


def read_table(coder, below, vocabulary):
    old, old_repeats = below or ({}, None)
    step, weights, tokens = 1 + coder.fixed(4), {}, range(vocabulary)
    level = [(token,) for token in tokens]
    known = set(old)
    while level:
        for phrase in level:
            if len(phrase) == 1:
                context = ("token", max(7, phrase[0].bit_length()), old.get(phrase, 0) > 0)
            else:
                context = ("old",) if phrase in old else ("new", min(len(phrase), 4))
            weights[phrase] = old.get(phrase, 0) + step * coder.integer(*context, signed=True)
        if below is None or len(level[0]) == 24:
            break
        for phrase in level:
            weight, depth = weights[phrase], min(len(phrase), 4)
            present = {token for token in tokens if (*phrase, token) in old}
            standing = abs(weight).bit_length() if depth == 1 else int(np.sign(weight))
            count = coder.natural("count", depth, phrase in old, bool(present), standing)
            candidates, index = count and candidates_after(phrase, present, weights, tokens), -1
            for left in range(count, 0, -1):
                index += 1 + coder.natural("gap", min(depth, 3), min(left.bit_length(), 4))
                known.add((*phrase, candidates[index]))
        level = sorted(phrase for phrase in known if len(phrase) == len(level[0]) + 1)
    if below is None or not coder.flag():
        return weights, None
    rows = [[coder.integer("repeat", column) for column in (0, 1)] for _ in range(8)]
    return weights, np.cumsum(rows, axis=0) + (0 if old_repeats is None else old_repeats)


def candidates_after(phrase, present, weights, tokens):
    def key(token):
        found = [(*phrase[cut:], token) for cut in range(1, len(phrase) + 1)]
        found = [weights[suffix] for suffix in found if suffix in weights]
        return len(found) == 1, -sum(found), token

    return sorted(set(tokens) - present, key=key)


def last_repeat(history):
    """The match length and the guess. A history starts with end-of-text."""
    for length in range(min(8, len(history)), 0, -1):
        for end in range(len(history) - 1, length - 1, -1):
            if history[end - length : end] == history[-length:]:
                return length, history[end]
    return 0, 0


def table_logits(weights, repeats, history):
    tokens = [phrase[0] for phrase in weights if len(phrase) == 1]
    suffixes = [history[cut:] for cut in range(len(history) + 1)][-24:]
    logits = np.array([sum(weights.get((*s, x), 0) for s in suffixes) for x in tokens]) / 8
    length, guess = last_repeat(history)
    if repeats is not None and length:
        q = min(math.exp(logits[guess] - np.logaddexp.reduce(logits)), 1 - 2**-12)
        offset, slope = repeats[length - 1]
        logits[guess] += np.clip((offset + slope * math.log(q / (1 - q))) / 8, -12, 24)
    return logits


def read_description(coder):
    net = {"start": ("scratch", "base")[coder.fixed(2)]}
    if net["start"] == "scratch":
        net["rotary"] = coder.fixed(1)
        net["layers"] = coder.size()
        if net["rotary"] and net["layers"] == 128:
            net |= {"copying": True, "layers": coder.size()}
        net |= {key: coder.size() for key in ("width", "heads")}
    net |= {"depth": coder.natural(), "context": coder.size(), "stride": coder.size()}
    net |= {"seed": coder.natural(), "on_table": coder.flag(), "roles": [], "dimension": 0}
    if coder.flag():
        net["roles"] = [role for role in ROLES if coder.flag()]
        net["structure"] = ("dense", "lora", "kronecker", "monarch", "factors")[coder.fixed(3)]
        net["rank"] = 1 if net["structure"] in ("dense", "monarch") else coder.size()
        net["dimension"] = coder.size() if coder.flag() else 0
    return net


def sites_of(net, vocabulary):
    w = net["width"]
    block = [("vector", (w,)), *((role, (w, w)) for role in ROLES[1:5]), ("vector", (w,))]
    block += [("mlp", (4 * w, w)), ("mlp", (w, 4 * w))]
    sizes = [vocabulary] if net["rotary"] else [vocabulary, net["context"]]
    first = [("embedding", (size, w)) for size in sizes]
    return [*first, *block * net["layers"], ("vector", (w,)), ("head", (vocabulary, w))]


def sides(size):
    longer = math.ceil(math.sqrt(size))
    return longer, math.ceil(size / longer)


def factor_shapes(net, shape):
    if len(shape) == 1 or net["structure"] == "dense":
        return [shape]
    (a, c), (b, d), r = sides(shape[0]), sides(shape[1]), net["rank"]
    forms = {"kronecker": [(r, a, b), (r, c, d)], "monarch": [(b, a, d), (a, c, b)]}
    return forms.get(net["structure"], [(r, shape[1]), (shape[0], r)])


def read_lanes(coder, bulk, size):
    lanes, lowest = 1 + coder.natural("lanes"), coder.integer("lowest")
    frequencies = [coder.natural("frequency") for _ in range(coder.natural("span") + 1)]
    firsts = [0, *accumulate(frequencies)]
    owners = np.repeat(range(len(frequencies)), frequencies).tolist()
    states, integers = [bulk.word(8) for _ in range(lanes)], []
    for index in range(size):
        whole, slot = divmod(states[index % lanes], 2**20)
        symbol = owners[slot]
        state = frequencies[symbol] * whole + slot - firsts[symbol]
        states[index % lanes] = state if state >= 2**31 else state * 2**32 + bulk.word(4)
        integers.append(lowest + symbol)
    assert set(states) == {2**31}
    return integers


def read_tensor(coder, bulk, size, index):
    """The integers, the step's code and the levels."""
    if not coder.flag("used"):
        return [0] * size, 0, ()
    code = coder.fixed(8)
    levels = tuple(accumulate([coder.integer("level") for _ in range(coder.natural("levels"))]))
    if size >= 2**18:
        return read_lanes(coder, bulk, size), code, levels
    if levels:
        bits = (len(levels) - 1).bit_length()
        return [coder.symbol(bits, index) for _ in range(size)], code, levels
    return [coder.integer("value", index) for _ in range(size)], code, levels


def read_network(coder, bulk, vocabulary, classes, base=None):
    net = read_description(coder)
    sites = base.sites(net["roles"]) if net["start"] == "base" else sites_of(net, vocabulary)
    chosen = [shape for role, shape in sites if role in net["roles"]]
    sizes = [math.prod(factor) for shape in chosen for factor in factor_shapes(net, shape)]
    sizes = [net["dimension"]] if net["dimension"] else sizes
    sizes += [classes * net["width"], classes] if classes else []
    return net | {"tensors": [read_tensor(coder, bulk, size, i) for i, size in enumerate(sizes)]}


def read(data):
    """The mixture's weights, each rung's charge in bits, and the rungs."""
    source = Bytes(data)
    assert source.take(13) == b"\x89BLM\x01" + hashlib.sha256(data[13:]).digest()[:8]
    given = json.loads(source.take(source.varint()))
    vocabulary, classes = given.get("vocabulary", 257), len(given.get("labels", ()))
    message_start, count, weights = source.place, 1, []
    if not classes:
        count = source.word(1) // 16 + 1
        halvings = [int(digit, 16) for digit in source.take(count // 2 + 1).hex()][: count + 1]
        rest = 1 - sum(2**-digit for digit in halvings if digit)
        weights = [2**-digit if digit else rest for digit in halvings]
    rungs, bits, table = [], [], None
    for _ in range(count):
        length, has_bulk = divmod(source.varint(), 2)
        bulk_length = source.varint() if has_bulk else 0
        coder, bulk = Decisions(source.take(length)), Bytes(source.take(bulk_length))
        if coder.flag():
            rungs.append(read_network(coder, bulk, vocabulary, classes))
        else:
            rungs.append(table := read_table(coder, table, vocabulary))
        assert (coder.source.place, bulk.place) == (length + 5, bulk_length)
        bits.append(8 * (source.place - message_start))
    assert source.place == len(data)
    return weights, bits, rungs
