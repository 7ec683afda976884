"""The certified model of text: the uniform model, the rungs and any experts, scored together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from boundlm.codec.jit import compiled
from boundlm.core.claims.charges import Charges
from boundlm.corpus.batches import Batch, Floats, Ints
from boundlm.predictors.predictor import Experts, Predictor, Text
from boundlm.support.errors import InputError

_SECONDS_PER_MIXED_TOKEN = 3e-8


@compiled
def _log2_total(log2_weights: Floats, log2_probs: Floats) -> float:
    largest, total = -np.inf, 0.0
    for rung in range(len(log2_probs)):
        largest = max(largest, log2_weights[rung] + log2_probs[rung])
    for rung in range(len(log2_probs)):
        total += np.exp2(log2_weights[rung] + log2_probs[rung] - largest)
    return largest + np.log2(total)


@compiled
def _bayes_loop(
    log2_probs: Floats, log2_weights: Floats, route: Ints, owners: Ints, scored: np.ndarray
) -> tuple[Floats, Floats, np.ndarray]:
    shape = (owners[-1] + 1, len(log2_weights))
    sums, used = np.zeros((*shape, log2_probs.shape[1])), np.zeros(shape, np.bool_)
    totals, conditionals = np.zeros(shape), np.zeros(len(route))
    for place in range(len(route)):
        if scored[place]:
            own = owners[place], route[place]
            for rung in range(log2_probs.shape[1]):
                sums[own][rung] += log2_probs[place, rung]
            total = _log2_total(log2_weights[route[place]], sums[own])
            conditionals[place], totals[own], used[own] = total - totals[own], total, True
    return conditionals, sums, used


def bayes_mixtures(
    batch: Batch, log2_probs: Floats, log2_weights: Floats, route: Ints | None = None
) -> tuple[Floats, Floats, np.ndarray]:
    """One mixture per row of weights, each updated on its own scored positions of a document.

    Returns each token's log2 probability under its mixture; and per document and mixture, each
    rung's total and whether the mixture was used.
    """
    route = np.zeros_like(batch.tokens) if route is None else route
    given = np.ascontiguousarray(log2_probs), np.atleast_2d(log2_weights), route.astype(np.int64)
    return _bayes_loop(*given, batch.owners, np.array(batch.is_scored))


@dataclass(frozen=True)
class TokenScores:
    log2_probs: Floats  # [tokens, K + 1], uniform first
    flat_log2_probs: Floats
    """The same, with a column for all the experts together in their place."""
    expert_log2_probs: Floats | None = None  # [documents, J, T + 1]
    experts_used: np.ndarray | None = None  # [documents, J]
    ranks: Ints | None = None  # [tokens, rankings]


@dataclass(frozen=True)
class Mixture:
    charges: Charges
    rungs: Sequence[Predictor]
    experts: Experts | None = None

    @property
    def parts(self) -> int:
        """Its rungs, and one more for any experts."""
        return len(self.rungs) + (self.experts is not None)

    def leading(self, parts: int) -> Self:
        """Its first parts, with the weights that they have in the whole."""
        if self.experts is None or parts <= self.charges.trunk_rungs:
            return replace(self, rungs=self.rungs[:parts], experts=None)
        return replace(self, rungs=self.rungs[: parts - 1])

    @property
    def predictors(self) -> list[Predictor]:
        """One for each of `charges.rankings`."""
        trunk, tiers = self.charges.trunk_rungs, self.experts.tiers if self.experts else ()
        return [*self.rungs[:trunk], *tiers, *self.rungs[trunk:]]

    @property
    def flat_log2_weights(self) -> Floats:
        """For `flat_log2_probs`. Any experts stand in for the whole trunk, and take its weight."""
        weights, trunk = list(self.charges.weights), self.charges.trunk_rungs + 1
        if self.experts is None:
            with np.errstate(divide="ignore"):  # A rung that is loaded alone has all the weight.
                return np.log2(weights)
        return np.append([-np.inf] * trunk, np.log2([sum(weights[:trunk]), *weights[trunk:]]))

    def nominal_seconds(self, ranked: bool) -> float:
        return sum(p.nominal_seconds(ranked) + _SECONDS_PER_MIXED_TOKEN for p in self.predictors)

    def score(self, text: Text, ranked: bool) -> TokenScores:
        found = [predictor.score(text, ranked) for predictor in self.predictors]
        uniform = np.full(len(text.batch.tokens), -math.log2(self.charges.vocabulary))
        columns = np.column_stack([uniform, *(log_probs / math.log(2) for log_probs, _ in found)])
        if not np.isfinite(columns).all():
            raise InputError("The model gives a loss that is not finite, so it cannot be scored.")
        route = None if self.experts is None else self.experts.route(text)
        ranks = np.column_stack([ranks for _, ranks in found])
        return replace(mixed(self.charges, text, columns, route), ranks=ranks)


def mixed(charges: Charges, text: Text, columns: Floats, route: Ints | None) -> TokenScores:
    """`columns` are the log2 probabilities of the uniform model and of each ranking's predictor."""
    batch, experts = text.batch, charges.experts
    if experts is None or route is None:
        return TokenScores(columns, columns)
    if not 0 <= route.min() <= route.max() < len(experts.parts):
        raise InputError("The model sends a token to an expert that it lacks.")
    above = experts.trunk_rungs + 1
    trunk, tiers, top = np.split(columns, [above, above + experts.tiers], axis=1)
    weights = np.array(charges.weights[:above])
    under, _, _ = bayes_mixtures(batch, trunk, np.log2(weights / weights.sum()))
    own = np.column_stack([under, tiers])
    together, sums, used = bayes_mixtures(batch, own, experts.log2_weights, route)
    return TokenScores(np.hstack([trunk, top]), np.column_stack([trunk, together, top]), sums, used)
