"""What a certificate says, in words."""

from dataclasses import dataclass

from boundlm.core.certificate.assumptions import called
from boundlm.core.certificate.record import Bound, Certificate
from boundlm.report import wording
from boundlm.report.advice import advice
from boundlm.report.differences import histogram, lead, on_typical
from boundlm.report.figures import at_least, at_most, confidence, measured, size
from boundlm.report.lines import by_class, every_bound
from boundlm.report.summary import Bar, Picture, Summary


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
    def _unit(self) -> str:
        return "error" if self.name == "error" else wording.loss_unit(self.certificate.model)

    @property
    def _subject(self) -> str:
        """Whose loss is bounded."""
        model = self.certificate.model
        if model.name is not None:
            return f"{wording.name_of(model)}, mixed half and half with random guessing,"
        kind = "classifier" if self.name == "error" else "model"
        if model.alpha and self.certificate.inequality == "hoeffding":
            kind = "smoothed model"
        if model.base is None:
            return f"this {size(model.bits).replace(' bytes', '-byte')} {kind}"
        joined = "on top of" if self.name == "error" else "of changes, in a mixture with"
        return f"this {kind} ({size(model.bits)} {joined} {called(model.base)})"

    @property
    def _where(self) -> str:
        model, where = self.certificate.model, wording.fresh_documents(self.certificate.corpus)
        if self.certificate.unit == "token":
            return "a fresh next token, given all of the corpus before it (not on fresh documents)"
        unseen = "it and its base" if model.base else "it"
        return where + f", if {unseen} never saw these" * bool(model.name)

    @property
    def claim(self) -> str:
        model, line, name = self.certificate.model, self.line, self.name
        own = measured(model.rungs[-1].loss if model.name and model.rungs else line.empirical, name)
        alone = f" (by itself it measured {own})" * (own != measured(line.empirical, name))
        if line.vacuous:
            return (
                f"Nothing is proved of the {self._unit} of {self._subject.rstrip(',')}{alone}: the "
                "bound is vacuous, which means no better than random guessing."
            )
        start = f"With {confidence(self.certificate.delta)} confidence, {self._subject}"
        if name == "error":
            return f"{start} mislabels at most {at_most(line.bound, name)} of {self._where}."
        return (
            f"{start} averages at most {at_most(line.bound)} {self._unit} on {self._where}{alone}."
        )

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
    def findings(self) -> list[str]:
        """The improvement over a base, if there is one, comes first."""
        model, gain = self.certificate.model, self.certificate.improvement
        if gain is None:
            return []
        base = called(
            str(model.base)
        ) + f" as read here (it {'; it '.join(gain.limits or ())})" * bool(gain.limits)
        subject = self._subject if gain.cap is None else wording.name_of(model)
        found = " in capped loss" * bool(gain.cap) + f" (measured: {measured(gain.empirical)})"
        said = (
            f"With {confidence(self.certificate.delta)} confidence, {subject} is better than "
            f"{base} by at least {at_least(gain.bound)} {self._unit}{found}, on {self._where}."
        )
        if gain.bound <= 0:
            said = f"No improvement over {base} is proved{found}."
        if (typical := gain.typical) is None:
            return [said]
        return [
            said,
            *on_typical(typical, lead(typical, "the model", "its base", f" {self._unit}")),
        ]

    @property
    def picture(self) -> Picture:
        line, name = self.line, self.name
        baselines = {"random guessing": line.random_guess, **self.yardsticks}
        bars = [Bar(label, measured(x, name), "baseline", x) for label, x in baselines.items()]
        if not line.vacuous:
            bars.append(Bar("proved: at most", at_most(line.bound, name), "proved", line.bound))
        for label, value in (("measured here", line.empirical), ("held-out", line.held_out)):
            if value is not None:
                bars.append(Bar(label, measured(value, name), "measured", value))
        bars.sort(key=lambda bar: -bar.end)
        return Picture(f"{self._unit.capitalize()}; lower is better", bars)

    @property
    def warnings(self) -> list[str]:
        return wording.warnings_of(self.certificate)

    @property
    def assumptions(self) -> list[str]:
        return [x for x in self.certificate.assumptions if not wording.is_warning(x)]

    @property
    def summary(self) -> Summary:
        certificate, line, gain = self.certificate, self.line, self.certificate.improvement
        heading = f"At most {at_most(line.bound, self.name)} {self._unit}"
        heading, pictures = "Nothing is proved" if line.vacuous else heading, [self.picture]
        if gain is not None:
            heading = "Better than its base" if gain.bound > 0 else "No improvement is proved"
            if (table := certificate.by_document) is not None:
                pictures.insert(0, histogram(table["difference"].to_numpy(), ("model", "base")))
        answer, *findings = [*self.findings, *[self.claim] * (gain is None or not line.vacuous)]
        details = [*every_bound(certificate), *by_class(line)]
        steps = advice(certificate, self.name, self.yardsticks)
        conditions = [*certificate.assumptions, wording.counts(certificate, certificate.corpus)]
        return Summary(heading, answer, steps, pictures, findings, conditions, details)
