"""From scores to bounds. Everything here can be redone from `scores.npz` and the certificate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from boundlm.bounds import ladder
from boundlm.bounds.betting import Evidence, Floats, soften, softened_sum
from boundlm.bounds.hoeffding import hoeffding_terms, smoothed_range
from boundlm.bounds.rounding import round_down, round_up
from boundlm.certificate.question import Question
from boundlm.certificate.record import Bound, Gap, Improvement
from boundlm.certificate.scoring import TOP_K
from boundlm.certificate.sharing import Scores
from boundlm.codec.container import ModelFile


@dataclass(frozen=True)
class Findings:
    bounds: dict[str, Bound]
    certified_gains: list[float]
    """One per rung above uniform; empty unless the ladder was used."""
    improvement: Improvement | None


@dataclass(frozen=True)
class Arithmetic:
    file: ModelFile
    question: Question
    units: int
    """m: the certified documents, or their tokens."""
    subsampled: bool
    scores: Scores
    held_out: Scores | None

    @property
    def _per_token(self) -> bool:
        return self.question.unit == "token"

    def mean(self, values: Floats) -> Floats:
        """Over units. Draws for tokens are in proportion to length already."""
        by_length = self._per_token and not self.subsampled
        return np.average(values, axis=0, weights=self.scores["lengths"] if by_length else None)

    def _line(
        self, loss: Callable[[Scores], Floats], guess: float, bound: float, parts: Sequence[float]
    ) -> Bound:
        """`parts` are what the message and the subsample add to the bound."""
        empirical, held_out = float(self.mean(loss(self.scores))), None
        if self.held_out is not None:
            weights = self.held_out["lengths"] if self._per_token else None
            held_out = float(np.average(loss(self.held_out), weights=weights))
        bound = round_up(bound)
        return Bound(
            bound=bound,
            empirical=empirical,
            held_out=held_out,
            random_guess=guess,
            vacuous=bound >= guess,
            gap=Gap(
                message=parts[0], subsampling=parts[1], confidence=bound - empirical - sum(parts)
            ),
        )

    def _hoeffding(
        self, loss: Callable[[Scores], Floats], width: float, delta: float
    ) -> tuple[float, tuple[float, float]]:
        drawn = len(self.scores["lengths"]) if self.subsampled else None
        bits = self.file.rung_bits[-1]
        parts = hoeffding_terms(width, bits, self.units, drawn, delta, tokens=self._per_token)
        return float(self.mean(loss(self.scores))) + sum(parts), parts

    def _evidence(self, softened: Floats, delta: float) -> Evidence:
        if self.subsampled:
            return Evidence.of_draws(softened, self.units, delta)
        return Evidence.of_all(self.mean(softened), self.units, delta)

    def _document_evidence(self, values: Floats, delta: float) -> Evidence:
        if self.subsampled:
            return Evidence.of_draws(soften(values), self.units, delta)
        return Evidence.of_all(softened_sum(values) / len(values), self.units, delta)

    def _error(self, column: int, guess: float, delta: float) -> Bound:
        def errors(scores: Scores) -> Floats:
            return 1 - scores["hits"][:, column] / (
                1 if self.file.given.labels else scores["lengths"]
            )

        if self.question.inequality == "hoeffding":
            bound, parts = self._hoeffding(errors, 1.0, delta)
            message = min(parts[0], max(0, 1 - (bound - parts[0])))
            room = 1 - (bound - sum(parts))
            return self._line(errors, guess, min(1, bound), (message, min(parts[1], room)))
        shares = 1 - errors(self.scores)
        if self._per_token:
            # Each token's hit is 0 or 1, and is softened before the block is averaged.
            evidence = self._evidence(shares[:, None] * soften(1.0), delta)
        else:
            evidence = self._document_evidence(shares, delta)
        bits = self.file.rung_bits[-1]
        return self._line(errors, guess, 1 - evidence.lower_bound(bits), _costs(evidence, bits))

    def _gain_evidence(self, delta: float) -> list[Evidence]:
        scores = self.scores
        if self._per_token:
            return [self._evidence(rung, delta) for rung in scores["softened_gains"].swapaxes(0, 1)]
        complete = scores.get("table_softened_means", np.empty(0))
        gains = ladder.gains(scores["log2_probs"], scores["lengths"], self.file.weights)
        return [
            *(Evidence.of_all(mean, self.units, delta) for mean in complete),
            *(self._document_evidence(values, delta) for values in gains.T[len(complete) :]),
        ]

    def findings(self, is_fine_tune: bool) -> Findings:
        file, delta = self.file, self.question.delta
        vocabulary, weights = file.given.vocabulary, file.weights
        if file.given.labels:
            error = self._error(0, 1 - 1 / len(file.given.labels), delta)
            return Findings({"error": error}, [], None)
        top_k = [k for k in TOP_K if k < vocabulary]
        guess, certified, improvement = math.log2(vocabulary), [], None
        if self.question.inequality == "hoeffding":
            each = delta / (1 + len(top_k))
            width = smoothed_range(vocabulary, file.alpha)
            found = self._hoeffding(_smoothed_losses, width, each)
            loss = self._line(_smoothed_losses, guess, *found)
        else:
            each = delta * (1 - ladder.LENGTH_SHARE) / (len(file.sections) + len(top_k))
            inverse_length = 1.0
            if not self._per_token:
                counts = self.scores["corpus_lengths"], self.scores["corpus_length_counts"]
                inverse_length = ladder.inverse_length_bound(*counts, delta * ladder.LENGTH_SHARE)
            rungs = list(zip(self._gain_evidence(each), file.rung_bits, strict=True))
            certified = [evidence.lower_bound(bits) for evidence, bits in rungs]
            bound = ladder.risk_bound(vocabulary, weights[0], inverse_length, certified)
            parts = np.sum([_costs(*rung) for rung in rungs], axis=0).tolist()
            loss = self._line(lambda scores: scores["losses"], guess, bound, parts)
            if is_fine_tune:
                gain = ladder.improvement_bound(certified[-1], weights[-2], inverse_length)
                measured = self.rung_losses()[-2] - loss.empirical
                improvement = Improvement(bound=round_down(gain), empirical=measured)
        errors = {
            f"top{k}_error": self._error(column, 1 - k / vocabulary, each)
            for column, k in enumerate(top_k)
        }
        return Findings({"bits_per_token": loss, **errors}, certified, improvement)

    def rung_losses(self) -> list[float]:
        """Each rung's own bits per token, uniform first."""
        return self.mean(-self.scores["log2_probs"] / self.scores["lengths"][:, None]).tolist()


def _smoothed_losses(scores: Scores) -> Floats:
    return scores["smoothed_losses"]


def _costs(evidence: Evidence, bits: int) -> tuple[float, float]:
    """What the message and the subsample each take off a lower bound."""
    free = evidence.lower_bound(0)
    return free - evidence.lower_bound(bits), evidence.without_subsampling().lower_bound(0) - free
