"""The figures that stand beside a bound on bits per token. No bound depends on them."""

import math
from typing import Any

import numpy as np

from boundlm.bounds.rounding import round_up
from boundlm.core.certificate.record import Bound, Gap
from boundlm.core.certificate.subject import Setting
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import needed
from boundlm.corpus.batches import Batch, chunks, lengths_of

WHOLE_CORPUS_TOKENS = 1 << 25
"""Up to this size, token frequencies are counted in every document, and not in the draws."""
_LARGEST_POWER = 1000


def rung_losses(sample: Sample) -> list[float]:
    """Each rung's own bits per token, uniform first."""
    return sample.mean(-needed(sample.scores.log2_probs) / sample.scores.lengths[:, None]).tolist()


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


def _pooled(line: Bound, sample: Sample, size_bits: float, lengths: np.ndarray | None) -> Bound:
    total = needed(lengths).sum()
    text = total - needed(sample.scores.end_markers).sum()
    text_bits = size_bits + needed(sample.scores.end_log2_probs).sum()
    without_end = text_bits / text if text else None
    return line.changed(pooled=size_bits / total, pooled_without_end=without_end)


def _perplexity(line: Bound) -> Bound:
    """A geometric mean over the units."""

    def power(bits: float | None) -> Any:
        return None if bits is None else math.pow(2, min(bits, _LARGEST_POWER))

    names = "empirical", "held_out", "random_guess", "pooled", "pooled_without_end"
    figures = {name: power(getattr(line, name)) for name in names}
    bound, gap = round_up(power(line.bound)), line.gap
    free, whole = power(line.bound - gap.message), power(line.bound - gap.message - gap.subsampling)
    gap = Gap(
        message=bound - free, subsampling=free - whole, confidence=whole - figures["empirical"]
    )
    return line.changed(bound=bound, gap=gap, token_entropy=None, **figures)


def beside_log_losses(
    setting: Setting, sample: Sample, size_bits: float, bounds: dict[str, Bound]
) -> dict[str, Bound]:
    """Adds the baseline, the pooled figures, and the lines that restate bits per token.

    `size_bits` is the top rung's own loss, summed over all the scored documents.
    """
    scores, bounds = sample.scores, dict(bounds)
    line = bounds["bits_per_token"].changed(token_entropy=_token_entropy(setting, sample))
    if sample.unit == "document":
        line = _pooled(line, sample, size_bits, scores.lengths)
        if "bits_per_byte" in bounds:
            in_bytes = bounds["bits_per_byte"]
            bounds["bits_per_byte"] = _pooled(in_bytes, sample, size_bits, scores.byte_lengths)
        elif not setting.corpus.info.tokenizer_sha256:
            bounds["bits_per_byte"] = line
    bounds["bits_per_token"] = line
    return bounds | ({"perplexity": _perplexity(line)} if line.bound < _LARGEST_POWER else {})
