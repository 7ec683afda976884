"""A mixture of plain bigram tables, with experts, and its definition written out once more."""

import math
from dataclasses import dataclass

import numpy as np

from boundlm.core.claims.charges import Charges, ExpertCharges
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.predictor import Experts, Predictor

WEIGHTS = (1 / 8, 1 / 16, 1 / 4, 9 / 16)
PARTS = ((1.0,), (1 / 4, 3 / 4), (1 / 2, 1 / 2))
FEE_BITS, TRUNK_BITS, RUNG_BITS, OWN_BITS = 2, 56, (24, 32, 136), ((8,), (8, 24), (16, 32))


@dataclass(eq=False)
class Bigrams(Predictor):
    probs: np.ndarray

    def score(self, text, ranked):
        rows, tokens = self.probs[text.batch.inputs], text.batch.tokens
        order = np.argsort(-rows, axis=1, kind="stable")
        return np.log(rows[np.arange(len(rows)), tokens]), (order == tokens[:, None]).argmax(1)

    def logits(self, text, places):
        return np.log(self.probs[text.batch.inputs[places]])

    def nominal_seconds(self, ranked):
        return 1e-7


def blurred(truth):
    """Five tables that come ever nearer to `truth`: two for the trunk, two tiers, one on top."""
    return [(1 - blur) * truth + blur / len(truth) for blur in (0.9, 0.7, 0.4, 0.2, 0.01)]


def mixture_of(tables, base_rung=None):
    experts = ExpertCharges(2, TRUNK_BITS, FEE_BITS, PARTS, OWN_BITS)
    charges = Charges(len(tables[0]), WEIGHTS, RUNG_BITS, 0.05, experts, base_rung)
    first, second, low, high, top = map(Bigrams, tables)
    # The first expert has one rung, so the second tier repeats it there.
    high.probs = np.where(np.arange(len(low.probs))[:, None] % 3 == 0, low.probs, high.probs)
    routed = Experts(lambda text: text.batch.inputs % 3, [low, high])
    return Mixture(charges, [first, second, top], routed)


def by_definition(tables, ids, scored=None):
    """One document's probabilities, in plain products. `ids` end with end-of-text, the last id."""
    size, before = len(tables[0]), [len(tables[0]) - 1, *ids[:-1]]
    steps = [
        pair for i, pair in enumerate(zip(before, ids, strict=True)) if scored is None or scored[i]
    ]
    trunk, top, experts = np.array(WEIGHTS[:3]), WEIGHTS[3], {}
    for pair in steps:
        grown = trunk * [1 / size, tables[0][pair], tables[1][pair]]
        own = [grown.sum() / trunk.sum(), tables[2][pair], tables[3][pair]]
        expert = pair[0] % 3
        start = np.array([2.0**-FEE_BITS, *((1 - 2.0**-FEE_BITS) * np.array(PARTS[expert]))])
        experts[expert] = experts.get(expert, start) * own[: len(start)]
        trunk, top = grown, top * tables[4][pair]
    together = sum(WEIGHTS[:3]) * math.prod(own.sum() for own in experts.values())
    return {
        "length": len(steps),
        "trunk": trunk,
        "experts": experts,
        "together": together,
        "top": top,
    }
