"""How large a corpus must be to pay for a model file, by a certificate's own arithmetic.

These are forecasts, and prove nothing. They suppose that every unit is scored.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.bounds.rounding import round_up
from boundlm.codec.container import ModelFile
from boundlm.core.certificate.question import Unit
from boundlm.core.claims.inequalities import Betting
from boundlm.core.claims.lines import Asked, text_lines
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import Census
from boundlm.core.claims.units import UNITS
from boundlm.corpus.batches import Batch, Ints, chunks, lengths_of
from boundlm.corpus.store import Corpus
from boundlm.predictors.loading import Decoded
from boundlm.predictors.mixture import TokenScores
from boundlm.predictors.predictor import Text
from boundlm.predictors.scoring import with_losses
from boundlm.support.records import Record

DOCUMENT_TOKENS = 500
"""The length of a document, where there is no corpus to measure."""
_LOSS_SHARES = (0, 1 / 4, 1 / 2)
_BASE_LOSS_SHARE = 1 / 2
_IMPROVEMENTS = (1.0, 0.5, 0.1)
_SAMPLE_TOKENS, _LONGEST_SAMPLED = 1 << 13, 1 << 12
_DELTA = 0.05
_MOST_UNITS = 1 << 50


class Need(Record):
    """The corpus that a non-vacuous bound takes, or for a fine-tune a certified improvement."""

    basis: Literal["assumed", "measured"]
    """`assumed`: every token has this loss. `measured`: on a sample of the corpus."""
    loss: float
    """The file's top rung, in bits per token."""
    improvement: float | None
    """For a fine-tune: the base's loss less `loss`."""
    tokens: int | None
    """For `--unit token`. None if no corpus is large enough."""
    documents: int | None
    """For `--unit document`."""


@dataclass(frozen=True)
class _Forecast:
    file: ModelFile
    log2_probs: Floats  # [tokens, rungs + 1]
    lengths: Ints

    def _least_units(self, unit: Unit) -> int | None:
        batch = Batch(np.zeros(self.lengths.sum(), np.int64), self.lengths, 0)
        charges = replace(self.file.charges, base_rung=1 if self.file.given.base else None)
        tokens = TokenScores(self.log2_probs, self.log2_probs)
        scores = with_losses(charges, batch, tokens, UNITS[unit])
        lines = text_lines(Asked(UNITS[unit], Betting(), _DELTA), charges)
        loss = lines.over_base or lines.plain["bits_per_token"]

        def pays(units: int) -> bool:
            counts = np.diff(np.linspace(0, units, len(self.lengths) + 1).round())
            sample = Sample(scores, Census(self.lengths, counts), UNITS[unit], units)
            return round_up(loss.decompose(sample).bound) < loss.guess

        if not pays(_MOST_UNITS):
            return None
        few, enough = 1, _MOST_UNITS
        while enough > few * 1.001 + 1:
            middle = max(few + 1, math.isqrt(few * enough))
            few, enough = (few, middle) if pays(middle) else (middle, enough)
        return enough

    def need(self, basis: Literal["assumed", "measured"]) -> Need:
        losses = 0.0 - self.log2_probs.mean(axis=0)
        return Need(
            basis=basis,
            loss=losses[-1],
            improvement=None if self.file.given.base is None else losses[-2] - losses[-1],
            tokens=self._least_units("token"),
            documents=self._least_units("document"),
        )


def assumed_needs(file: ModelFile) -> list[Need]:
    """For a few losses. A checkpoint's first is zero, which no model can beat."""
    guess = math.log2(file.given.vocabulary)
    cases = [[guess, share * guess] for share in _LOSS_SHARES]
    if file.given.base is not None:
        base = _BASE_LOSS_SHARE * guess
        cases = [[guess, base, base - gain] for gain in _IMPROVEMENTS if gain < base]
    lengths = np.array([DOCUMENT_TOKENS])
    return [
        _Forecast(file, -np.tile(losses, (DOCUMENT_TOKENS, 1)), lengths).need("assumed")
        for losses in cases
    ]


def measured_need(model: Decoded, corpus: Corpus) -> Need:
    """From a few documents, drawn apart from those that a certificate will draw."""
    order = np.random.default_rng(0).choice(len(corpus), min(len(corpus), 1024), replace=False)
    part = next(chunks(lengths_of(corpus, order).clip(max=_LONGEST_SAMPLED), _SAMPLE_TOKENS))
    documents = [corpus.document(index)[:-1][:_LONGEST_SAMPLED] for index in order[part]]
    batch = Batch.of(documents, corpus.info.end_of_text)
    log2_probs = model.mixture.score(Text(batch), ranked=False).log2_probs
    return _Forecast(model.file, log2_probs, batch.lengths).need("measured")
