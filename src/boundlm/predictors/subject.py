"""A mixture of predictors as a subject, and its rungs and experts as a certificate lists them."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from boundlm.bounds.rounding import round_down
from boundlm.codec.container import ModelFile
from boundlm.core.certificate.figures import beside_log_losses, rung_losses
from boundlm.core.certificate.record import Bound, ExpertsSummary, RungSummary
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Cost, Findings, Setting, Subject
from boundlm.core.claims.asked import Asked, Lines
from boundlm.core.claims.betting_sample import BettingSample
from boundlm.core.claims.charges import Charges
from boundlm.core.claims.gains import flat_log2_probs
from boundlm.core.claims.ladder import Ladder
from boundlm.core.claims.lines import text_lines
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import TOP_K, Census, Scores
from boundlm.corpus.batches import Batch
from boundlm.corpus.store import Corpus
from boundlm.predictors.loading import Decoded
from boundlm.predictors.mixture import bayes_mixtures
from boundlm.predictors.predictor import Text
from boundlm.predictors.scoring import score_text, sum_gains, text_costs


def pins_of(file: ModelFile) -> dict[str, Any]:
    given = file.given.model_dump(exclude={"vocabulary", "labels"})
    given["tokenizer_sha256"] = given["tokenizer_sha256"] or None
    return {**given, "sha256": file.sha256, "bits": file.size_bits}


def _gains(ladder: Ladder, sample: Sample) -> list[dict[str, Any]]:
    """Per rung of the ladder's own charges: what is certified, before and after its entry fee."""
    weights = np.cumsum(ladder.charges.weights)
    fees = np.log2(weights[1:] / weights[:-1]) * ladder.entry_fee(sample, 1 / 2).bound
    return [
        {"certified_gain": round_down(term.assured), "net_gain": round_down(term.assured - fee)}
        for term, fee in zip(ladder.rung_terms(sample), fees.tolist(), strict=True)
    ]


def _experts(
    charges: Charges, sample: Sample, ladder: Ladder | None, net_gain: float | None
) -> ExpertsSummary:
    experts, scores = charges.experts, sample.scores
    assert experts is not None
    terms = ladder.expert_terms(sample) if ladder else []
    if ladder and terms:
        net_gain = round_down(-ladder.of_experts(sample).bound)
    ladders = tuple(
        tuple(
            RungSummary(
                name="expert",
                weight=experts.weights(expert)[1 + rung],
                bits=experts.trunk_bits + bits,
                certified_gain=round_down(terms[expert][rung].assured) if terms else None,
            )
            for rung, bits in enumerate(own_bits)
        )
        for expert, own_bits in enumerate(experts.own_bits)
    )
    together = flat_log2_probs(charges, scores)[:, experts.trunk_rungs + 1]
    return ExpertsSummary(
        trunk_rungs=experts.trunk_rungs,
        trunk_bits=experts.trunk_bits,
        fee_bits=experts.fee_bits,
        bits=experts.tier_bits(experts.tiers),
        loss=float(sample.mean(-together / scores.lengths)),
        net_gain=net_gain,
        ladders=ladders,
    )


class TextSubject(Subject):
    """As it stands, for a file without networks: those need a `NetworkSubject`."""

    sample = BettingSample
    base_rung: int | None = None
    """The rung that is the unchanged base, counted from 1."""

    def __init__(self, model: Decoded) -> None:
        file, self.tokenizer = model.file, model.tokenizer
        self.mixture, self.names, self.rung_bits = model.mixture, model.names, file.rung_bits
        self.bits, self.leading_parts = file.charges.flat().rung_bits[-1], model.mixture.parts
        self.pins, self.first_format = pins_of(file) | {"alpha": file.alpha}, file.version

    def costs(self, setting: Setting, mean_length: float) -> tuple[Cost, list[Cost]]:
        whole, leading = text_costs(self.mixture, setting.asked.unit, mean_length)
        return whole, leading if setting.asked.inequality == "ladder" else []

    def score(self, batch: Batch, corpus: Corpus, asked: Asked) -> Scores:
        return score_text(self.mixture, batch, asked.unit)

    def token_log2_probs(self, batch: Batch) -> np.ndarray:
        log2_probs = self.mixture.score(Text(batch), ranked=False).flat_log2_probs
        return bayes_mixtures(batch, log2_probs, self.mixture.flat_log2_weights)[0]

    def near_ties(self, batch: Batch, corpus: Corpus) -> np.ndarray:
        return np.zeros((len(batch.lengths), len(TOP_K)))

    def census(self, setting: Setting, work: SharedWork, parts_in_full: int) -> Census:
        corpus, documents, found = setting.corpus, setting.documents, {}
        if parts_in_full:
            some = self.mixture.leading(parts_in_full)
            gains, seconds = partial(sum_gains, some, corpus), some.nominal_seconds(ranked=False)
            sums = work.in_chunks("Scoring every document", corpus, documents, gains, seconds)
            found = {name: rows.sum(axis=0) / len(documents) for name, rows in sums.items()}
        kinds = {"length": corpus.scored_lengths, "byte_length": corpus.byte_lengths}
        for name, lengths in kinds.items():
            if lengths is not None:
                histogram = np.unique(lengths[documents], return_counts=True)
                found[f"corpus_{name}s"], found[f"corpus_{name}_counts"] = histogram
        return Census.of(found)

    def lines(self, setting: Setting, sample: Sample) -> Lines:
        charges, rung = self.mixture.charges, self.base_rung
        if rung and not self.handicaps and rung < self.mixture.parts:
            charges = replace(charges, base_rung=rung)
        return text_lines(setting.asked, charges)

    def findings(
        self, setting: Setting, sample: Sample, lines: Lines, bounds: dict[str, Bound]
    ) -> Findings:
        charges, names, losses = self.mixture.charges, self.names, rung_losses(sample)
        loss = lines.plain["bits_per_token"]
        ladder = loss if isinstance(loss, Ladder) else None
        gains = _gains(ladder, sample) if ladder else [{}] * len(names)
        # With tokens as units, the experts are one rung of the ladder.
        flat_gain = gains.pop(charges.trunk_rungs)["net_gain"] if len(gains) > len(names) else None
        columns = ["uniform", *names], charges.weights, [0, *self.rung_bits], losses, [{}, *gains]
        rungs = tuple(
            RungSummary(name=name, weight=weight, bits=bits, loss=loss, **gain)
            for name, weight, bits, loss, gain in zip(*columns, strict=True)
        )
        experts = charges.experts and _experts(charges, sample, ladder, flat_gain)
        model = self.identity.changed(rungs=rungs, experts=experts)
        size_bits = -flat_log2_probs(charges, sample.scores)[:, -1].sum()
        return Findings(model, beside_log_losses(setting, sample, size_bits, bounds))
