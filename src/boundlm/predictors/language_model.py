"""A certified model of text, for its user: losses and samples. No certificate depends on it."""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from boundlm.core.claims.charges import Charges
from boundlm.corpus.batches import Batch, Floats, Ints
from boundlm.corpus.tokenizer import Tokenizer
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.predictor import Predictor, Text
from boundlm.support.errors import InputError


class LanguageModel:
    """What `boundlm.load` gives for a model of text."""

    def __init__(self, mixture: Mixture, tokenizer: Tokenizer) -> None:
        self._mixture, self._tokenizer = mixture, tokenizer

    @classmethod
    def of_ranking(
        cls, mixture: Mixture, tokenizer: Tokenizer, rung: int, tier: int | None
    ) -> Self:
        """One predictor alone, as a certificate's `best` names it."""
        names = [ranking[:2] for ranking in mixture.charges.rankings]
        if (rung, tier) not in names:
            known = (f"{rung} with --tier {tier}" if tier else str(rung) for rung, tier in names)
            raise InputError(f"This model has no such rung. --rung can be {', '.join(known)}.")
        alone = Charges(tokenizer.size, (0.0, 1.0), (0,))
        return cls(Mixture(alone, [mixture.predictors[names.index((rung, tier))]]), tokenizer)

    def _text(self, ids: Ints, scored: slice) -> Text:
        batch, marks = Batch.of([ids], self._tokenizer.end_of_text), np.zeros(len(ids) + 1, bool)
        marks[scored] = True
        return Text(replace(batch, scored=marks))

    def _log2_joint(self, text: Text) -> Floats:
        """log2 of each rung's weight times its probability of the scored tokens."""
        log2_probs = self._mixture.score(text, ranked=False).flat_log2_probs
        return self._mixture.flat_log2_weights + text.batch.per_document(log2_probs)[0]

    def bits_per_token(self, text: str) -> float:
        """The loss that a document certificate bounds, on one document."""
        ids = self._tokenizer.encode(text)
        joint = self._log2_joint(self._text(ids, slice(None)))
        return -float(np.logaddexp2.reduce(joint)) / (len(ids) + 1)

    def _within_the_experts(self, text: Text) -> tuple[Floats, Floats]:
        """For the last place: the log2 posteriors of its expert's rungs, and of the trunk's."""
        charges = self._mixture.charges
        mixture = self._mixture.leading(charges.trunk_rungs + 1)
        found = mixture.score(text, ranked=False)
        assert mixture.experts and charges.experts and found.expert_log2_probs is not None
        expert = mixture.experts.route(text)[-1]
        trunk = text.batch.per_document(found.log2_probs)[0]
        own = charges.experts.log2_weights[expert] + found.expert_log2_probs[0, expert]
        return own, trunk + np.log2(charges.weights[: len(trunk)])

    def generate(
        self, prompt: str = "", *, tokens: int = 200, temperature: float = 1.0, seed: int = 0
    ) -> str:
        """Continue `prompt` until end-of-text, or for `tokens` tokens. The prompt is included.

        At temperature 1 this samples the certified model; at 0 it takes the likeliest rung's
        likeliest tokens.
        """
        if not (0 <= temperature < math.inf and tokens >= 0 and seed >= 0):
            raise InputError("--temperature, --tokens and --seed must not be negative.")
        mixture, ids = self._mixture, self._tokenizer.encode(prompt)
        random, rungs = np.random.default_rng(seed), [None, *mixture.rungs]

        def pick(logits: Floats, unit_nats: float = math.log(2)) -> int:
            noise = temperature * random.gumbel(size=len(logits))
            return int((logits * unit_nats + noise).argmax())

        # Drawing a rung by Bayes' rule, then the text from it, is drawing from the mixture.
        chosen = pick(self._log2_joint(self._text(ids, slice(-1))))

        def writer(text: Text) -> Predictor | None:
            if mixture.experts is None:
                return rungs[chosen]
            if chosen > mixture.charges.trunk_rungs + 1:
                return rungs[chosen - 1]
            own, trunk = self._within_the_experts(text)
            return mixture.experts.tiers[tier - 1] if (tier := pick(own)) else rungs[pick(trunk)]

        for _ in range(tokens):
            text, logits = self._text(ids, slice(-1)), np.zeros(self._tokenizer.size)
            if (predictor := writer(text)) is not None:
                logits = predictor.logits(self._text(ids, slice(None)), np.array([len(ids)]))[0]
            if (token := pick(logits, 1)) == self._tokenizer.end_of_text:
                break
            ids = np.append(ids, token)
        return self._tokenizer.decode(ids)
