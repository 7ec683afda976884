"""A model of no bits as a subject. Causality is checked from outside."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from boundlm.core.certificate.assumptions import Assumed
from boundlm.core.certificate.figures import beside_log_losses, rung_losses
from boundlm.core.certificate.precision import token_ties
from boundlm.core.certificate.record import Bound, ModelSummary, RungSummary, WindowSettings
from boundlm.core.certificate.subject import Cost, Findings, Setting, Subject
from boundlm.core.claims.asked import Asked, Lines
from boundlm.core.claims.engine_lines import engine_lines, mixture_losses
from boundlm.core.claims.gaffke_sample import GaffkeSample
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import TOP_K, Scores, needed
from boundlm.core.engine import Engine, Predictions
from boundlm.corpus.batches import Batch, Floats
from boundlm.corpus.passages import Passage, passages_of
from boundlm.corpus.store import Corpus
from boundlm.support.errors import InputError

_LEAST_CHECKS, _CHECKS_PER_PASSAGE = 8, 0.01
_UNEXPLAINED = 4
"""A mean gap of so many times an engine's tolerance is no matter of rounding."""


class EngineSubject(Subject):
    first_format, sample = 3, GaffkeSample

    def __init__(self, engine: Engine, base: Engine | None = None) -> None:
        """`base` is only pinned here, as an adapter's own is."""
        self.engine, self.tokenizer = engine, engine.tokenizer
        self.tolerance_bits = engine.tolerance_bits
        self._gaps_bits = list[float]()
        self._windows = context, stride = engine.context, -(-engine.context // 2)
        opening = self.tokenizer.opening[-1]
        self.pins = engine.pins | {
            "bits": 0,
            "tokenizer": self.tokenizer.name,
            "tokenizer_sha256": self.tokenizer.sha256 or None,
            "tokenizer_revision": self.tokenizer.revision,
            "windows": WindowSettings(context=context, stride=stride, opening_token=opening),
        }
        if base := base or engine.base:
            name = base.pins["name"]
            if base.base is not None:  # The model under that adapter would be pinned by no hash.
                raise InputError(f"{name} is an adapter, so it cannot be a base. Use `compare`.")
            self.pins["base"], self.pins["base_sha256"] = name, base.pins.get("sha256")
            self.pins["base_revision"] = base.pins.get("revision")

    def conditions(self, model: ModelSummary) -> Assumed:
        yield from super().conditions(model)
        if not self.engine.scores_end:
            yield None, "Where a text ends is not scored, so the losses are of its beginning."
        if not model.sha256:
            said = (
                "A served model cannot be pinned by a hash. Assumes that one model answered "
                "throughout, with its own log-probabilities. It may have been changed since."
            )
            yield "served", said
        checked = " Positions drawn at random agreed." * self.engine.has_prefixes
        yield "causal-sampled", f"Assumes that the model reads only earlier tokens.{checked}"

    def check_fit(self, corpus: Corpus, asked: Asked) -> None:
        super().check_fit(corpus, asked)
        if (asked.unit, asked.inequality) != ("document", "ladder"):
            raise InputError("For token units or Hoeffding's bound, tune by --recipe compressed.")

    def costs(self, setting: Setting, mean_length: float) -> tuple[Cost, list[Cost]]:
        return Cost(self.engine.seconds_per_token), []

    @property
    def key(self) -> object:
        return self.pins, self.engine.identity

    def as_read(self, batch: Batch) -> Batch:
        """With only those tokens marked that the engine can score."""
        marks = batch.is_scored if self.engine.scores_end else batch.is_scored & ~batch.end_markers
        return replace(batch, scored=marks)

    def passages(self, batch: Batch) -> list[Passage]:
        return passages_of(batch, self.tokenizer.opening, *self._windows, self.engine.scores_end)

    def check_causality(self, passages: Sequence[Passage], log2_probs: Floats) -> None:
        """Score some positions again from their prefixes alone. No author can foresee which."""
        engine, gaps, entropy = self.engine, self._gaps_bits, np.random.default_rng()
        if not (engine.has_prefixes and passages):
            return
        ends = np.cumsum([passage.scored.sum() for passage in passages])
        due = entropy.binomial(len(passages), _CHECKS_PER_PASSAGE)
        for row in entropy.integers(ends[-1], size=max(due, _LEAST_CHECKS - len(gaps))):
            ids, scored = passages[index := int(np.searchsorted(ends, row, side="right"))]
            place = np.flatnonzero(scored)[row - ends[index]]
            prefix = Passage(ids[: place + 1], np.arange(place + 1) == place)
            (alone,) = engine.predict([prefix], ranked=False).log2_probs
            gaps.append(log2_probs[row] - alone)
        # Rounding has no sign, so its mean shrinks as the checks add up. Looking ahead has one.
        gap, signed = np.mean(np.abs(gaps)), abs(np.mean(gaps)) / (1 / 8 + 3 / np.sqrt(len(gaps)))
        if max(gap, signed) > _UNEXPLAINED * engine.tolerance_bits:
            raise InputError(
                f"{engine.pins['name']} reads later tokens or other documents: from its prefix "
                f"alone, a token's loss differs by {gap:.2g} bits on average, which its precision "
                "does not explain. Only a causal language model can be certified."
            )

    def predicted(self, batch: Batch, ranked: bool = False) -> Predictions:
        engine, passages = self.engine, self.passages(batch)
        found = engine.predict(passages, ranked)
        if not (found.log2_probs <= engine.tolerance_bits).all():
            raise InputError(
                f"{engine.pins['name']} gives a loss that is not a number, or below 0. If it "
                "overflows in this precision, try --dtype float32."
            )
        self.check_causality(passages, found.log2_probs)
        return found

    def token_log2_probs(self, batch: Batch) -> np.ndarray:
        log2_probs = np.zeros(len(batch.tokens))
        log2_probs[self.as_read(batch).scored] = self.predicted(batch).log2_probs
        return log2_probs

    def score(self, batch: Batch, corpus: Corpus, asked: Asked) -> Scores:
        read, ranked = self.as_read(batch), self.engine.has_distributions
        found, size = self.predicted(batch, ranked), self.tokenizer.size
        lengths, own = np.maximum(read.scored_lengths, 1), summed(read, found.log2_probs)
        is_end = batch.end_markers[read.scored]
        scores = Scores(
            lengths,
            log2_probs=np.column_stack([-np.log2(size) * lengths, own]),
            losses=mixture_losses(own, lengths, size),
            end_markers=summed(read, is_end),
            end_log2_probs=summed(read, is_end * found.log2_probs),
        )
        if ranked:
            hits = summed(read, needed(found.ranks)[:, None] < TOP_K)
            scores = replace(scores, hits=hits, ranking_hits=hits[:, None])
        return replace(scores, rival_losses=self._with_base(read, corpus, found))

    def _with_base(self, read: Batch, corpus: Corpus, found: Predictions) -> Floats | None:
        """Its own loss and its base's on each document, where an improvement is claimed."""
        return None

    def near_ties(self, batch: Batch, corpus: Corpus) -> np.ndarray:
        tokens, ties = batch.tokens[(read := self.as_read(batch)).scored], []
        for rows in self.engine.distributions(self.passages(batch)):
            ties.append(token_ties(rows, tokens[: len(rows)], self.tolerance_bits))
            tokens = tokens[len(rows) :]
        return summed(read, np.concatenate(ties))

    def lines(self, setting: Setting, sample: Sample) -> Lines:
        return engine_lines(setting.asked, self.tokenizer.size, self.engine.has_distributions)

    def findings(
        self, setting: Setting, sample: Sample, lines: Lines, bounds: dict[str, Bound]
    ) -> Findings:
        parts = zip(("uniform", "model"), (0, self.bits), rung_losses(sample), strict=True)
        rungs = [RungSummary(name=name, weight=0.5, bits=bits, loss=x) for name, bits, x in parts]
        size_bits = -needed(sample.scores.log2_probs)[:, -1].sum()
        bounds = beside_log_losses(setting, sample, size_bits, bounds)
        return Findings(self.identity.changed(rungs=rungs), bounds)


def summed(batch: Batch, values: np.ndarray) -> Floats:
    """Per document, from one row for each scored token."""
    sums = np.zeros((len(batch.lengths), *values.shape[1:]))
    np.add.at(sums, np.repeat(np.arange(len(sums)), batch.scored_lengths), values)
    return sums
