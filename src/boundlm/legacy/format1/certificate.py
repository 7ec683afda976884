"""Certificates of format 1: what they hold, frozen, and what is now known to be wrong in some."""

from dataclasses import replace
from typing import Any

import numpy as np

from boundlm.bounds.betting import Evidence, Floats
from boundlm.core.certificate.assumptions import Warned, spelt_options, with_warnings
from boundlm.core.certificate.fields import Part
from boundlm.core.certificate.figures import WHOLE_CORPUS_TOKENS
from boundlm.core.certificate.record import Certificate, Holdout
from boundlm.core.certificate.refuting import also_in
from boundlm.core.certificate.rules import Plan
from boundlm.core.certificate.sharing import SharedWork
from boundlm.core.certificate.subject import Setting, Subject
from boundlm.core.certificate.verification import recheck, wrong
from boundlm.core.claims.asked import Asked, Lines
from boundlm.core.claims.betting_sample import BettingSample
from boundlm.core.claims.charges import Charges
from boundlm.core.claims.errors import TopKError
from boundlm.core.claims.labels import LabelError
from boundlm.core.claims.ladder import Shares
from boundlm.core.claims.lines import ladder_for, over_base
from boundlm.core.claims.loss import Loss
from boundlm.core.claims.sample import Sample
from boundlm.core.claims.scores import TOP_K, needed
from boundlm.core.claims.smoothed import SmoothedLoss
from boundlm.corpus.batches import Ints
from boundlm.corpus.reading import FORMAT_1_FIELDS
from boundlm.corpus.store import Corpus
from boundlm.legacy.format2.certificate import FormatTwoRules
from boundlm.predictors.network.subject import windows_of
from boundlm.predictors.subject import TextSubject
from boundlm.support.local_copies import is_local

_KEYS = {
    "Certificate": "format delta unit inequality scored subsampled fresh model corpus holdout "
    "bounds improvement assumptions warning_codes",
    "ModelSummary": "sha256 bits rungs tokenizer base alpha",
    "RungSummary": "name weight bits loss certified_gain",
    "CorpusSummary": "sha256 documents tokens vocabulary duplicates empty_rows labels reading "
    "warnings",
    "Holdout": "documents unseen file sha256",
    "Bound": "bound empirical held_out random_guess vacuous gap token_entropy majority_class",
    "Gap": "message subsampling confidence",
    "Improvement": "bound empirical",
}


def _restricted(value: Any) -> Any:
    if isinstance(value, Part):
        keys = _KEYS[type(value).__name__].split()
        return type(value)(**{key: _restricted(getattr(value, key)) for key in keys})
    if isinstance(value, dict):
        later = ("perplexity", "bits_per_byte")
        return {key: _restricted(item) for key, item in value.items() if key not in later}
    return tuple(map(_restricted, value)) if isinstance(value, tuple) else value


def _sentences(found: Certificate) -> tuple[str, ...]:
    """They stood for codes, so they are compared. The corpus's own warnings came before them."""
    model, corpus, lines = found.model, found.corpus, []
    if corpus.duplicates:
        lines.append(
            f"Exact duplicates were kept: {corpus.duplicates:,}. If they are copies and not "
            "chance repeats, the documents are not independent."
        )
    for kind, name in (("tokenizer", model.tokenizer), ("base", model.base)):
        if name and is_local(name):
            lines.append(
                f"Warning: the {kind} {name} is local and is not charged for. If it was fitted "
                "to this corpus, the certificate is void."
            )
    if found.unit == "document":
        lines.append(
            "The documents are independent draws from one source, and the claim is about fresh "
            "documents from that source."
        )
    else:
        lines.append(
            "The claim is about a freshly drawn next token given all the corpus before it, "
            "averaged over the corpus's positions. It is not about fresh documents. Only if the "
            "documents are independent does it mean: given its own document so far."
        )
    if model.base:
        lines.append(f"The base {model.base} never saw this corpus, and was chosen without it.")
    if model.tokenizer_sha256:
        lines.append(f"The tokenizer {model.tokenizer} was fixed without this corpus.")
    labels = ", the set of labels" if model.labels else ""
    lines.append(
        f"The confidence, the unit, the inequality{labels}, the numbers of documents held out and "
        "drawn, and the division into documents were fixed without looking at this corpus."
    )
    if found.subsampled:
        lines.append(
            "This is one attempt: the certificate was not picked from several subsampled ones, "
            "unless delta was divided among them."
        )
    return tuple(lines)


class FormatOneSample(BettingSample):
    def of_census(self, softened_mean: Floats, delta: float) -> Evidence:
        """A rung that is scored in full takes a whole share, where a drawn one takes half.

        Half of the header's codes are invalid, so Kraft's sum is at most 1/2 and covers that.
        """
        return Evidence.of_all(softened_mean, self.units, delta)


def _text_lines(asked: Asked, charges: Charges) -> Lines:
    charges = replace(charges, rung_bits=[bits - 1 for bits in charges.rung_bits])
    rungs, bits, size = len(charges.rung_bits), charges.rung_bits[-1], charges.vocabulary
    top_k = [k for k in TOP_K if k < size]
    loss: Loss
    if asked.inequality == "hoeffding":
        each = asked.delta / (1 + len(top_k))
        loss, improvement = SmoothedLoss(charges, each), None
    else:
        each = asked.delta * 7 / 8 / (rungs + len(top_k))
        loss = ladder_for(asked.unit, charges, Shares(rungs * each, asked.delta / 8))
        improvement = over_base(loss)
    errors = {f"top{k}_error": TopKError(each, bits, 1 - k / size, -1, k) for k in top_k}
    return Lines({}, {"bits_per_token": loss, **errors}, over_base=improvement)


class FormatOneRules(FormatTwoRules):
    format = 1

    def sample(self, subject: Subject) -> type[Sample]:
        return FormatOneSample

    def lines(self, subject: Subject, setting: Setting, sample: Sample) -> Lines:
        if not isinstance(subject, TextSubject):
            guess = 1 - 1 / len(needed(sample.census.class_counts))
            return Lines({}, {"error": LabelError(setting.asked.delta, subject.bits - 1, guess)})
        charges, rung = subject.mixture.charges, subject.base_rung
        # It asked only that the fine-tune, right above its base, had the same windows.
        windows = [windows_of(top) for top in subject.mixture.rungs[-2:]]
        if rung and subject.names[rung - 1 :] == ["base", "fine-tune"] and windows[0] == windows[1]:
            charges = replace(charges, base_rung=rung)
        return _text_lines(setting.asked, charges)

    def held_out(
        self, holdout: Holdout, setting: Setting, set_aside: Ints, other: Corpus | None
    ) -> tuple[Holdout, Corpus, Ints]:
        if other is None:
            return super().held_out(holdout, setting, set_aside, other)
        return holdout, other, np.arange(len(other) * holdout.unseen)

    def must_state(self, code: str, warning: str) -> bool:
        return warning.startswith(("The text was cut into", "Plain text was cut"))

    def plan_of(self, stated: Certificate, subject: Subject) -> Plan:
        """Up to a size, the tables under the first network were scored on every document."""
        if not stated.subsampled:
            return Plan(None)
        names = subject.names if isinstance(subject, TextSubject) else []
        tables = [name in ("frequencies", "phrases") for name in names]
        counted = (stated.unit, stated.inequality) == ("document", "ladder")
        counted &= stated.corpus.tokens <= WHOLE_CORPUS_TOKENS
        return Plan(stated.scored, [*tables, False].index(False) * counted)

    def as_written(self, stated: Any, found: Any) -> Certificate:
        warnings = {f"Warning: {warning.rstrip('.')}." for warning in stated.corpus.warnings}
        if set(stated.assumptions) - warnings != set(_sentences(found)):
            raise wrong("its assumptions are not those that its model and question need")
        return _restricted(found).changed(samples=stated.samples)

    def as_told(self, found: Certificate, subject: Subject, sample: Sample) -> Certificate:
        told = _restricted(found)
        if told.improvement and subject.handicaps:
            told = told.changed(improvement=told.improvement.changed(limits=subject.handicaps))
        if not found.model.label_bits:
            return told
        classes = int(np.count_nonzero(needed(sample.census.class_counts)))
        line, guess = told.bounds["error"], 1 - 1 / classes
        line = line.changed(random_guess=guess, vacuous=line.bound >= guess)
        said = (
            f"Some of the model's {len(found.model.labels or ()):,} labels occur once or never, "
            "and their names are not charged, which can make the bound false. Random guessing is "
            f"counted here among the {classes:,} classes that occur"
        ) + ", and among those the bound is vacuous" * line.vacuous
        kept = [x for x in told.assumptions if not x.startswith("A label occurs")]
        told = told.changed(bounds={"error": line}, assumptions=kept)
        return with_warnings(told, [Warned("labels-uncharged", said)])


def recheck_format_1(
    stated: Certificate,
    subject: Subject,
    work: SharedWork,
    corpus: Corpus,
    held_out: Corpus | None,
    fresh: bool,
    samples: int | None,
) -> Certificate:
    rules, unchecked = FormatOneRules(), []
    if corpus.marks is not None or set(stated.corpus.reading.model_dump()) - FORMAT_1_FIELDS:
        raise wrong("format 1 has no such reading of a corpus")
    if options := spelt_options(stated.corpus.reading):
        unchecked.append(f"That the author's options make the documents you mean: {options}.")
    stated = stated.changed(samples=stated.scored if stated.subsampled else "all")
    found = recheck(stated, subject, work, corpus, held_out, fresh, samples, rules)
    if held_out is not None:
        certified, _ = rules.split(corpus, stated.holdout.documents)
        if count := also_in(held_out, np.arange(len(held_out)), corpus, certified).sum():
            unchecked.append(
                f"That the held-out file is unseen: {count:,} of it are in the corpus."
            )
    return found.changed(unchecked=(*(found.unchecked or ()), *unchecked) or None)
