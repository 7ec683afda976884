"""A model of no bits beside its base, over which it is proved to improve."""

from dataclasses import replace

import numpy as np

from boundlm.bounds.rounding import round_down
from boundlm.core.certificate.assumptions import Assumed, Warned
from boundlm.core.certificate.outcome import typical_of
from boundlm.core.certificate.record import Bound, Improvement, ModelSummary
from boundlm.core.certificate.subject import Cost, Findings, Setting
from boundlm.core.claims.asked import Asked, Lines
from boundlm.core.claims.engine_lines import engine_lines
from boundlm.core.claims.paired import Shortfall
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import needed
from boundlm.core.engine import Engine, Predictions
from boundlm.core.engine_subject import EngineSubject, summed
from boundlm.corpus.batches import Batch, Floats
from boundlm.corpus.store import Corpus


def lines_with_base(asked: Asked, vocabulary: int, has_ranks: bool, bits: int = 0) -> Lines:
    lines = engine_lines(asked, vocabulary, has_ranks, has_base=True, bits=bits)
    cap = lines.plain["bits_per_token"].guess
    return replace(lines, over_base=Shortfall(lines.shares["improvement"], bits, 0, cap))


def improvement_of(lines: Lines, sample: Sample) -> Improvement:
    shortfall = lines.over_base
    assert isinstance(shortfall, Shortfall)
    gains = -shortfall.values(sample.scores)
    return Improvement(
        bound=round_down(-shortfall.decompose(sample).bound),
        empirical=gains.mean(),
        base_loss=needed(sample.scores.rival_losses)[:, 1].mean(),
        cap=shortfall.cap,
        typical=typical_of(gains, lines.shares),
        deviation=gains.std(),
    )


class TunedSubject(EngineSubject):
    def __init__(self, engine: Engine, base: Engine, is_templated: bool) -> None:
        super().__init__(engine, base)
        self.base, self._under, self._is_templated = base, EngineSubject(base), is_templated
        self.tolerance_bits = max(engine.tolerance_bits, base.tolerance_bits)

    def conditions(self, model: ModelSummary) -> Assumed:
        yield from super().conditions(model)
        own, other = self.tokenizer.conventions, self.base.tokenizer.conventions
        is_foreign = self._is_templated and other.templates and other.templates != own.templates
        if is_foreign or own.opening != other.opening:
            said = "The base has another opening or chat template than the model, and may do better"
            yield Warned("handicapped-base", f"{said} by its own")

    def costs(self, setting: Setting, mean_length: float) -> tuple[Cost, list[Cost]]:
        return Cost(self.engine.seconds_per_token + self.base.seconds_per_token), []

    @property
    def key(self) -> object:
        return super().key, self.base.tokenizer.opening

    def _with_base(self, read: Batch, corpus: Corpus, found: Predictions) -> Floats:
        """The end marker counts in a difference only if both models have the same one."""
        own = found.log2_probs
        is_same_end = self.tokenizer.end_name == self.base.tokenizer.end_name
        if not (is_same_end or corpus.info.reading.score == "assistant"):
            own = own[~read.end_markers[read.scored]]
            read = replace(read, scored=needed(read.scored) & ~read.end_markers)
        pair = np.column_stack([own, self._under.predicted(read).log2_probs])
        return -summed(read, pair) / np.maximum(read.scored_lengths, 1)[:, None]

    def lines(self, setting: Setting, sample: Sample) -> Lines:
        has_ranks = self.engine.has_distributions
        return lines_with_base(setting.asked, self.tokenizer.size, has_ranks, self.bits)

    def findings(
        self, setting: Setting, sample: Sample, lines: Lines, bounds: dict[str, Bound]
    ) -> Findings:
        gain = improvement_of(lines, sample)
        if self.base.context < self.engine.context:
            gain = gain.changed(limits=(f"reads {self.base.context:,} tokens at a time",))
        return replace(super().findings(setting, sample, lines, bounds), improvement=gain)


def beside_base(engine: Engine, base: Engine, is_templated: bool) -> EngineSubject:
    """No improvement is claimed over a base that reads other ids."""
    if engine.tokenizer.shares_ids(base.tokenizer, with_templates=is_templated):
        return TunedSubject(engine, base, is_templated)
    return EngineSubject(engine, base)
