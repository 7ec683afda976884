"""Models of text as subjects: one from a model file, and one that is certified as it is."""

from dataclasses import replace
from functools import partial

import numpy as np

from boundlm.bounds.rounding import round_down
from boundlm.core.certificate.plan import Cost
from boundlm.core.certificate.record import Bound, Improvement, ModelSummary
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Findings, Setting, Subject
from boundlm.core.claims import lines as current
from boundlm.core.claims.charges import Charges
from boundlm.core.claims.lines import Asked, Lines
from boundlm.core.claims.paired import Shortfall
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import Census, Scores, needed
from boundlm.corpus.batches import Batch
from boundlm.corpus.store import Corpus
from boundlm.legacy.format1 import lines as v1
from boundlm.legacy.format2.external import External
from boundlm.predictors import summaries
from boundlm.predictors.loading import Decoded
from boundlm.predictors.mixture import Mixture
from boundlm.predictors.network.model import Network
from boundlm.predictors.network.specs import FAIR_CONTEXT
from boundlm.predictors.predictor import Predictor, Text
from boundlm.predictors.scoring import score_text, sum_gains, text_costs
from boundlm.support.errors import InputError

_LINES = {1: v1.text_lines, 2: current.text_lines}


class TextSubject(Subject):
    mixture: Mixture
    names: list[str]
    rung_bits: list[int]
    """As the file has them, which may be less than is charged."""
    base: Network | None = None
    """The model over which an improvement is claimed."""

    @property
    def identity(self) -> ModelSummary:
        return ModelSummary(**self.pins, rungs=())

    def costs(self, setting: Setting, mean_length: float) -> tuple[Cost, list[Cost]]:
        whole, leading = text_costs(self.mixture, setting.asked.unit, mean_length)
        return whole, leading if setting.asked.inequality.name == "ladder" else []

    def score(self, batch: Batch, corpus: Corpus, asked: Asked) -> Scores:
        return score_text(self.mixture, batch, asked.unit)

    def own_losses(self, batch: Batch, corpus: Corpus, asked: Asked) -> np.ndarray:
        """What stands for this model when it is compared with another."""
        return needed(self.score(batch, corpus, asked).losses)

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

    def _charges(self, setting: Setting) -> Charges:
        return self.mixture.charges

    def lines(self, setting: Setting, sample: Sample) -> Lines:
        return _LINES[setting.format](setting.asked, self._charges(setting))

    def _measured_improvement(self, sample: Sample, lines: Lines) -> dict[str, float]:
        rung = [rung is self.base for rung in self.mixture.rungs].index(True) + 1
        base_loss = summaries.rung_losses(sample)[rung]
        own_loss = float(sample.mean(needed(sample.scores.losses)))
        return {"empirical": base_loss - own_loss, "base_loss": base_loss}

    def findings(
        self, setting: Setting, sample: Sample, lines: Lines, bounds: dict[str, Bound]
    ) -> Findings:
        model = self.identity.changed(
            **summaries.of_mixture(self.mixture, self.names, self.rung_bits, sample, lines.ladder)
        )
        improvement = None
        if lines.over_base is not None and self.base is not None:
            limits = list(self.handicaps)
            context, longest = self.base.spec.context, self.base.longest_context
            if not limits and context < longest:
                limits = [f"reads {context:,} tokens at a time, of the {longest:,} that it can"]
            elif not limits and context < FAIR_CONTEXT and setting.format > 1:
                limits = [f"reads {context:,} tokens at a time, the limit in its configuration"]
            improvement = Improvement(
                bound=round_down(-lines.over_base.decompose(sample).bound),
                limits=tuple(limits) or None,
                **self._measured_improvement(sample, lines),
            )
        return Findings(
            model,
            summaries.beside_log_losses(setting, sample, self.mixture.charges, bounds),
            improvement,
        )


class FileSubject(TextSubject):
    def __init__(self, model: Decoded) -> None:
        file, given = model.file, model.file.given
        self.mixture, self.names, self.sha256 = model.mixture, model.names, file.sha256
        self.tokenizer, self.tokenizer_sha256 = given.tokenizer, given.tokenizer_sha256
        self.vocabulary, self.rung_bits = given.vocabulary, file.rung_bits
        self.first_format = file.version
        networks = [network for rung in model.rungs for network in rung.networks]
        self.is_enforced = all(network.is_enforced for network in networks)
        plain = [rung for rung in model.rungs if isinstance(rung, Network) and rung.is_plain_base]
        self.base = plain[-1] if plain else None
        bases = [
            rung
            for rung, name in zip(model.rungs, self.names, strict=True)
            if name == "base" or rung in plain
        ]
        found = [phrase for rung in bases for x in rung.networks for phrase in x.handicaps]
        found += ["adds its logits to a table's"] * (len(bases) > len(plain))
        found += ["reads tokens that are not its own"] * model.has_foreign_tokenizer
        self.handicaps = tuple(dict.fromkeys(found))
        self.pins = summaries.pins_of(file) | {"alpha": file.alpha}
        self.pins["windows"] = self.base and summaries.windows_of(self.base)

    def _charges(self, setting: Setting) -> Charges:
        charges, rungs = self.mixture.charges, self.mixture.rungs
        if self.base is None:
            return charges
        index = [rung is self.base for rung in rungs].index(True)
        if setting.format == 1:
            # It asked only that the fine-tune, right above its base, had the same windows.
            windows = [summaries.windows_of(x) for rung in rungs[-2:] for x in rung.networks]
            is_fair = self.names[index:] == ["base", "fine-tune"] and windows[0] == windows[1]
        else:
            is_fair = not self.handicaps and index + 1 < self.mixture.parts
        return replace(charges, base_rung=index + 1) if is_fair else charges


def _losses_alone(predictor: Predictor, batch: Batch) -> np.ndarray:
    alone = Mixture(Charges(2, (0.5, 0.5), (0,)), [predictor]).score(Text(batch), ranked=False)
    return -batch.per_document(alone.log2_probs[:, 1]) / batch.scored_lengths


class ExternalSubject(TextSubject):
    """A message of no bits. By rule it is mixed half and half with the uniform model."""

    def __init__(self, model: External, base: External | None, is_compared: bool = False) -> None:
        """An adapter's base is pinned even where the adapter `is_compared` with another model."""
        if base is not None and base.base is not None:
            # The model under that adapter would be pinned by no hash.
            raise InputError(f"{base.name} is an adapter, so it cannot be a base. Use `compare`.")
        self.rung_bits = [0]
        self.tokenizer, self.tokenizer_sha256 = model.tokenizer.name, model.tokenizer.sha256
        self.vocabulary, self.sha256, self.names = model.tokenizer.size, model.sha256, ["model"]
        self.mixture = Mixture(Charges(self.vocabulary, (0.5, 0.5), (0,)), [model.network])
        if base and not is_compared and base.tokenizer.numbering() == model.tokenizer.numbering():
            self.base = base.network
        self.is_enforced = model.network.is_enforced and (not base or base.network.is_enforced)
        self.pins = {
            "name": model.name,
            "sha256": model.sha256,
            "revision": model.revision,
            "bits": 0,
            "made_for": model.made_for,
            "tokenizer": self.tokenizer,
            "tokenizer_sha256": self.tokenizer_sha256,
            "tokenizer_revision": model.tokenizer.revision,
            "windows": summaries.windows_of(model.network),
            "base": base and base.name,
            "base_sha256": base and base.sha256,
            "base_revision": base and base.revision,
        }

    def check_fit(self, corpus: Corpus, asked: Asked) -> None:
        super().check_fit(corpus, asked)
        if asked.unit.is_token or asked.inequality.name != "ladder":
            raise InputError("A model is certified as it is only on documents, and by the ladder.")

    def costs(self, setting: Setting, mean_length: float) -> tuple[Cost, list[Cost]]:
        whole, _ = super().costs(setting, mean_length)
        more = 0 if self.base is None else self.base.nominal_seconds(ranked=False)
        return whole._replace(seconds_per_token=whole.seconds_per_token + more), []

    def own_losses(self, batch: Batch, corpus: Corpus, asked: Asked) -> np.ndarray:
        return _losses_alone(self.mixture.rungs[0], batch)

    def score(self, batch: Batch, corpus: Corpus, asked: Asked) -> Scores:
        scores = super().score(batch, corpus, asked)
        if self.base is None:
            return scores
        own = -needed(scores.log2_probs)[:, 1] / scores.lengths
        return replace(scores, rival_losses=np.column_stack([own, _losses_alone(self.base, batch)]))

    def lines(self, setting: Setting, sample: Sample) -> Lines:
        if self.base is None:
            return super().lines(setting, sample)
        half = setting.asked.delta / 2
        lines = current.text_lines(replace(setting.asked, delta=half), self.mixture.charges)
        shortfall = Shortfall(half, 0, side=0, cap=lines.plain["bits_per_token"].guess)
        return replace(lines, shares={**lines.shares, "improvement": half}, over_base=shortfall)

    def _measured_improvement(self, sample: Sample, lines: Lines) -> dict[str, float]:
        assert isinstance(lines.over_base, Shortfall)
        return {
            "empirical": -float(sample.mean(lines.over_base.values(sample.scores))),
            "base_loss": float(sample.mean(needed(sample.scores.rival_losses)[:, 1])),
            "cap": lines.over_base.cap,
        }
