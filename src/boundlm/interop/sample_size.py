"""How large a corpus must be to pay for a model file: a forecast, with every unit scored."""

import math
from typing import Literal

import numpy as np

from boundlm.bounds.betting import Floats
from boundlm.bounds.gaffke import draws_needed
from boundlm.codec.container import ModelFile
from boundlm.corpus.batches import Batch, Ints, chunks, lengths_of
from boundlm.corpus.store import Corpus
from boundlm.predictors.loading import Decoded
from boundlm.predictors.predictor import Text
from boundlm.support.records import Record

DOCUMENT_TOKENS = 500
"""The length of a document, where there is no corpus to measure."""
_SAMPLE_TOKENS, _LONGEST_SAMPLED, _DELTA = 1 << 13, 1 << 12, 0.05


class SampleSize(Record):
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


def _forecast(file: ModelFile, losses: Floats, lengths: Ints, is_measured: bool) -> SampleSize:
    """`losses` are [tokens, 2]: the rung under the top, and the top."""
    odds_bits, leads = math.log2(file.weights[-1] / file.weights[-2]), losses[:, 0] - losses[:, 1]

    def units(lengths: Ints) -> int | None:
        # The mixture's gain over its lower rung, which must repay that rung's entry fee.
        gains = np.logaddexp2(0, odds_bits + np.add.reduceat(leads, lengths.cumsum() - lengths))
        gains, fee = gains / lengths, np.mean(np.logaddexp2(0, odds_bits) / lengths)
        return draws_needed(
            gains.mean(), min(gains.std(), gains.mean()), 0, fee, _DELTA, file.size_bits
        )

    return SampleSize(
        basis="measured" if is_measured else "assumed",
        loss=losses[:, 1].mean(),
        improvement=leads.mean() if file.given.base else None,
        tokens=units(np.ones(len(losses), np.int64)),
        documents=units(lengths),
    )


def assumed_sizes(file: ModelFile) -> list[SampleSize]:
    """For a few losses. A checkpoint's first is zero, which no model can beat."""
    guess, lengths = math.log2(file.given.vocabulary), np.array([DOCUMENT_TOKENS])
    cases = [(guess, share * guess) for share in (0, 1 / 4, 1 / 2)]
    if file.given.base:
        cases = [(guess / 2, guess / 2 - gain) for gain in (1, 0.5, 0.1) if gain < guess / 2]
    return [_forecast(file, np.tile(x, (DOCUMENT_TOKENS, 1)), lengths, False) for x in cases]


def measured_size(model: Decoded, corpus: Corpus) -> SampleSize:
    """From a few documents, drawn apart from those that a certificate will draw."""
    order = np.random.default_rng(0).choice(len(corpus), min(len(corpus), 1024), replace=False)
    part = next(chunks(lengths_of(corpus, order).clip(max=_LONGEST_SAMPLED), _SAMPLE_TOKENS))
    documents = [corpus.document(index)[:-1][:_LONGEST_SAMPLED] for index in order[part]]
    batch = Batch.of(documents, corpus.info.end_of_text)
    log2_probs = model.mixture.score(Text(batch), ranked=False).log2_probs
    return _forecast(model.file, 0.0 - log2_probs[:, -2:], batch.lengths, True)
