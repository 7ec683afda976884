"""N-gram tables and the router as docs/format.md gives them. Imports no boundlm."""

import copy
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

FORMS = (
    *("[a-z]{1,3}", "[a-z]+", "[A-Z]+", "[A-Z][A-Za-z]{1,2}", "[A-Z][A-Za-z]+"),
    *("[0-9]{1,2}", "[0-9]+", "[!-~]+", "[\0- ĉĊčĠ▁]+", "(?s).*"),
)


class Symbols:
    """The tokens in order of shape. `starts` has each shape's first symbol, and then V."""

    def __init__(self, names, end_token):
        names = [*names[:end_token], "\n", *names[end_token + 1 :]]
        kinds = [self._marked_and_form(name) for name in names]
        last = [
            name[-1] if kind == (True, 1) else "" for name, kind in zip(names, kinds, strict=True)
        ]
        counts = Counter(filter(None, last))
        endings = sorted(counts, key=lambda letter: (-counts[letter], letter))[:5]
        triples = [(*k, end if end in endings else "") for k, end in zip(kinds, last, strict=True)]
        shapes = sorted(set(triples))
        self.count = len(names)
        self.tokens = sorted(range(self.count), key=lambda token: (triples[token], token))
        self.of_token = np.argsort(self.tokens)
        self.shape = np.array([shapes.index(triples[token]) for token in self.tokens])
        self.starts = np.searchsorted(self.shape, range(len(shapes) + 1))
        self.end = int(self.of_token[end_token])

    @staticmethod
    def _marked_and_form(name):
        marked = re.fullmatch("(?s)(?: |Ġ|▁|##)(.+)", name)
        rest = marked[1] if marked else name
        return bool(marked), next(i for i, form in enumerate(FORMS) if re.fullmatch(form, rest))


@dataclass
class Node:
    entries: dict = field(default_factory=dict)
    children: dict = field(default_factory=dict)


@dataclass
class Table:
    symbols: Symbols
    unigrams: np.ndarray
    root: Node = field(default_factory=Node)
    shaped: int = 0
    tallies: dict = field(default_factory=dict)

    def predict(self, history):
        """Each token's probability and tilt, after a history that starts with end-of-text."""
        symbols, path = self.symbols, []
        for back, token in enumerate(reversed(history[-24:])):
            symbol = int(symbols.of_token[token])
            path += [symbols.count + symbols.shape[symbol]] * (back < self.shaped) + [symbol]
        sums, node = np.zeros(symbols.count + len(symbols.starts) - 1), self.root
        for symbol in [*path, None]:
            sums[list(node.entries)] += list(node.entries.values())
            if symbol not in node.children:
                break
            node = node.children[symbol]
        plain, shifts = 2 ** (self.unigrams / 4), 2 ** (sums[symbols.count + symbols.shape] / 4)
        odds = plain * shifts * 2 ** (sums[: symbols.count] / 4)
        tilts = np.clip(shifts * plain.sum() / odds.sum(), 2.0**-12, 2.0**12)
        return (odds / odds.sum())[symbols.of_token], tilts[symbols.of_token]


def fourth_root_of_two_to(exponents):
    return np.array([math.isqrt(math.isqrt(2 ** int(e))) for e in exponents])


def sums_from(masses):
    return np.cumsum(masses[::-1])[::-1].astype(float)


def size(x):
    return sum(limit <= x for limit in (1, 2, 4))


def power(x, n):
    result = 1.0
    while n:
        result, x, n = result * x if n & 1 else result, x * x, n >> 1
    return result


class TreeReader:
    """Reads one tree, for the positions whose pairs lie in a stretch."""

    def __init__(self, coder, old, fields, stretch=None):
        self.coder, self.old, self.symbols, self.fields = coder, old, old.symbols, fields
        self.stretch = stretch or (0, self.symbols.count**2)
        self.masses = fourth_root_of_two_to(range(161))
        plain = self.mass(old.unigrams)
        self.plain = np.concatenate([plain, np.add.reduceat(plain, self.symbols.starts[:-1])])
        self.tallies, self.visited = defaultdict(lambda: [0, 0]), defaultdict(list)
        for context, counts in old.tallies.items():
            self.tallies[context] = [count * 32 // max(32, sum(counts)) for count in counts]

    def read(self):
        root, count = copy.deepcopy(self.old.root), self.symbols.count
        logits = np.pad(self.old.unigrams, (0, len(self.plain) - count))
        self.visit(root, [], logits, None)
        if self.fields.has_contexts:
            return Table(self.symbols, self.old.unigrams, root, self.fields.shaped, self.tallies)
        logits[list(root.entries)] += np.array(list(root.entries.values()), int)
        unigrams = logits[:count] + logits[count + self.symbols.shape]
        return Table(self.symbols, unigrams - unigrams.max())

    def mass(self, logits):
        return self.masses[np.clip(96 + logits * self.fields.sharpness // 8, 0, 160)]

    def decide(self, chance):
        coder = self.coder
        split = math.floor(coder.range * min(max(chance, 2**-16), 1 - 2**-16))
        value = int(coder.offset >= split)
        coder.offset -= split * value
        coder.range = coder.range - split if value else split
        while coder.range < 2**40:
            assert coder.source.place < len(coder.source.data), "the section ends too soon"
            coder.offset, coder.range = 256 * coder.offset + coder.source.word(1), 256 * coder.range
        return value

    def tally(self, *context):
        counts = self.tallies[context]
        value = self.decide((counts[0] + 0.5) / (sum(counts) + 1))
        counts[value] += 1
        return value

    def count(self, *context):
        digits = 0
        while digits < 21 and self.tally(*context, digits):
            digits += 1
        value = min(digits, 1)
        for place in range(1, digits):
            value = 2 * value + self.decide(5 / 8 if place == 1 else 1 / 2)
        return value

    def members(self, n, beyond):
        """Rising places, given the mass from each place on."""
        assert n <= len(beyond)
        found, low = [], 0
        for left in range(n, 0, -1):
            total, top, at_low, at_top = beyond[low] + 1, len(beyond) - left + 1, 1.0, 0.0
            while top - low > 1:
                middle = (low + top) // 2
                at_middle, span = power(beyond[middle] / total, left), at_low - at_top
                if self.decide((at_low - at_middle) / span if span > 0 else 0.5):
                    low, at_low = middle, at_middle
                else:
                    top, at_top = middle, at_middle
            found.append(low)
            low += 1
        return found

    def token_masses(self, logits):
        """Each token's mass at a node, and the mass from each token on."""
        count, starts = self.symbols.count, self.symbols.starts
        own, factors = self.mass(logits[:count]), self.mass(logits[count:]) / 2**24
        beyond = np.zeros(count + 1)
        for shape in reversed(range(len(factors))):
            first, last = starts[shape : shape + 2]
            beyond[first:last] = beyond[last] + factors[shape] * sums_from(own[first:last])
        return own * factors[self.symbols.shape], beyond[:count]

    def weight(self, kind, surprise, step):
        negative, steps = self.tally("sign", kind, min(max(surprise // 12, 0), 2)), 1
        while steps < 256:
            context = 6 if negative else min(max((surprise - steps * step + 8) // 8, 0), 5)
            if not self.tally("more", kind, context):
                break
            steps += 1
        return (-steps if negative else steps) * step

    def read_entries(self, node, logits, is_old, rating, step):
        count, found = self.symbols.count, 0
        for kind, first in (("shapes", count), ("tokens", 0)):
            n = self.count(kind, is_old, rating)
            if not n:
                continue
            masses, beyond = self.plain[count:], sums_from(self.plain[count:])
            if kind == "tokens":
                masses, beyond = self.token_masses(logits)
            for place in self.members(n, beyond):
                rarity = (beyond[0] + 1) / masses[place] / n
                surprise = 8 * math.frexp(power(rarity, 4))[1] // self.fields.sharpness
                surprise *= kind == "tokens"
                weight = self.weight(kind, surprise, step)
                node.entries[first + place] = node.entries.get(first + place, 0) + weight
                logits[first + place] += weight
            found += n
        return found

    def candidates(self, path):
        """The first symbol that may follow the path, and the one after the last."""
        count, shape, starts = self.symbols.count, self.symbols.shape, self.symbols.starts
        tokens, (first, last) = [s for s in path if s < count], self.stretch
        low, high = 0, count
        if not tokens:
            low, high = first // count, (last - 1) // count + 1
        elif len(tokens) == 1:
            low, high = max(0, first - tokens[0] * count), min(count, last - tokens[0] * count)
        if path and path[-1] >= count:
            return max(low, starts[path[-1] - count]), min(high, starts[path[-1] - count + 1])
        if len(tokens) < self.fields.shaped:
            return count + shape[low], count + shape[high - 1] + 1
        return low, high

    def visit(self, node, path, logits, rating):
        """Reads a node and all under it. An old node comes without a rating."""
        count, logits = self.symbols.count, logits.copy()
        for symbol, weight in node.entries.items():
            logits[symbol] += weight
        tokens = [symbol for symbol in path if symbol < count]
        if len(tokens) >= 2 and path[-1] < count:
            self.visited[tokens[-2]].append(tokens[-1])
        step = self.fields.step if path else (self.fields.step + 1) // 2
        is_old = rating is None
        rating = size(len(node.entries)) if is_old else rating
        entries = self.read_entries(node, logits, is_old, rating, step)
        node.entries = {symbol: weight for symbol, weight in node.entries.items() if weight}
        if not self.fields.has_contexts or len(path) == 24 or path[-1:] == [self.symbols.end]:
            return
        low, high = map(int, self.candidates(path))
        n = self.count("children", is_old, size(entries + len(node.children)))
        node.children = {s: child for s, child in node.children.items() if low <= s < high}
        masses = self.plain[low:high].copy()
        eighth = masses.sum() // 8
        for symbol in self.visited[tokens[-1]][-32:] if tokens else ():
            if low <= symbol < high:
                masses[symbol - low] += eighth
        masses[[symbol - low for symbol in node.children]] = 0
        ratings = {
            low + place: size(2 * n * masses[place] / (masses.sum() + 1))
            for place in self.members(n, sums_from(masses))
        }
        node.children |= {symbol: Node() for symbol in ratings}
        for symbol, child in sorted(node.children.items()):
            self.visit(child, [*path, symbol], logits, ratings.get(symbol))


def cuts_of(table, parts):
    count = table.symbols.count
    lengths = fourth_root_of_two_to(np.maximum(128 + table.unigrams, 0)).tolist()
    ends = np.cumsum(lengths)
    total = int(ends[-1])
    share, point, cuts = -(-total // parts), 0, {0, count**2}
    while total - (point + share) > share // 2:
        last, point = point, point + share
        token = int(np.searchsorted(ends, point, side="right"))
        end = int(ends[token])
        start = end - lengths[token]
        if 2 * min(point - start, end - point) < share or token == table.symbols.end:
            to_start = point - start <= end - point and start > last
            point = start if to_start else end
            cuts.add(count * (token + (not to_start)))
        else:
            inside = (point - start) * total // lengths[token]
            cuts.add(count * token + int(np.searchsorted(ends, inside, side="right")))
    return sorted(cuts)
