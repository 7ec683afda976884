"""How rungs and experts predict and are mixed, as docs/format.md gives it. Imports no boundlm."""

import math
from bisect import bisect_right
from dataclasses import dataclass

import numpy as np
import second_network
from second_format2_memory import Memory, states_of
from second_format2_tables import Symbols


class Network:
    """`under` is what it adds its logits to, if it is on a table."""

    def __init__(self, net, vocabulary, under, base):
        self.under = under if net["on_table"] else None
        if net["start"] == "base":
            self.logits = base.tuned(net)
        else:
            weights = second_network.rebuild(net, vocabulary)
            self.logits = lambda history: (
                weights[-1] @ second_network.features(net, weights, history)
            )

    def predict(self, history, state):
        logits = self.logits(history)
        odds = np.exp(logits - logits.max())
        odds *= self.under.predict(history, state) if self.under else 1
        return odds / odds.sum()


@dataclass
class Rung:
    bits: int
    base: object
    memory: Memory | None

    def predict(self, history, state):
        """Each token's probability, after a history that starts with end-of-text."""
        on_network = isinstance(self.base, Network)
        if on_network:
            base = self.base.predict(history, state)
            tilts = np.ones(len(base))
        else:
            base, tilts = self.base.predict(history)
        return self.memory.predict(state, base, tilts, on_network) if self.memory else base


@dataclass
class Experts:
    symbols: Symbols
    cuts: list
    ladders: list
    weights: list

    def route(self, history):
        before, previous = self.symbols.of_token[[0, *history][-2:]]
        return bisect_right(self.cuts, self.symbols.count * previous + before) - 1

    def predict(self, history, state):
        return self.ladders[self.route(history)][-1].predict(history, state)


@dataclass
class Routed:
    """The experts' last tables, without their memory."""

    experts: Experts

    def predict(self, history):
        return self.experts.ladders[self.experts.route(history)][-1].base.predict(history)


def score(model, tokens, given=0, per_token=False):
    """A document's log2 probability: by each rung, by each expert's trunk and rungs, in all."""
    totals, by_token, log2_weights = np.zeros(len(model.weights)), 0, np.log2(model.weights)
    ladders = model.experts.ladders if model.experts else []
    by_expert, trunk = [np.zeros(len(ladder) + 1) for ladder in ladders], slice(model.trunk + 1)
    for i, state in list(enumerate(states_of(tokens, model.vocabulary)))[given:]:
        history, token = (model.end_token, *tokens[:i]), tokens[i]
        before = log2_sum((log2_weights + totals)[trunk])
        found = [1 / model.vocabulary, *(r.predict(history, state)[token] for r in model.rungs)]
        totals, by_token = (
            totals + np.log2(found),
            by_token + math.log2(np.dot(model.weights, found)),
        )
        if ladders:
            j = model.experts.route(history)
            found = [rung.predict(history, state)[token] for rung in ladders[j]]
            by_expert[j] += [log2_sum((log2_weights + totals)[trunk]) - before, *np.log2(found)]
    terms = log2_weights + totals
    if ladders:
        pairs = zip(model.experts.weights, by_expert, strict=True)
        product = sum(log2_sum(np.log2(weights) + own) for weights, own in pairs)
        terms[trunk] = log2_weights[trunk] + product
    return totals, by_expert, by_token if per_token else log2_sum(terms)


def log2_sum(terms):
    return np.logaddexp2.reduce(terms)
