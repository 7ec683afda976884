"""A mixture with networks as a subject: their precision, and the improvement over their base."""

from dataclasses import replace
from typing import Any

import numpy as np

from boundlm.bounds.rounding import round_down
from boundlm.core.certificate.assumptions import Assumed, Warned
from boundlm.core.certificate.figures import rung_losses
from boundlm.core.certificate.precision import FROM_SCRATCH_BITS, PRETRAINED_BITS, token_ties
from boundlm.core.certificate.record import FORMAT, Bound, Improvement, ModelSummary, WindowSettings
from boundlm.core.certificate.subject import Findings, Setting
from boundlm.core.claims.asked import Lines
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import TOP_K, needed
from boundlm.corpus.batches import Batch
from boundlm.corpus.store import Corpus
from boundlm.corpus.tokenizer import ByteTokenizer, Tokenizer, load_tokenizer
from boundlm.predictors.builder import Builder
from boundlm.predictors.cache.model import plain
from boundlm.predictors.loading import Decoded
from boundlm.predictors.network.model import Network
from boundlm.predictors.network.specs import FAIR_CONTEXT
from boundlm.predictors.predictor import Predictor, Text
from boundlm.predictors.subject import TextSubject
from boundlm.support.errors import InputError

_LOGITS_AT_ONCE = 1 << 24


def windows_of(rung: Predictor) -> WindowSettings | None:
    """How the rung's network reads, if it runs one."""
    if not isinstance(network := plain(rung), Network):
        return None
    spec, opening = network.spec, network.opening_token
    return WindowSettings(context=spec.context, stride=spec.stride, opening_token=opening)


def _bases_tokenizer(builder: Builder) -> Tokenizer | None:
    base = builder.base
    try:
        return load_tokenizer(base.name, base.revision, sha256=builder.given.tokenizer_sha256)
    except InputError:
        # Only a model of bytes can do without a tokenizer.
        return ByteTokenizer() if base.config.get("vocab_size") == ByteTokenizer.size else None


class NetworkSubject(TextSubject):
    base: Network | None = None
    """The model over which an improvement is claimed."""
    misread: tuple[str, ...] = ()
    """The ways in which a released format reads it otherwise than its own library does."""

    def __init__(self, model: Decoded, format: int) -> None:
        super().__init__(model)
        networks = {k: x for k, x in enumerate(model.rungs, 1) if isinstance(x, Network)}
        self.is_enforced = all(network.is_enforced for network in networks.values())
        is_pretrained = model.file.given.base or "checkpoint" in self.names
        self.tolerance_bits = PRETRAINED_BITS if is_pretrained else FROM_SCRATCH_BITS
        if unchanged := [k for k, network in networks.items() if network.is_plain_base]:
            self.base_rung, self.base = unchanged[-1], networks[unchanged[-1]]
            self.pins["windows"] = windows_of(self.base)
        if bases := [
            x for k, x in networks.items() if k in unchanged or self.names[k - 1] == "base"
        ]:
            self._find_handicaps(bases, _bases_tokenizer(model.builder), format)

    def conditions(self, model: ModelSummary) -> Assumed:
        yield from super().conditions(model)
        if self.handicaps:
            said = "Warning: the figures for the base are those of a handicapped base: it"
            said += f" {'; it '.join(self.handicaps)}. As published, it may beat this model."
            yield "handicapped-base", said
        if not self.is_enforced:
            said = "Warning: boundlm cannot hold this family of models to reading only earlier"
            trust = "The claim trusts that its weights were not built to look ahead."
            yield "causal-on-trust", f"{said} tokens. {trust}"
        if self.misread:
            said = "The model is not scored as its own library would score it: it"
            yield Warned("misread", f"{said} {'; it '.join(self.misread)}")

    def _find_handicaps(self, bases: list[Network], own: Tokenizer | None, format: int) -> None:
        """`own` is the tokenizer that the base came with."""
        found = [phrase for base in bases for phrase in base.handicaps]
        if not all(base.is_plain_base for base in bases):
            found.append("adds its logits to a table's")
        misopened = [base for base in bases if own and base.opening_token != own.opening[-1]]
        # Under another tokenizer a base reads ids that mean nothing to it, and anything beats it.
        is_foreign = own is None or own.numbering() != self.tokenizer.numbering()
        if is_foreign or any(base.spec.opening is not None for base in misopened):
            found.append("reads tokens that are not its own")
        misread = ["opens documents otherwise than its tokenizer does"] * bool(misopened)
        misread += ["leaves some of its weights unused"] * any(x.backbone.unused for x in bases)
        if format < FORMAT:  # Released formats took these for fair, and their figures stand.
            self.misread = tuple(misread)
        else:
            found += misread
        self.handicaps = tuple(dict.fromkeys(found))

    def near_ties(self, batch: Batch, corpus: Corpus) -> np.ndarray:
        text, ties = Text(batch), np.zeros((len(batch.tokens), len(TOP_K)), bool)
        places = np.arange(len(ties)) if batch.scored is None else np.flatnonzero(batch.scored)
        blocks = -(-len(places) * self.tokenizer.size // _LOGITS_AT_ONCE)
        for predictor in filter(windows_of, self.mixture.predictors):
            for some in np.array_split(places, blocks):
                logits = predictor.logits(text, some)
                ties[some] |= token_ties(logits, batch.tokens[some], self.tolerance_bits)
        return batch.per_document(ties)

    def _measured_improvement(self, sample: Sample, lines: Lines) -> dict[str, Any]:
        base_loss = rung_losses(sample)[self.base_rung or 0]
        own_loss = float(sample.mean(needed(sample.scores.losses)))
        return {"empirical": base_loss - own_loss, "base_loss": base_loss}

    def findings(
        self, setting: Setting, sample: Sample, lines: Lines, bounds: dict[str, Bound]
    ) -> Findings:
        found = super().findings(setting, sample, lines, bounds)
        windows = [None, *map(windows_of, self.mixture.rungs)]
        rungs = [x.changed(windows=own) for x, own in zip(found.model.rungs, windows, strict=True)]
        found = replace(found, model=found.model.changed(rungs=tuple(rungs)))
        if lines.over_base is None or self.base is None:
            return found
        context, longest = self.base.spec.context, self.base.backbone.longest_context
        limits = self.handicaps
        if not limits and context < longest:
            limits = (f"reads {context:,} tokens at a time, of the {longest:,} that it can",)
        elif not limits and context < FAIR_CONTEXT:
            limits = (f"reads {context:,} tokens at a time, the limit in its configuration",)
        bound = round_down(-lines.over_base.decompose(sample).bound)
        measured = self._measured_improvement(sample, lines)
        return replace(
            found, improvement=Improvement(bound=bound, limits=limits or None, **measured)
        )
