"""The phrase table: a token's logit is the sum of the weights of the phrases that it completes.

One token may also get a bonus: the *guess*, which followed when the document last said the same.
"""

from collections import defaultdict
from functools import lru_cache

import numpy as np

from boundlm.corpus.batches import Batch, Floats, Ints
from boundlm.predictors.predictor import RANK_CAP, Predictor, Text

Phrase = tuple[int, ...]

UNIT_NATS = 1 / 8
"""The logit that a weight of 1 stands for. Repeat coefficients use it too."""
LONGEST_MATCH = 8
_ROUNDING_ALLOWANCE = 2.0**-30
_SUREST = 1 - 2.0**-12


def find_repeats(batch: Batch) -> tuple[Ints, Ints]:
    """For each token: the length of the longest run before it that recurs, and its guess."""
    lengths, guesses = np.zeros((2, len(batch.tokens)), np.int64)
    alphabet, places, groups = int(batch.inputs.max()) + 1, np.arange(len(lengths)), batch.owners
    reach = places - batch.starts[groups] + 1
    for length in range(1, LONGEST_MATCH + 1):
        # End-of-text may recur inside a document, so only its start stops a run.
        inside = reach[places] >= length
        places, groups = places[inside], groups[inside]
        keys = groups * alphabet + batch.inputs[places - (length - 1)]
        order = np.argsort(keys, kind="stable")
        places, again = places[order], np.diff(keys[order], prepend=-1) == 0
        later = np.flatnonzero(again)
        lengths[places[later]], guesses[places[later]] = length, batch.tokens[places[later - 1]]
        shared = again | np.roll(again, -1)
        places, groups = places[shared], np.cumsum(~again)[shared]
    return lengths, guesses


def _keys(logits: Floats, tokens: Ints) -> np.ndarray:
    """They sort as tokens rank, since complex numbers go by their real part first."""
    return -logits + 1j * tokens


class PhraseTable(Predictor):
    def __init__(self, weights: dict[Phrase, int], repeat_coefficients: Ints | None) -> None:
        """`weights` hold every token, in order, and every prefix of a phrase.

        `repeat_coefficients` have a row (offset, slope) for each length of a match.
        """
        self.weights, self.repeat_coefficients = weights, repeat_coefficients
        followers = defaultdict(list)
        for phrase, weight in weights.items():
            followers[phrase[:-1]].append((phrase[-1], weight))
        self._followers = {context: np.array(pairs).T for context, pairs in followers.items()}
        self._summary = lru_cache(1 << 16)(self._summarised)

    def _contexts(self, batch: Batch) -> list[Phrase]:
        """For each token, the longest run before it in its document that some phrase continues."""
        contexts = []
        for inputs in np.split(batch.inputs, batch.starts[1:]):
            context: Phrase = ()
            for token in inputs.tolist():
                context += (token,)
                while context not in self._followers:
                    context = context[1:]
                contexts.append(context)
        return contexts

    def _read(self, text: Text) -> tuple[list[Phrase], Ints, Ints]:
        repeats = text.shared(find_repeats, lambda: find_repeats(text.batch))
        return text.shared(self, lambda: self._contexts(text.batch)), *repeats

    def _logits_after(self, context: Phrase) -> Floats:
        logits = self._followers[()][1] * UNIT_NATS
        for cut in range(len(context)):
            if (found := self._followers.get(context[cut:])) is not None:
                logits[found[0]] += found[1] * UNIT_NATS
        return logits

    def _summarised(self, context: Phrase) -> tuple[float, np.ndarray]:
        """Its log-normaliser, never below the exact one, and the keys of the likeliest tokens."""
        logits = self._logits_after(context)
        count = min(RANK_CAP + 1, len(logits))  # One of them may be a guess that is lowered.
        likeliest = np.flatnonzero(logits >= np.partition(logits, -count)[-count])
        leaders = np.sort(_keys(logits[likeliest], likeliest))[:count].copy()
        return np.log(np.exp(logits).sum()) + _ROUNDING_ALLOWANCE, leaders

    def _bonuses(self, lengths: Ints, log_probs: Floats) -> Floats:
        """What is added to each guess's logit, from its log-probability before that."""
        if self.repeat_coefficients is None:
            return np.zeros(len(lengths))
        offsets, slopes = self.repeat_coefficients.T[:, lengths - 1] * UNIT_NATS
        probs = np.minimum(np.exp(log_probs), _SUREST)
        log_odds = np.log(probs) - np.log1p(-probs)
        return np.clip(offsets + slopes * log_odds, -12, 24) * (lengths > 0)

    def score(self, text: Text, ranked: bool) -> tuple[Floats, Ints]:
        (contexts, lengths, guesses), tokens = self._read(text), text.batch.tokens
        places_after = defaultdict(list)
        for place, context in enumerate(contexts):
            places_after[context].append(place)
        own, guessed, log_normalisers = np.empty((3, len(tokens)))
        for context, places in places_after.items():
            logits, log_normalisers[places] = self._logits_after(context), self._summary(context)[0]
            own[places], guessed[places] = logits[tokens[places]], logits[guesses[places]]
        bonuses = self._bonuses(lengths, guessed - log_normalisers)
        own += bonuses * (guesses == tokens)
        log_normalisers += np.log1p(np.exp(guessed - log_normalisers) * np.expm1(bonuses))
        # Rank among the logits without the bonus, and correct for where that moves the guess.
        keys = _keys(own, tokens)
        ranks = (_keys(guessed + bonuses, guesses) < keys) * 1 - (_keys(guessed, guesses) < keys)
        for context, places in places_after.items() if ranked else ():
            ranks[places] += np.searchsorted(self._summary(context)[1], keys[places])
        return own - log_normalisers, ranks

    def logits(self, text: Text, places: Ints) -> np.ndarray:
        contexts, lengths, guesses = self._read(text)
        rows = np.empty((len(places), self._followers[()].shape[1]), np.float32)
        log_normalisers, cells = np.empty(len(places)), (np.arange(len(places)), guesses[places])
        for row, context in enumerate(contexts[place] for place in places):
            rows[row], log_normalisers[row] = self._logits_after(context), self._summary(context)[0]
        rows[cells] += self._bonuses(lengths[places], rows[cells] - log_normalisers)
        return rows

    def nominal_seconds(self, ranked: bool) -> float:
        return 3e-6 if ranked else 2e-6
