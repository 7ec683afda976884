"""How far to trust the guess from a document's own repeats: a logistic fit per match length."""

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Ints
from boundlm.models.phrases import UNIT_NATS, PhraseTable, guess_logits
from boundlm.models.repeats import LONGEST_MATCH, Repeats

_RIDGE = 4.0


def fit_repeats(table: PhraseTable, states: Ints, repeats: Repeats, tokens: Ints) -> Ints:
    rows, coefficients = [], np.zeros(2)
    for length in range(1, LONGEST_MATCH + 1):
        some = np.flatnonzero(repeats.lengths == length)
        guesses = repeats.guesses[some]
        logits = guess_logits(np.exp(table.plain_log_probs(states[some], guesses)))
        # Shrinking to the shorter match keeps rare lengths sensible, and cheap to code.
        coefficients = _regress(logits, guesses == tokens[some], coefficients)
        slope = np.rint(coefficients[1] / UNIT_NATS)
        centre = logits.mean() if len(some) else 0
        offset = coefficients[0] + (coefficients[1] - slope * UNIT_NATS) * centre
        rows.append([2 * np.rint(offset / UNIT_NATS / 2), slope])
    return np.array(rows, np.int64)


def _regress(logits: Floats, hits: np.ndarray, prior: Floats) -> Floats:
    features = np.column_stack([np.ones(len(logits)), logits])
    coefficients = prior.copy()
    for _ in range(25):
        probs = (1 + np.tanh((logits + features @ coefficients) / 2)) / 2
        gradient = features.T @ (hits - probs) - _RIDGE * (coefficients - prior)
        curvature = (features.T * (probs * (1 - probs))) @ features + _RIDGE * np.eye(2)
        move = np.linalg.solve(curvature, gradient)
        reach = np.abs(features @ move).max(initial=0)
        coefficients += move / max(1, reach / 2)
        if reach < 0.01:
            break
    return coefficients
