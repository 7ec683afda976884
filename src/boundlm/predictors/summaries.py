"""A mixture's rungs and experts, as its certificate lists them. No bound depends on this."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from boundlm.bounds.rounding import round_down
from boundlm.codec.container import ModelFile
from boundlm.core.certificate.figures import rung_losses
from boundlm.core.certificate.record import (
    ExpertsSummary,
    RungSummary,
    WindowSettings,
)
from boundlm.core.claims.charges import Charges
from boundlm.core.claims.gains import flat_log2_probs
from boundlm.core.claims.ladder import Ladder
from boundlm.core.claims.sample import Sample
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.predictor import Predictor


def pins_of(file: ModelFile) -> dict[str, Any]:
    given = file.given.model_dump(exclude={"vocabulary", "labels"})
    given["tokenizer_sha256"] = given["tokenizer_sha256"] or None
    return {**given, "sha256": file.sha256, "bits": file.size_bits}


def windows_of(predictor: Predictor) -> WindowSettings | None:
    if (read := predictor.windowing) is None:
        return None
    return WindowSettings(
        context=read.context, stride=read.stride, opening_token=read.opening_token
    )


def _gains(ladder: Ladder, sample: Sample) -> list[dict[str, float]]:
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


def of_mixture(
    mixture: Mixture,
    names: Sequence[str],
    rung_bits: Sequence[int],
    sample: Sample,
    ladder: Ladder | None,
) -> dict[str, Any]:
    charges, losses = mixture.charges, rung_losses(sample)
    gains: list[dict[str, Any]] = _gains(ladder, sample) if ladder else [{}] * len(names)
    # With tokens as units, the experts are one rung of the ladder.
    flat_gain = gains.pop(charges.trunk_rungs)["net_gain"] if len(gains) > len(names) else None
    rungs = [RungSummary(name="uniform", weight=charges.weights[0], bits=0, loss=losses[0])]
    for index, (rung, bits) in enumerate(zip(mixture.rungs, rung_bits, strict=True)):
        rungs.append(
            RungSummary(
                name=names[index],
                weight=charges.weights[index + 1],
                bits=bits,
                loss=losses[index + 1],
                windows=windows_of(rung),
                **gains[index],
            )
        )
    experts = charges.experts and _experts(charges, sample, ladder, flat_gain)
    return {"rungs": tuple(rungs), "experts": experts}
