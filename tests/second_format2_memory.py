"""Memory, its gating network and Zipf's table as docs/format.md gives them. Imports no boundlm."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

FIRST, EXPLAINED, REPEAT = range(3)


def orders_of(vocabulary):
    return min(12, 1 + 48 // (vocabulary - 1).bit_length())


def band(token):
    return ((token + 1) ** 2).bit_length() - 1


def read_changes(coder, name, older):
    numbers = older.copy()
    if coder.flag():
        step, place, gap = 64 >> coder.natural(), -1, 0
        while place < 0 or coder.flag(name, "more"):
            gap = coder.natural(name, "gap", gap > 15)
            place += 1 + gap
            change = step * (1 + coder.natural(name, "size"))
            numbers[place] += -change if coder.flag() else change
    return numbers


@dataclass
class Zipf:
    vocabulary: int
    offset: int
    steps: np.ndarray

    @classmethod
    def flat(cls, vocabulary):
        return cls(vocabulary, 0, np.zeros(band(vocabulary - 1) + 1, int))

    @classmethod
    def read(cls, coder, below, vocabulary):
        below = below or cls.flat(vocabulary)
        offset = below.offset or 2 ** coder.fixed(4) >> 1
        return cls(vocabulary, offset, read_changes(coder, "Zipf", below.steps))

    def logits(self):
        tokens = range(self.vocabulary)
        law = [-math.log(token + self.offset) if self.offset else 0 for token in tokens]
        return np.clip(law + np.cumsum(self.steps)[list(map(band, tokens))] / 64, -24, 24)

    def predict(self, history):
        odds = np.exp(self.logits())
        return odds / odds.sum(), np.ones(self.vocabulary)


@dataclass
class Memory:
    linear: np.ndarray
    gating: np.ndarray

    @classmethod
    def read(cls, coder, below, vocabulary):
        stages = orders_of(vocabulary) + 1
        below = below or cls(np.zeros(17 * stages, int), np.zeros(16 * (7 * stages + 545), int))
        if not coder.flag():
            return below
        linear = read_changes(coder, "linear", below.linear)
        return cls(linear, read_changes(coder, "gating", below.gating))

    def predict(self, state, base, tilts, on_network):
        """Each token's probability, from the base's at that position."""
        if not state.sightings:
            return base
        rows = self.linear.reshape(-1, 17) / 64
        rows[:-1] = np.cumsum(rows[:-1], axis=0)
        guessed, seen = base[state.guess], list(state.sightings[0])
        shared = [*state.position, -math.log(max(1 - guessed, 2**-10)), math.log(guessed) / 2]
        shared[6:] = [0, 0] if on_network else shared[6:]
        shared.append(math.log((1 + tilts[seen].sum()) / (1 + len(seen))))
        inward, outward, embedding = np.split(
            self.gating.reshape(-1, 16) / 64, [5 * len(rows) + 10, 7 * len(rows) + 10]
        )
        row = embedding[state.previous if state.previous < 512 else 494 + band(state.previous)]
        hidden = np.maximum(0, [*state.features.ravel(), *shared, 1] @ inward + row)
        outputs, p = (hidden @ outward.reshape(16, -1)).reshape(-1, 2), base
        for stage, sightings in state.sightings.items():
            a, o, weights = rows[stage], outputs[stage], np.zeros(len(p))
            kinds = [clipped_exp(a[0] + o[0]) / 2, min(max(a[1], 0), 1024), 1]
            weights[list(sightings)] = np.dot(list(sightings.values()), kinds)
            weights *= 1 if stage else tilts
            exponent = a[2] + o[1] + a[3:] @ [*state.features[stage], *shared]
            escape = clipped_exp(exponent) * len(sightings)
            p = (weights + escape * p) / (weights.sum() + escape)
        return p


def clipped_exp(x):
    return math.exp(min(max(x, -16), 16))


@dataclass
class State:
    """What memory knows at a position, whatever its numbers. `sightings` has the known stages."""

    sightings: dict
    features: np.ndarray
    position: list
    guess: int
    previous: int


def states_of(tokens, vocabulary):
    """One for each position of a passage."""
    orders, states = orders_of(vocabulary), []
    followers, last, records = defaultdict(dict), {}, defaultdict(lambda: [0, 0])
    means, match, length, right = [0, 0, 0], 0, 0, False
    for i, token in enumerate(tokens):
        contexts = [tuple(tokens[i - k : i]) for k in range(min(orders, i + 1))]
        known = [context for context in contexts if context in last]
        if length >= orders - 1 and right:
            match, length = match + 1, length + 1
        elif known:
            match, length = last[known[-1]], 0
            while length < min(32, match) and tokens[match - 1 - length] == tokens[i - 1 - length]:
                length += 1
        guess = tokens[match] if length else 0
        sightings = {len(context): dict(followers[context]) for context in known}
        sightings |= {orders: {guess: (0, 1, 0)}} if length else {}
        features = np.zeros((orders + 1, 5))
        for stage in sightings:
            context = known[min(stage, len(known) - 1)]
            u, n = len(followers[context]), sum(map(sum, followers[context].values()))
            j, record = match if stage == orders else last[context], records[stage, u > 1]
            features[stage, :3] = math.log(u), math.log(n / u), stage == len(known) - 1
            features[stage, 3:] = math.log(i - j) / 4, math.log((1 + record[0]) / (1 + record[1]))
            record[token in sightings[stage]] += 1
        previous, right = tokens[i - 1] if i else 0, bool(length) and guess == token
        position = [math.log(1 + length), math.log(i or 1) / 4, *means, math.log(1 + previous) / 4]
        states.append(State(sightings, features, position, guess, previous))
        if i:
            targets = 2 * right, 4 * right, 2 * (token not in followers[()])
            rates = 1 / 8, 1 / min(1 + i, 128), 1 / 4
            means = [m + (t - m) * rate for m, t, rate in zip(means, targets, rates, strict=True)]
        sighted = [token in followers[context] for context in contexts] + [False]
        for k, context in enumerate(contexts):
            counts = list(followers[context].get(token, (0, 0, 0)))
            counts[FIRST if not sighted[k] else EXPLAINED if sighted[k + 1] else REPEAT] += 1
            followers[context][token], last[context] = tuple(counts), i
    return states
