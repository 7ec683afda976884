"""Format 2's n-gram tables with dictionaries and dense rows: a reference for the compiled loops.

The code follows docs/format.md. A table is a dictionary from a node's path to its entries.
"""

import math
from collections import Counter, defaultdict

import numpy as np

from boundlm.training.ngram import sweep as sizes
from boundlm.training.ngram.tables import least_mass

NATS = math.log(2) / 4


def paths_of(tree):
    paths = [()]
    for parent, symbol in zip(tree.parents[1:], tree.symbols[1:].tolist(), strict=True):
        paths.append((*paths[parent], symbol))
    return paths


def as_dictionary(tree, values=None):
    rows = list(zip(tree.targets.tolist(), tree.weights if values is None else values, strict=True))
    ends = tree.first_entry
    return {path: dict(rows[ends[n] : ends[n + 1]]) for n, path in enumerate(paths_of(tree))}


def context_of(history, alphabet, shaped):
    """The whole path that a history of symbols spells."""
    path = []
    for back, symbol in enumerate(reversed(history)):
        path += [len(alphabet.token_of) + alphabet.shape_of[symbol]] * (back < shaped) + [symbol]
        if symbol == alphabet.end:
            break
    return tuple(map(int, path))


def logits_at(path, table, alphabet, unigrams):
    """Per symbol of a token, in quarter bits."""
    size, logits = len(unigrams), np.append(unigrams, np.zeros(alphabet.shapes, int))
    for end in range(len(path) + 1):
        for target, weight in table.get(path[:end], {}).items():
            logits[target] += weight
    return logits[:size] + logits[size:][alphabet.shape_of[:size]]


def probs_at(*arguments):
    odds = np.exp(logits_at(*arguments) * NATS)
    return odds / odds.sum()


class Search:
    def __init__(self, counts, below, style, naming_bits):
        self.alphabet, self.unigrams, self.style = below.alphabet, below.unigrams.logits, style
        self.below, paths = below, paths_of(counts.tree)
        self.observed = as_dictionary(counts.tree, counts.observed)
        self.mass = dict(zip(paths, counts.masses, strict=True))
        self.naming_bits = dict(zip(paths, naming_bits, strict=True))
        self.before, self.changes = as_dictionary(counts.tree), {path: {} for path in paths}
        self.written = {path for path, is_old in zip(paths, counts.is_old, strict=True) if is_old}

    def held(self):
        ends = self.written | {path for path, own in self.changes.items() if own}
        return {path[:end] for path in ends for end in range(len(path) + 1)}

    def probs(self, path):
        table = {path[:end]: Counter(self.before[path[:end]]) for end in range(len(path) + 1)}
        for node, own in table.items():
            own.update(self.changes[node])
        return probs_at(path, table, self.alphabet, self.unigrams)

    def expected(self, path, held):
        children = [x for x in held if x and x[:-1] == path]
        own = self.mass[path] - sum(self.mass[child] for child in children)
        return own * self.probs(path) + sum(self.expected(child, held) for child in children)

    def reweigh(self, path, price):
        size, mass, own = len(self.unigrams), self.mass[path], self.changes[path]
        step, power = (
            self.style.step if path else (self.style.step + 1) // 2,
            self.style.sharpness / 8,
        )
        expected, probs, gained = self.expected(path, self.held()), self.probs(path), 0
        chances = {x: probs[x] / math.exp(own.get(x, 0) * NATS) for x in range(size)}
        spread = math.log2((probs_at((), {}, self.alphabet, self.unigrams) ** power).sum())
        for may_lower in (False, True):
            for target in sorted(self.observed[path], reverse=not path):
                among = target if target < size else self.alphabet.shape_of[:size] == target - size
                share = min(max(expected[among].sum() / expected.sum(), 1e-12), 1 - 1e-9)
                seen, now = self.observed[path][target], own.get(target, 0) // step
                gap, others = seen - mass * share, len(own) - (now != 0)
                is_slight = gap * gap < 3 * price * mass * share * (1 - share)
                if not now and (is_slight or (gap < 0 and not may_lower)):
                    continue
                fee = (
                    spread - power * math.log2(chances[target])
                    if target < size
                    else sizes.SHAPE_BITS
                )
                fee = max(fee - math.log2(others + 1), sizes.LEAST_NAME_BITS)
                fee += sizes.ENTRY_BITS + sizes.FIRST_ENTRY_BITS / (others + 1)
                ratio = max(seen, price) / max(mass - seen, price) * (1 - share) / share
                ideal, values = now + math.floor(math.log(ratio) / NATS / step), {}
                for steps in (now, 0, ideal, ideal + 1, ideal - 1):
                    move = (steps - now) * step * NATS
                    bits = fee + sizes.LOWERING_BITS * (steps < 0) + sizes.STEP_BITS * abs(steps)
                    values[steps] = seen * move - mass * math.log1p(share * math.expm1(move))
                    values[steps] -= price * bits * (steps != 0)
                best = max(values, key=values.get)
                expected[among] *= math.exp((best - now) * step * NATS)
                gained, own[target] = gained + values[best] - values[now], best * step
                if not best:
                    del own[target]
        return gained

    def sweep(self, price):
        for path in self.mass:
            if path not in self.held() and self.mass[path] < least_mass(self.below, price):
                continue
            is_leaf = not any(x and x[:-1] == path for x in self.held())
            if is_leaf:
                self.changes[path] = {}
            held, bits, node = self.held(), 0, path
            gained = self.reweigh(path, price)
            while is_leaf and node not in held:
                parent = node[:-1]
                siblings = sum(bool(x) and x[:-1] == parent for x in held)
                siblings += bool(self.changes[parent]) + (parent in self.written)
                own = max(
                    self.naming_bits[node] - math.log2(max(siblings, 1)), sizes.LEAST_NAME_BITS
                )
                bits += (own + sizes.NODE_BITS) * (1 if node == path else sizes.SHARED_NODE)
                node = parent
            if gained < price * bits:
                self.changes[path] = {}


def mass_of(units):
    return math.isqrt(math.isqrt(2 ** min(max(96 + int(units), 0), 160)))


def size_of(count):
    return int(count >= 1) + int(count >= 2) + int(count >= 4)


class Writer:
    """The low end of the interval is one long integer, so nothing is ever carried."""

    def __init__(self, alphabet, unigrams, style, tallies=None):
        self.alphabet, self.unigrams, self.style = alphabet, unigrams, style
        self.low, self.range, self.length = 0, 2**48, 1
        self.tallies = defaultdict(lambda: [0, 0])
        for context, tally in (tallies or {}).items():
            self.tallies[context] = [count * 32 // max(sum(tally), 32) for count in tally]
        self.size, self.named = len(unigrams), defaultdict(list)
        self.plain = [mass_of(logit * style.sharpness // 8) for logit in unigrams]
        self.plain += np.add.reduceat(self.plain, alphabet.starts[:-2]).tolist()

    def decide(self, value, chance_of_no):
        split = int(self.range * min(max(chance_of_no, 2**-16), 1 - 2**-16))
        self.low, self.range = self.low + split * int(value), self.range - split if value else split
        while self.range < 2**40:
            self.low, self.range, self.length = self.low * 256, self.range * 256, self.length + 1
        return value

    def flag(self, value, *context):
        tally = self.tallies[context]
        self.decide(value, (tally[0] + 0.5) / (sum(tally) + 1))
        tally[int(value)] += 1
        return value

    def count(self, value, *context):
        for length in range(value.bit_length() + 1):
            self.flag(length < value.bit_length(), *context, length)
        for place, digit in enumerate(f"{value:b}"[1:]):
            self.decide(digit == "1", 0.5 if place else 0.625)

    def members(self, chosen, low, high, masses, factors):
        def mass_from(symbol):
            total, shapes = 0.0, self.alphabet.shape_of
            for group in reversed(range(shapes[symbol], shapes[high - 1] + 1)):
                own = sum(masses[x] for x in range(symbol, high) if shapes[x] == group)
                total += factors[group] * own
            return total

        def power(share, left):
            result = 1.0
            for digit in reversed(f"{left:b}"):
                result, share = result * (share if digit == "1" else 1), share * share
            return result

        whole = mass_from(low) + 1
        for index, symbol in enumerate(chosen):
            left, rest = len(chosen) - index, mass_from(low) + 1
            top, from_low, from_top = high - left + 1, 1.0, 0.0
            while top - low > 1:
                from_middle = power(mass_from(middle := (low + top) // 2) / rest, left)
                spread = from_low - from_top
                if self.decide(
                    symbol >= middle, (from_low - from_middle) / spread if spread > 0 else 0.5
                ):
                    low, from_low = middle, from_middle
                else:
                    top, from_top = middle, from_middle
            low += 1
        return whole

    def entries(self, weights, logits, step, is_token):
        size, sharpness = self.size, self.style.sharpness
        masses = [mass_of(logit * sharpness // 8) for logit in logits]
        factors = [mass / 2**24 for mass in masses[size:]] + [1.0]
        span = (0, size, masses) if is_token else (size, len(logits), self.plain)
        whole = self.members(sorted(weights), *span, factors)
        for target, weight in sorted(weights.items()):
            ratio = (
                whole / (masses[target] * factors[self.alphabet.shape_of[target]]) / len(weights)
            )
            surprise = is_token * math.frexp(ratio * ratio * ratio * ratio)[1] * 8 // sharpness
            self.flag(weight < 0, "sign", is_token, min(max(surprise, 0) // 12, 2))
            for steps in range(1, abs(weight) // step + 1):
                context = 6 if weight < 0 else min(max((surprise - steps * step + 8) // 8, 0), 5)
                self.flag(steps * step < abs(weight), "more", is_token, context)
            logits[target] += weight

    def span(self, path, cuts):
        """The symbols that the router lets a child have."""
        size, shape_of, tokens = (
            self.size,
            self.alphabet.shape_of,
            [x for x in path if x < self.size],
        )
        pairs = [divmod(pair, size) for pair in range(*cuts)]
        allowed = range(size)
        if len(tokens) < 2:
            allowed = [pair[len(tokens)] for pair in pairs if not tokens or pair[0] == tokens[0]]
        if path and path[-1] >= size:
            allowed = [x for x in allowed if shape_of[x] == path[-1] - size]
        elif len(tokens) < self.style.shaped:
            allowed = [size + shape_of[x] for x in allowed]
        return min(allowed), max(allowed) + 1

    def node(self, path, old, new, logits, rating, cuts):
        logits, is_old, added = logits.copy(), path in old, new.get(path, {})
        tokens = [x for x in path if x < self.size]
        if len(tokens) > 1 and path[-1] < self.size:
            self.named[tokens[-2]].append(path[-1])
        for target, weight in old.get(path, {}).items():
            logits[target] += weight
        for is_token in (False, True):
            own = {x: weight for x, weight in added.items() if (x < self.size) == is_token}
            self.count(len(own), is_token, is_old, size_of(len(old[path])) if is_old else rating)
            if own:
                step = self.style.step if path else (self.style.step + 1) // 2
                self.entries(own, logits, step, is_token)
        if not self.style.contexts or len(path) == 24 or path[-1:] == (self.alphabet.end,):
            return
        olds = [x[-1] for x in old if x and x[:-1] == path]
        news = sorted(x[-1] for x in new if x and x[:-1] == path and x not in old)
        self.count(len(news), "children", is_old, size_of(len(added) + len(olds)))
        (low, high), masses, ratings = self.span(path, cuts), self.plain.copy(), {}
        if news:
            bonus = sum(masses[low:high]) // 8
            for symbol in self.named[tokens[-1]][-32:] if tokens and low < self.size else ():
                masses[symbol] += bonus
            for symbol in olds:
                masses[symbol] = 0
            whole = self.members(news, low, high, masses, defaultdict(lambda: 1.0))
            ratings = {x: size_of(2 * len(news) * masses[x] / whole) for x in news}
        for symbol in sorted(x for x in olds + news if low <= x < high):
            self.node((*path, symbol), old, new, logits, ratings.get(symbol), cuts)

    def section(self, old, new, cuts):
        self.node((), old, new, [*self.unigrams.tolist(), *[0] * self.alphabet.shapes], 3, cuts)
        return (-(-self.low // 2**40)).to_bytes(self.length)
