"""A mixture of predictors as a subject, and the one that a model file describes."""

from dataclasses import replace
from functools import partial

import numpy as np

from boundlm.bounds.rounding import round_down
from boundlm.core.certificate.figures import beside_log_losses, rung_losses
from boundlm.core.certificate.plan import Cost
from boundlm.core.certificate.precision import FROM_SCRATCH_BITS, PRETRAINED_BITS, token_ties
from boundlm.core.certificate.record import FORMAT, Bound, Improvement
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Findings, Setting, Subject
from boundlm.core.claims.asked import Asked, Lines
from boundlm.core.claims.gains import flat_log2_probs
from boundlm.core.claims.lines import text_lines
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import TOP_K, Census, Scores, needed
from boundlm.corpus.batches import Batch
from boundlm.corpus.store import Corpus
from boundlm.predictors import summaries
from boundlm.predictors.loading import Decoded
from boundlm.predictors.mixture import Mixture, bayes_mixtures
from boundlm.predictors.predictor import FAIR_CONTEXT, Predictor, Text
from boundlm.predictors.scoring import score_text, sum_gains, text_costs

_LOGITS_AT_ONCE = 1 << 24


class TextSubject(Subject):
    mixture: Mixture
    names: list[str]
    rung_bits: list[int]
    """As the file has them, which may be less than is charged."""
    base: Predictor | None = None
    """The model over which an improvement is claimed."""

    def costs(self, setting: Setting, mean_length: float) -> tuple[Cost, list[Cost]]:
        whole, leading = text_costs(self.mixture, setting.asked.unit, mean_length)
        return whole, leading if setting.asked.inequality.name == "ladder" else []

    def score(self, batch: Batch, corpus: Corpus, asked: Asked) -> Scores:
        return score_text(self.mixture, batch, asked.unit)

    def token_log2_probs(self, batch: Batch) -> np.ndarray:
        log2_probs = self.mixture.score(Text(batch), ranked=False).flat_log2_probs
        # Experts take the trunk's place, and its weight.
        charges, scored = self.mixture.charges, batch.scored
        first = 0 if charges.experts is None else charges.trunk_rungs + 1
        weights = [sum(charges.weights[:first])] * bool(first) + list(charges.weights[first:])
        each = np.ascontiguousarray(log2_probs[:, first:]), np.log2([weights])
        scored = np.ones(len(log2_probs), bool) if scored is None else np.array(scored)
        return bayes_mixtures(*each, np.zeros(len(scored), np.int64), batch.owners, scored)[0]

    def near_ties(self, batch: Batch, corpus: Corpus) -> np.ndarray:
        text, ties = Text(batch), np.zeros((len(batch.tokens), len(TOP_K)), bool)
        places = np.arange(len(ties)) if batch.scored is None else np.flatnonzero(batch.scored)
        blocks = -(-len(places) * self.tokenizer.size // _LOGITS_AT_ONCE)
        for predictor in (x for x in self.mixture.predictors if x.windowing):
            for some in np.array_split(places, blocks):
                logits = predictor.logits(text, some)
                ties[some] |= token_ties(logits, batch.tokens[some], self.tolerance_bits)
        return batch.per_document(ties)

    def census(self, setting: Setting, work: SharedWork, parts_in_full: int) -> Census:
        corpus, documents, found = setting.corpus, setting.documents, {}
        if parts_in_full:
            some = self.mixture.leading(parts_in_full)
            gains, seconds = partial(sum_gains, some, corpus), some.nominal_seconds(ranked=False)
            sums = work.in_chunks("Scoring every document", corpus, documents, gains, seconds)
            found = {name: rows.sum(axis=0) / len(documents) for name, rows in sums.items()}
        for name, lengths in (
            ("length", corpus.scored_lengths),
            ("byte_length", corpus.byte_lengths),
        ):
            if lengths is not None:
                histogram = np.unique(lengths[documents], return_counts=True)
                found[f"corpus_{name}s"], found[f"corpus_{name}_counts"] = histogram
        return Census.of(found)

    def lines(self, setting: Setting, sample: Sample) -> Lines:
        charges, rung = self.mixture.charges, self.base_rung
        if rung and not self.handicaps and rung < self.mixture.parts:
            charges = replace(charges, base_rung=rung)
        return text_lines(setting.asked, charges)

    @property
    def base_rung(self) -> int | None:
        return next((k for k, x in enumerate(self.mixture.rungs, 1) if x is self.base), None)

    def _measured_improvement(self, sample: Sample, lines: Lines) -> dict[str, float]:
        base_loss = rung_losses(sample)[self.base_rung or 0]
        own_loss = float(sample.mean(needed(sample.scores.losses)))
        return {"empirical": base_loss - own_loss, "base_loss": base_loss}

    def findings(
        self, setting: Setting, sample: Sample, lines: Lines, bounds: dict[str, Bound]
    ) -> Findings:
        model = self.identity.changed(
            **summaries.of_mixture(self.mixture, self.names, self.rung_bits, sample, lines.ladder)
        )
        improvement = None
        if lines.over_base is not None and self.base and (read := self.base.windowing):
            limits = list(self.handicaps)
            context, longest = read.context, read.longest_context
            if not limits and context < longest:
                limits = [f"reads {context:,} tokens at a time, of the {longest:,} that it can"]
            elif not limits and context < FAIR_CONTEXT:
                limits = [f"reads {context:,} tokens at a time, the limit in its configuration"]
            improvement = Improvement(
                bound=round_down(-lines.over_base.decompose(sample).bound),
                limits=tuple(limits) or None,
                **self._measured_improvement(sample, lines),
            )
        size_bits = -flat_log2_probs(self.mixture.charges, sample.scores)[:, -1].sum()
        return Findings(model, beside_log_losses(setting, sample, size_bits, bounds), improvement)


class FileSubject(TextSubject):
    def __init__(self, model: Decoded, format: int = FORMAT) -> None:
        file, self.tokenizer = model.file, model.tokenizer
        self.mixture, self.names, self.rung_bits = model.mixture, model.names, file.rung_bits
        self.bits, self.leading_parts = file.charges.flat().rung_bits[-1], model.mixture.parts
        self.first_format = file.version
        networks = [rung.windowing for rung in model.rungs if rung.windowing]
        self.is_enforced = all(network.is_enforced for network in networks)
        if networks:
            is_pretrained = file.given.base or "checkpoint" in self.names
            self.tolerance_bits = PRETRAINED_BITS if is_pretrained else FROM_SCRATCH_BITS
        plain = [rung for rung in model.rungs if rung.is_plain_base]
        self.base = plain[-1] if plain else None
        bases = [
            rung
            for rung, name in zip(model.rungs, self.names, strict=True)
            if name == "base" or rung in plain
        ]
        found = [phrase for x in bases if x.windowing for phrase in x.windowing.handicaps]
        found += ["adds its logits to a table's"] * (len(bases) > len(plain))
        found += ["reads tokens that are not its own"] * model.has_foreign_tokenizer
        opening = ["opens documents otherwise than its tokenizer does"] * model.has_foreign_opening
        # Released formats took that for fair, and their figures stand.
        self.handicaps = tuple(dict.fromkeys(found + opening * (format == FORMAT)))
        self.misread = tuple(opening * (format < FORMAT))
        self.pins = summaries.pins_of(file) | {"alpha": file.alpha}
        self.pins["windows"] = self.base and summaries.windows_of(self.base)


def subject_of(model: Decoded, format: int = FORMAT) -> Subject:
    if model.classifier is None:
        return FileSubject(model, format)
    from boundlm.predictors.classifier.subject import LabelSubject

    return LabelSubject(model)
