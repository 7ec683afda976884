"""The certified model: a Bayesian mixture of the uniform model and the rungs."""

import math
from collections.abc import Sequence

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.corpus.batches import Batch, Ints
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.errors import InputError
from boundlm.models.predictor import Predictor, Text


def score_rungs(
    rungs: Sequence[Predictor], batch: Batch, vocabulary: int, ranked: bool
) -> tuple[Floats, Ints]:
    """Each token's log2 probability per rung, uniform first, and its rank under the last rung."""
    text = Text(batch)
    columns, ranks = [np.full(len(batch.tokens), -math.log2(vocabulary))], batch.tokens
    for rung in rungs:
        log_probs, ranks = rung.score(text, ranked and rung is rungs[-1])
        columns.append(log_probs / math.log(2))
    log2_probs = np.column_stack(columns)
    if not np.isfinite(log2_probs).all():
        raise InputError("The model gives a loss that is not finite, so it cannot be scored.")
    return log2_probs, ranks


class LanguageModel:
    """What `boundlm.load` gives for a model of text."""

    def __init__(
        self, rungs: Sequence[Predictor], weights: Sequence[float], tokenizer: Tokenizer
    ) -> None:
        self._rungs, self._weights, self._tokenizer = rungs, np.array(weights), tokenizer

    def _log2_joint(self, ids: np.ndarray, closed: bool) -> Floats:
        """log2 of each rung's weight times its probability of the tokens."""
        batch = Batch.of([ids], self._tokenizer.end_of_text)
        log2_probs, _ = score_rungs(self._rungs, batch, self._tokenizer.size, ranked=False)
        return np.log2(self._weights) + log2_probs[: len(ids) + closed].sum(axis=0)

    def bits_per_token(self, text: str) -> float:
        """The loss that a document certificate bounds, on one document."""
        ids = self._tokenizer.encode(text)
        return -float(np.logaddexp2.reduce(self._log2_joint(ids, closed=True))) / (len(ids) + 1)

    def generate(
        self, prompt: str = "", *, tokens: int = 200, temperature: float = 1.0, seed: int = 0
    ) -> str:
        """Continue `prompt` until end-of-text, or for `tokens` tokens. The prompt is included.

        At temperature 1 this samples the certified model; at 0 it takes the likeliest rung's
        likeliest tokens.
        """
        if not (0 <= temperature < math.inf and tokens >= 0 and seed >= 0):
            raise InputError("--temperature, --tokens and --seed must not be negative.")
        size, end = self._tokenizer.size, self._tokenizer.end_of_text
        ids = self._tokenizer.encode(prompt)
        random = np.random.default_rng(seed)

        def pick(logits: Floats) -> int:
            return int((logits + temperature * random.gumbel(size=len(logits))).argmax())

        # Drawing a rung by Bayes' rule, then the text from it, is drawing from the mixture.
        writer = pick(self._log2_joint(ids, closed=False) * math.log(2))
        for _ in range(tokens):
            logits = np.zeros(size)
            if writer:
                logits = self._rungs[writer - 1].logits(
                    Text(Batch.of([ids], end)), np.array([len(ids)])
                )[0]
            if (token := pick(logits)) == end:
                break
            ids = np.append(ids, token)
        return self._tokenizer.decode(ids)
