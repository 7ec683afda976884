"""The figures that stand beside the bounds. No bound depends on them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from boundlm.bounds.rounding import round_down, round_up
from boundlm.codec.container import ModelFile
from boundlm.core.certificate.record import (
    Bound,
    ExpertsSummary,
    Gap,
    RungSummary,
    WindowSettings,
)
from boundlm.core.certificate.subject import Setting
from boundlm.core.claims.charges import Charges
from boundlm.core.claims.gains import flat_log2_probs
from boundlm.core.claims.ladder import Ladder
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import needed
from boundlm.corpus.batches import Batch, chunks, lengths_of
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.network.model import Network

WHOLE_CORPUS_TOKENS = 1 << 25
"""Up to this size, token frequencies are counted in every document, and not in the draws."""
_LARGEST_POWER = 1000


def pins_of(file: ModelFile) -> dict[str, Any]:
    given = file.given.model_dump(exclude={"vocabulary", "labels"})
    given["tokenizer_sha256"] = given["tokenizer_sha256"] or None
    return {**given, "sha256": file.sha256, "bits": file.size_bits}


def windows_of(network: Network) -> WindowSettings:
    spec = network.spec
    return WindowSettings(
        context=spec.context, stride=spec.stride, opening_token=network.opening_token
    )


def rung_losses(sample: Sample) -> list[float]:
    """Each rung's own bits per token, uniform first."""
    return sample.mean(-needed(sample.scores.log2_probs) / sample.scores.lengths[:, None]).tolist()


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
                windows=next(map(windows_of, rung.networks), None),
                **gains[index],
            )
        )
    experts = charges.experts and _experts(charges, sample, ladder, flat_gain)
    return {"rungs": tuple(rungs), "experts": experts}


def _token_entropy(setting: Setting, sample: Sample) -> float:
    corpus, documents = setting.corpus, setting.documents
    if lengths_of(corpus, documents).sum() > WHOLE_CORPUS_TOKENS:
        documents = needed(sample.scores.documents)
    counts = np.zeros(corpus.info.vocabulary)
    for part in chunks(lengths_of(corpus, documents), 1 << 20):
        batch = Batch.read(corpus, documents[part])
        counts += np.bincount(batch.tokens, batch.scored, len(counts))
    shares = counts[counts > 0] / counts.sum()
    return float(-shares @ np.log2(shares))


def _pooled(line: Bound, sample: Sample, charges: Charges, lengths: np.ndarray | None) -> Bound:
    scores, total = sample.scores, needed(lengths).sum()
    size_bits = -flat_log2_probs(charges, scores)[:, -1].sum()
    inner, inner_bits = (
        total - needed(scores.end_markers).sum(),
        size_bits + needed(scores.end_log2_probs).sum(),
    )
    return line.changed(
        pooled=size_bits / total, pooled_without_end=inner_bits / inner if inner else None
    )


def _perplexity(line: Bound) -> Bound:
    """A geometric mean over the units."""

    def power(bits: float | None) -> Any:
        return None if bits is None else math.pow(2, min(bits, _LARGEST_POWER))

    names = "empirical", "held_out", "random_guess", "token_entropy", "pooled", "pooled_without_end"
    figures = {name: power(getattr(line, name)) for name in names} | {"token_entropy": None}
    bound, gap = round_up(power(line.bound)), line.gap
    free, whole = power(line.bound - gap.message), power(line.bound - gap.message - gap.subsampling)
    gap = Gap(
        message=bound - free, subsampling=free - whole, confidence=whole - figures["empirical"]
    )
    return line.changed(bound=bound, gap=gap, **figures)


def beside_log_losses(
    setting: Setting, sample: Sample, charges: Charges, bounds: dict[str, Bound]
) -> dict[str, Bound]:
    """Adds the baseline, the pooled figures, and the lines that restate bits per token."""
    scores, bounds = sample.scores, dict(bounds)
    line = bounds["bits_per_token"].changed(token_entropy=_token_entropy(setting, sample))
    if setting.format == 1:
        return bounds | {"bits_per_token": line}
    if not sample.unit.is_token:
        line = _pooled(line, sample, charges, scores.lengths)
        if "bits_per_byte" in bounds:
            bounds["bits_per_byte"] = _pooled(
                bounds["bits_per_byte"], sample, charges, scores.byte_lengths
            )
        elif not setting.corpus.info.tokenizer_sha256:
            bounds["bits_per_byte"] = line
    bounds["bits_per_token"] = line
    return bounds | ({"perplexity": _perplexity(line)} if line.bound < _LARGEST_POWER else {})
