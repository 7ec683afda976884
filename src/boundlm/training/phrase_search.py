"""Rate-aware fitting of a phrase table: coordinate descent on loss + price x bits, in integers."""

import numpy as np
from numpy.typing import NDArray

from boundlm.bounds.betting import Floats
from boundlm.codec.v1.phrases import id_band
from boundlm.corpus.batches import Ints
from boundlm.models.phrases import UNIT_NATS
from boundlm.training.phrase_counts import PhraseCounts

_LARGEST_MOVE_NATS = 8.0
# Rough sizes of the parts of the code, in bits. The real encoder has the last word.
_NAME_BITS, _NAME_BITS_PER_SURPRISAL = 3.5, 0.6
_CORRECTION_BITS, _FIRST_WEIGHT_BITS = 3.0, 1.0


def _size_bits(steps: Ints) -> Floats:
    return 2 * np.log2(np.maximum(np.abs(steps), 1))


class PhraseSearch:
    """Weights over all counted phrases. Prices are in nats of weighted loss per bit."""

    def __init__(self, counts: PhraseCounts) -> None:
        self.counts, self.trie = counts, counts.trie
        self.singles = self.trie.levels[0]
        self.weights: Ints = np.zeros(len(self.trie), np.int64)
        self.written = np.arange(len(self.trie)) < self.singles.stop
        """The phrases that the message holds so far."""
        self._context_mass = counts.over_extensions(counts.in_state)[self.trie.parents]
        # A phrase is named by its rank under its suffix, so a surprising one costs more.
        share = np.maximum(counts.observed, 1e-9) / np.maximum(self._context_mass, 1e-9)
        self._naming_bits = _NAME_BITS - _NAME_BITS_PER_SURPRISAL * np.log2(
            share[self.trie.suffixes]
        )
        self._bands = np.array([id_band(token) for token in range(self.trie.vocabulary)])

    def fit_frequencies(self, price: float) -> None:
        """Quantised log counts, with the step and the rare tokens' class that cost the least."""
        observed = self.counts.observed[self.singles]
        before = np.zeros(len(observed), np.int64)
        best = (np.inf, before)
        for step in (4, 8, 12, 16):
            for rare in (price / 4, price, 4 * price):
                steps = np.rint(np.log(np.maximum(observed / rare, 1)) / (step * UNIT_NATS))
                steps = steps.astype(np.int64)
                for _ in range(6):
                    odds = np.exp(steps * step * UNIT_NATS)
                    expected = odds * observed.sum() / odds.sum()
                    steps, bits = self._reweigh_tokens(steps, before, expected, step, price)
                logits = steps * step * UNIT_NATS
                cost = price * bits - observed @ (logits - np.logaddexp.reduce(logits))
                if cost < best[0]:
                    best = (cost, steps * step)
        self.weights[self.singles] = best[1]

    def _reweigh_tokens(
        self, steps: Ints, before: Ints, expected: Floats, step: int, price: float
    ) -> tuple[Ints, float]:
        """Each token's best change, under a code learned from the present changes; and the bits."""
        options = np.arange(min(steps.min(), 0) - 2, steps.max() + 4)
        groups = 2 * self._bands + (before > 0)
        tallies = np.tile(0.5 / (1 + np.abs(options)) ** 2, (groups.max() + 1, 1))
        np.add.at(tallies, (groups, steps - options[0]), 1)
        bits = -np.log2(tallies / tallies.sum(axis=1, keepdims=True))[groups]
        moves = (options - steps[:, None]) * (step * UNIT_NATS)
        observed = self.counts.observed[self.singles, None]
        chosen = (expected[:, None] * np.expm1(moves) - observed * moves + price * bits).argmin(1)
        return options[chosen], float(bits[np.arange(len(chosen)), chosen].sum())

    def _with_prefixes(self, wanted: NDArray[np.bool_]) -> NDArray[np.bool_]:
        present = wanted.copy()
        for level in reversed(self.trie.levels):
            present[self.trie.parents[level][present[level]]] = True
        return present

    def refine(self, first_price: float, price: float, step: int, sweeps: int) -> None:
        """Add phrases and correct weights in multiples of `step`.

        The price falls from `first_price`, so the most useful phrases claim their gain first.
        """
        before = self.weights.copy()
        falling = np.geomspace(first_price, price, sweeps - sweeps // 3)
        for now in [*falling, *[price] * (sweeps // 3)]:
            steps = (self.weights - before)[self.singles] // step
            expected = self.counts.expected(self.weights)[self.singles]
            steps, _ = self._reweigh_tokens(steps, before[self.singles], expected, step, now)
            self.weights[self.singles] = before[self.singles] + steps * step
            expected = self.counts.expected(self.weights)
            for level in self.trie.levels[1:]:
                moves = self._moves(level, before, expected[level], step, now)
                if moves.any():
                    self.weights[level] += moves * step
                    expected = self.counts.expected(self.weights)
        self.written = self._with_prefixes(self.written | (self.weights != 0))

    def _entry_bits(self, level: slice) -> Floats:
        """What it costs to have each phrase in the table, where nothing else needs it there."""
        present = self._with_prefixes(self.written | (self.weights != 0))
        missing = np.zeros(len(self.trie))
        for shorter in self.trie.levels[1 : self.trie.levels.index(level)]:
            chain = self._naming_bits[shorter] + missing[self.trie.parents[shorter]]
            missing[shorter] = np.where(present[shorter], 0, chain)
        needed = self.written.copy()
        needed[self.trie.parents[present]] = True
        chain = self._naming_bits[level] + missing[self.trie.parents[level]]
        return np.where(needed[level], 0, chain)

    def _moves(self, level: slice, before: Ints, expected: Floats, step: int, price: float) -> Ints:
        """Steps that pay, for phrases of one length: their contexts are equal or disjoint."""
        nats = step * UNIT_NATS
        observed, mass = self.counts.observed[level], self._context_mass[level]
        share = np.minimum(expected / mass, 1 - 1e-9)
        steps = (self.weights[level] - before[level]) // step
        fee = np.where(
            self.written[level], _CORRECTION_BITS, _FIRST_WEIGHT_BITS + self._entry_bits(level)
        )

        def best(ideal: Floats, alone: bool) -> tuple[Ints, Floats]:
            nearest = np.clip(ideal, -_LARGEST_MOVE_NATS, _LARGEST_MOVE_NATS) / nats
            down = np.floor(nearest).astype(np.int64)
            moves = np.stack([np.zeros_like(steps), -steps, down, down + 1, down - 1])
            growth = share * np.expm1(moves * nats)
            # log1p(x) <= x, so the second form still holds when siblings move at once.
            gain = observed * moves * nats - mass * (np.log1p(growth) if alone else growth)
            gain -= price * (fee * (steps + moves != 0) + _size_bits(steps + moves))
            choice = gain.argmax(axis=0), np.arange(len(steps))
            return moves[choice], gain[choice] - gain[0]

        together, joint_gain = best(np.log(observed / expected), alone=False)
        rest = np.maximum(mass - observed, price) / (mass * (1 - share))
        single, gain = best(np.log(observed / expected / rest), alone=True)
        _, firsts, family = np.unique(self.trie.parents[level], True, True)
        leaders = np.lexsort((-gain, family))[firsts]
        leads = gain[leaders] > np.bincount(family, joint_gain)
        moves = np.where(leads[family], 0, together)
        moves[leaders[leads]] = single[leaders[leads]]
        return moves
