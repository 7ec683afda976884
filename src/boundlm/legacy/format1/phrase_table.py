"""The phrase table: a log-linear model with one integer weight per phrase.

A token's logit is the sum of the weights of the phrases that it would complete. With single
tokens only, that is a table of token frequencies.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Ints
from boundlm.legacy.format1.repeats import Repeats
from boundlm.legacy.format1.trie import ROOT, Phrase, Trie
from boundlm.predictors.predictor import Predictor, Text
from boundlm.support.errors import InputError

UNIT_NATS = 1 / 8
"""The logit that a weight of 1 stands for. Repeat coefficients use it too."""

MAX_LOGIT_NATS = 256
_ROUNDING_ALLOWANCE = 2.0**-30
_RANKED_AT_ONCE = 2048
_SUREST = 1 - 2.0**-12


def normalisers(trie: Trie, odds: Floats) -> Floats:
    """The sum over next tokens of exp(logit) in each state, never below the exact sum.

    A state differs from its suffix only in its children. The subtraction can cancel, so an
    allowance far above any rounding error keeps the probabilities from summing to more than 1.
    """
    size = len(odds)
    sums = np.empty(size)
    sums[ROOT] = odds[trie.levels[0]].sum() * (1 + _ROUNDING_ALLOWANCE)
    longer = slice(trie.levels[0].stop, None)
    added = np.bincount(trie.parents[longer], odds[longer], size)
    replaced = np.bincount(trie.parents[longer], odds[trie.suffixes[longer]], size)
    for level in trie.levels:
        inherited = sums[trie.suffixes[level]]
        allowance = _ROUNDING_ALLOWANCE * (inherited + added[level])
        sums[level] = inherited - replaced[level] + added[level] + allowance
    return sums


@dataclass(frozen=True, eq=False)
class PhraseTable(Predictor):
    weights: dict[Phrase, int]
    """In units of `UNIT_NATS`, and in the order of a `Trie`."""
    repeat_coefficients: Ints | None = None
    """A row (offset, slope) per match length, for the bonus of the token that `Repeats` guesses."""

    @cached_property
    def trie(self) -> Trie:
        return Trie(list(self.weights))

    @cached_property
    def node_logits(self) -> Floats:
        """Each phrase's weight plus those of its suffixes: the logit of its last token."""
        logits = np.array([0, *self.weights.values()]) * UNIT_NATS
        for level in self.trie.levels[1:]:
            logits[level] += logits[self.trie.suffixes[level]]
        if np.abs(logits).max() > MAX_LOGIT_NATS:
            raise InputError(f"A phrase table has a logit beyond {MAX_LOGIT_NATS} nats.")
        return logits

    @cached_property
    def _log_normalisers(self) -> Floats:
        return np.log(normalisers(self.trie, np.exp(self.node_logits)))

    def contexts(self, text: Text) -> tuple[Ints, Repeats]:
        states = text.shared(self, lambda: self.trie.states(text.batch))
        return states, text.shared(Repeats, lambda: Repeats.find(text.batch))

    def score(self, text: Text, ranked: bool) -> tuple[Floats, Ints]:
        (states, repeats), tokens = self.contexts(text), text.batch.tokens
        ranks = np.zeros_like(tokens)
        for start in range(0, len(tokens) if ranked else 0, _RANKED_AT_ONCE):
            part = slice(start, start + _RANKED_AT_ONCE)
            ranks[part] = self.ranks(states[part], repeats.at(part), tokens[part])
        return self.log_probs(states, repeats, tokens), ranks

    def logits(self, text: Text, places: Ints) -> np.ndarray:
        states, repeats = self.contexts(text)
        states, repeats, logits = states[places], repeats.at(places), self.node_logits
        rows = np.tile(logits[self.trie.levels[0]].astype(np.float32), (len(states), 1))
        # The longest phrase comes last, and its logit holds those of its suffixes.
        for row, children in reversed(list(self.trie.continuations(states))):
            rows[row, self.trie.tokens[children]] = logits[children]
        rows[np.arange(len(rows)), repeats.guesses] += self.bonuses(states, repeats)[0]
        return rows

    def nominal_seconds(self, ranked: bool) -> float:
        return 3e-6 if ranked else 4e-7

    def plain_log_probs(self, states: Ints, tokens: Ints) -> Floats:
        """Natural log-probabilities before the repeat bonus."""
        return self.node_logits[self.trie.advance(states, tokens)] - self._log_normalisers[states]

    def bonuses(self, states: Ints, repeats: Repeats) -> tuple[Floats, Floats]:
        """What is added to each guess's logit, and the guess's probability before that."""
        bonuses, probs = np.zeros(len(states)), np.zeros(len(states))
        if self.repeat_coefficients is not None:
            some = np.flatnonzero(repeats.lengths)
            probs[some] = np.exp(self.plain_log_probs(states[some], repeats.guesses[some]))
            offsets, slopes = self.repeat_coefficients.T[:, repeats.lengths[some] - 1] * UNIT_NATS
            capped = np.minimum(probs[some], _SUREST)
            log_odds = np.log(capped) - np.log1p(-capped)
            bonuses[some] = np.clip(offsets + slopes * log_odds, -12, 24)
        return bonuses, probs

    def log_probs(self, states: Ints, repeats: Repeats, tokens: Ints) -> Floats:
        """The natural log-probability of each token."""
        bonuses, probs = self.bonuses(states, repeats)
        log_probs = self.plain_log_probs(states, tokens) + bonuses * (repeats.guesses == tokens)
        return log_probs - np.log1p(probs * np.expm1(bonuses))

    def ranks(self, states: Ints, repeats: Repeats, tokens: Ints) -> Ints:
        """How many tokens come before each one, without forming the rows of logits.

        Count under the single tokens' logits, then correct for each token whose logit a longer
        phrase or the repeat bonus replaces. Ties go to the lower token id.
        """
        trie, node_logits, (bonuses, _) = self.trie, self.node_logits, self.bonuses(states, repeats)
        own = node_logits[trie.advance(states, tokens)] + bonuses * (repeats.guesses == tokens)

        def ahead(rows: Ints | slice, logits: Floats, others: Ints) -> Ints:
            tied = (logits == own[rows]) & (others < tokens[rows])
            return (((logits > own[rows]) | tied) & (others != tokens[rows])).astype(np.int64)

        singles = node_logits[trie.levels[0]]
        # Complex numbers sort by their real part, then by their imaginary part.
        order = np.sort(-singles + 1j * np.arange(len(singles)))
        ranks = np.searchsorted(order, -own + 1j * tokens) - (singles[tokens] > own)
        for rows, children in trie.continuations(states):
            others, replaced = trie.tokens[children], node_logits[trie.suffixes[children]]
            change = ahead(rows, node_logits[children], others) - ahead(rows, replaced, others)
            np.add.at(ranks, rows, change)
        guessed, every = node_logits[trie.advance(states, repeats.guesses)], slice(None)
        ranks += ahead(every, guessed + bonuses, repeats.guesses)
        return ranks - ahead(every, guessed, repeats.guesses)
