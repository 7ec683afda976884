"""What `compress` tells its user: above all, how large a corpus must be to pay for the file."""

import math
import shlex
from typing import Literal

import numpy as np

from boundlm.codec.container import ModelFile
from boundlm.core.certificate.record import CorpusSummary
from boundlm.core.forecast import draws_needed
from boundlm.corpus.batches import Batch, Floats, Ints, chunks, lengths_of
from boundlm.corpus.store import Corpus
from boundlm.predictors.loading import Decoded
from boundlm.predictors.predictor import Text
from boundlm.report.figures import aligned, wrapped
from boundlm.support.records import Record

_DOCUMENT_TOKENS = 500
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
        spread = min(gains.std(), gains.mean())
        return draws_needed(gains.mean(), spread, 0, fee, _DELTA, file.size_bits)

    return SampleSize(
        basis="measured" if is_measured else "assumed",
        loss=losses[:, 1].mean(),
        improvement=leads.mean() if file.given.base else None,
        tokens=units(np.ones(len(losses), np.int64)),
        documents=units(lengths),
    )


def assumed_sizes(file: ModelFile) -> list[SampleSize]:
    """For a few losses. A checkpoint's first is zero, which no model can beat."""
    guess, lengths = math.log2(file.given.vocabulary), np.array([_DOCUMENT_TOKENS])
    cases = [(guess, share * guess) for share in (0, 1 / 4, 1 / 2)]
    if file.given.base:
        cases = [(guess / 2, guess / 2 - gain) for gain in (1, 0.5, 0.1) if gain < guess / 2]
    return [_forecast(file, np.tile(x, (_DOCUMENT_TOKENS, 1)), lengths, False) for x in cases]


def measured_size(model: Decoded, corpus: Corpus) -> SampleSize:
    """From a few documents, drawn apart from those that a certificate will draw."""
    order = np.random.default_rng(0).choice(len(corpus), min(len(corpus), 1024), replace=False)
    part = next(chunks(lengths_of(corpus, order).clip(max=_LONGEST_SAMPLED), _SAMPLE_TOKENS))
    documents = [corpus.document(index)[:-1][:_LONGEST_SAMPLED] for index in order[part]]
    batch = Batch.of(documents, corpus.info.end_of_text)
    log2_probs = model.mixture.score(Text(batch), ranked=False).log2_probs
    return _forecast(model.file, 0.0 - log2_probs[:, -2:], batch.lengths, True)


def _about(count: int | None) -> str:
    return "never" if count is None else f"{round(count, 3 - len(str(count))):,}"


class Compressed(Record):
    path: str
    sha256: str
    kind: Literal["checkpoint", "fine-tune"]
    description: str
    weights: int
    """The numbers that were coded: for a fine-tune, those of the tensors that changed."""
    bits: int
    """The whole message, all of which is charged."""
    bits_per_weight: float
    needs: tuple[SampleSize, ...]
    corpus: CorpusSummary | None
    """If one was given; `needs` then has one entry, measured on it."""

    def _verdict(self) -> str:
        corpus, need = self.corpus, self.needs[0]
        command = "boundlm run CORPUS" + " --base NAME" * (self.kind == "fine-tune")
        retrain = f"`{command}` trains a model that fits what the corpus can pay."
        if corpus is None:
            return f"For a smaller corpus, lower --bits; or {retrain}"
        has = f"The corpus has {corpus.tokens:,} tokens in {corpus.documents:,} documents"
        if corpus.documents >= (need.documents or math.inf):
            return f"{has}, which should be enough."
        if corpus.tokens >= (need.tokens or math.inf):
            return f"{has}, which should be enough with --unit token only."
        problem = "this file is too large for it to pay for. Try fewer --bits"
        if need.tokens is None and need.documents is None:
            below = "its base" if self.kind == "fine-tune" else "guessing"
            problem = f"on a sample it is little or no better than {below}. Try more --bits"
        return f"{has}: {problem}; or {retrain}"

    def __str__(self) -> str:
        figure, goal = "loss", "its bound can be non-vacuous"
        if self.kind == "fine-tune":
            figure, goal = "improvement", "an improvement can be certified"
        basis = "if it scores as on a small sample of this one"
        if self.corpus is None:
            basis = f"if every token scores alike and documents have {_DOCUMENT_TOKENS} tokens"
        table = [(f"{figure}, bits per token", "tokens (--unit token)", "or documents")]
        table += [
            (f"{getattr(x, figure):.2f}", _about(x.tokens), _about(x.documents)) for x in self.needs
        ]
        wrote = f"Wrote {self.path}: {self.description}; {self.weights:,} numbers in "
        wrote += f"{self.bits:,} bits, {self.bits_per_weight:.2f} each."
        needed = (
            f"The corpus needed before {goal}, {basis} (at 95% confidence, with --samples all):"
        )
        check = f"To certify it:\n  boundlm certify {shlex.quote(self.path)} CORPUS --unit token"
        return "\n\n".join(
            [wrapped(wrote), wrapped(needed), aligned(table, ()), wrapped(self._verdict()), check]
        )
