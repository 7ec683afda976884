"""What a certificate says, in words."""

from dataclasses import dataclass

from boundlm.core.certificate.record import Bound, Certificate
from boundlm.report import wording
from boundlm.report.advice import advice
from boundlm.report.figures import Table, at_least, at_most, confidence, measured, size
from boundlm.report.lines import by_class, line_notes, line_table
from boundlm.report.parts import parts
from boundlm.report.summary import Bar, Picture, Section, Summary

_BASELINES = {
    "token frequencies": "token frequencies, which ignore all context",
    "base model": "the base's measured loss",
    "majority class": "always naming the majority class",
}


@dataclass(frozen=True)
class Explanation:
    certificate: Certificate

    @property
    def name(self) -> str:
        """Of the line that the claim is about."""
        return "error" if "error" in self.certificate.bounds else "bits_per_token"

    @property
    def line(self) -> Bound:
        return self.certificate.bounds[self.name]

    @property
    def _opening(self) -> str:
        """Up to the subject of the claim."""
        model, sure = self.certificate.model, f"{confidence(self.certificate.delta)} confidence"
        if model.name is None:
            kind = "classifier" if self.name == "error" else "model"
            weight = size(model.bits).replace(" bytes", "-byte")
            if model.base is not None:
                return f"With {sure}, this {kind} ({size(model.bits)} on top of {model.base})"
            return f"With {sure}, this {weight} {kind}"
        premise = f"{model.name} never saw"
        if model.base is not None:
            premise = f"{model.name} and its base never saw"
        return f"Assuming that {premise} these documents: with {sure}, it"

    @property
    def claim(self) -> str:
        model, corpus = self.certificate.model, self.certificate.corpus
        bound, subject = at_most(self.line.bound, self.name), wording.fresh_documents(corpus)
        if self.name == "error":
            return f"{self._opening} mislabels at most {bound} of {subject}."
        if self.certificate.unit == "token":
            subject = (
                f"a fresh next token, given all of {wording.corpus_name(corpus)} before it "
                "(not on fresh documents)"
            )
        unit = wording.loss_unit(model) + " (its tokens are bytes)" * wording.reads_bytes(model)
        scored = wording.scored_part(corpus)
        return f"{self._opening} averages at most {bound} {unit} on {subject}{scored}."

    @property
    def yardsticks(self) -> dict[str, float]:
        """What to compare the bound with, apart from random guessing."""
        model, gain = self.certificate.model, self.certificate.improvement
        base = [rung.loss for rung in model.rungs if rung.name == "base"]
        is_fair = not any("handicapped base" in line for line in self.certificate.assumptions)
        base_loss = (gain and gain.base_loss) or (base[0] if base else None)
        found = {
            "token frequencies": self.line.token_entropy,
            "base model": base_loss if is_fair else None,
            "majority class": self.line.majority_class,
        }
        return {name: value for name, value in found.items() if value is not None}

    @property
    def _improvement(self) -> list[str]:
        if (gain := self.certificate.improvement) is None:
            return []
        model, found = self.certificate.model, f"measured: {measured(gain.empirical)}"
        base = "its base" if model.name is None else f"its base, {model.base},"
        if gain.limits:
            base += f" as read here (it {'; it '.join(gain.limits)}),"
        if gain.cap is not None:
            found += "; of the model itself, each document's loss capped at random guessing's"
        if gain.bound <= 0:
            return [f"No improvement over {base} is proved ({found})."]
        least = f"{at_least(gain.bound)} {wording.loss_unit(model)}"
        return [f"It is proved better than {base} by at least {least} ({found})."]

    @property
    def findings(self) -> list[str]:
        """Whether the bound clears the marks that stand beside it."""
        line, found, gain = self.line, self._improvement, self.certificate.improvement
        if line.vacuous:
            guess = measured(line.random_guess, self.name)
            found.append(f"The bound is vacuous: it is no better than random guessing ({guess}).")
        for name, value in self.yardsticks.items():
            mark = f"{_BASELINES[name]} ({measured(value, self.name)})"
            if line.bound >= value:
                stands = name == "base model" and gain is not None and gain.bound > 0
                aside = " The improvement is proved separately, and stands." * stands
                found.append(f"The bound does not beat {mark}.{aside}")
            elif name == "majority class":
                found.append(f"The bound beats {mark}.")
        return found

    @property
    def picture(self) -> Picture:
        line, name = self.line, self.name
        baselines = {"random guessing": line.random_guess, **self.yardsticks}
        bars = [Bar(label, measured(x, name), "baseline", x) for label, x in baselines.items()]
        bars.append(Bar("proved: at most", at_most(line.bound, name), "proved", line.bound))
        for label, value in (("measured here", line.empirical), ("held-out", line.held_out)):
            if value is not None:
                bars.append(Bar(label, measured(value, name), "measured", value))
        unit = "error" if name == "error" else wording.loss_unit(self.certificate.model)
        bars.sort(key=lambda bar: -bar.end)
        return Picture(f"{unit.capitalize()}; lower is better", bars, is_share=name == "error")

    @property
    def bounds(self) -> Table:
        return line_table(self.certificate)

    @property
    def notes(self) -> list[str]:
        """What a reader of `bounds` must know."""
        return line_notes(self.certificate)

    @property
    def basis(self) -> str:
        certificate = self.certificate
        said = [wording.counts(certificate, certificate.corpus)]
        if certificate.model.name is not None:
            said.append(
                "The loss is that of the model mixed half and half with random guessing, which "
                "adds at most one bit to a document."
            )
        if certificate.inequality == "hoeffding":
            author = "Azuma" if certificate.unit == "token" else "Hoeffding"
            said.append(f"It is the published bound, by {author}'s inequality.")
        return " ".join(said)

    @property
    def warnings(self) -> list[str]:
        return wording.warnings_of(self.certificate)

    @property
    def assumptions(self) -> list[str]:
        """Those that are not warnings."""
        return wording.assumptions_of(self.certificate)

    @property
    def summary(self) -> Summary:
        certificate, words = self.certificate, self.certificate.model.words
        sections = [
            # A classifier's one line is all in the picture.
            Section("Every bound", table=self.bounds, points=self.notes)
            if len(certificate.bounds) > 1
            else None,
            by_class(self.line),
            wording.spelled(words) if words else None,
            parts(certificate.model),
            Section("What it rests on", points=[self.basis, *self.assumptions]),
            advice(certificate, self.name, self.yardsticks),
        ]
        return Summary(
            self.claim, self.findings, self.warnings, [self.picture], [*filter(None, sections)]
        )
