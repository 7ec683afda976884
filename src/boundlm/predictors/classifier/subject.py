"""A classifier as a subject."""

import numpy as np

from boundlm.bounds.rounding import round_up
from boundlm.core.certificate.assumptions import Assumed
from boundlm.core.certificate.precision import PRETRAINED_BITS, token_ties
from boundlm.core.certificate.record import Bound, ClassBound, ModelSummary, RungSummary
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Cost, Findings, Setting, Subject
from boundlm.core.claims.asked import Asked, Lines
from boundlm.core.claims.labels import LabelSample, label_lines, label_names_bits
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import Census, Scores, needed
from boundlm.corpus.batches import Batch
from boundlm.corpus.store import Corpus
from boundlm.predictors.loading import Decoded
from boundlm.predictors.subject import pins_of
from boundlm.support.errors import InputError

_LISTED_LABELS = 20


class LabelSubject(Subject):
    sample = LabelSample

    def __init__(self, model: Decoded) -> None:
        assert model.classifier is not None
        self._file, self._labeller, self._name = model.file, model.classifier, model.names[0]
        self.tokenizer, self._labels = model.tokenizer, model.file.given.labels
        (self.bits,), self.tolerance_bits = model.file.charges.rung_bits, PRETRAINED_BITS
        self.pins, self.first_format = pins_of(model.file), model.file.version

    def conditions(self, model: ModelSummary) -> Assumed:
        yield from super().conditions(model)
        if not self._labeller.is_enforced:
            said = "Warning: boundlm cannot hold this family of models to reading each document by"
            trust = "The claim trusts that it keeps nothing from one to the next."
            yield "stateless-on-trust", f"{said} itself. {trust}"
        other = "A fresh document with any other label counts as an error."
        if bits := model.label_bits:
            said = f"A label occurs once or never, so their names are charged {bits:,} bits."
            yield "labels-charged", f"{said} {other}"
        else:
            labels = ", ".join(self._labels[:_LISTED_LABELS])
            labels += ", ..." * (len(self._labels) > _LISTED_LABELS)
            said = f"Assumes that the set of labels ({labels}) was fixed without this corpus."
            yield "labels-fixed", f"{said} {other}"

    def check_fit(self, corpus: Corpus, asked: Asked) -> None:
        super().check_fit(corpus, asked)
        if not corpus.info.labels:
            raise InputError("The model is a classifier. Name the corpus's labels with --label.")
        if asked.unit == "token":
            raise InputError("A classifier labels whole documents. Leave out --unit token.")
        if unknown := set(corpus.info.labels) - set(self._labels):
            raise InputError(f"The corpus has the label {min(unknown)!r}, which the model lacks.")

    def _classes(self, corpus: Corpus, labels: np.ndarray | None) -> np.ndarray:
        """As indices into the model's labels, of which the corpus may have only some."""
        return np.array([self._labels.index(name) for name in corpus.info.labels])[needed(labels)]

    def costs(self, setting: Setting, mean_length: float) -> tuple[Cost, list[Cost]]:
        return Cost(self._labeller.nominal_seconds(), 2), []

    def score(self, batch: Batch, corpus: Corpus, asked: Asked) -> Scores:
        truth = self._classes(corpus, batch.labels)
        hits = (self._labeller.classes(batch) == truth)[:, None].astype(np.float64)
        return Scores(batch.lengths, hits=hits, classes=truth)

    def near_ties(self, batch: Batch, corpus: Corpus) -> np.ndarray:
        truth = self._classes(corpus, batch.labels)
        return token_ties(self._labeller.logits(batch), truth, self.tolerance_bits)

    def census(self, setting: Setting, work: SharedWork, parts_in_full: int) -> Census:
        classes = self._classes(setting.corpus, needed(setting.corpus.labels)[setting.documents])
        return Census(class_counts=np.bincount(classes, minlength=len(self._labels)))

    def lines(self, setting: Setting, sample: Sample) -> Lines:
        counts, delta = needed(sample.census.class_counts), setting.asked.delta
        classes = {name: index for index, name in enumerate(self._labels) if counts[index]}
        return label_lines(
            delta, self.bits + label_names_bits(self._labels, counts), classes, len(counts)
        )

    def findings(
        self, setting: Setting, sample: Sample, lines: Lines, bounds: dict[str, Bound]
    ) -> Findings:
        counts, by_class = needed(sample.census.class_counts), {}
        for name, loss in lines.by_class.items():
            if len(errors := loss.values(sample.scores)):
                bound, documents = loss.decompose(sample).bound, counts[self._labels.index(name)]
                figures = {"bound": round_up(bound), "empirical": errors.mean()}
                by_class[name] = ClassBound(**figures, documents=int(documents))
        majority = float(1 - counts.max() / counts.sum())
        model = ModelSummary(
            **self.pins,
            rungs=(RungSummary(name=self._name, weight=1.0, bits=self._file.size_bits),),
            labels=self._labels,
            label_bits=label_names_bits(self._labels, counts),
            words={name: tuple(words) for name, words in self._labeller.spelling.items()} or None,
        )
        error = bounds["error"].changed(majority_class=majority, by_class=by_class or None)
        return Findings(model, {"error": error})
