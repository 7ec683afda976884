"""What a certificate says, in words, and what to do about it."""

from boundlm.core.certificate.assumptions import called
from boundlm.core.certificate.record import Certificate
from boundlm.core.forecast import TRY_AGAIN, documents_needed
from boundlm.core.requirements import Requirement
from boundlm.report import wording
from boundlm.report.differences import histogram, lead, on_typical
from boundlm.report.figures import at_least, at_most, confidence, measured, size
from boundlm.report.lines import by_class, every_bound
from boundlm.report.summary import Bar, Picture, Summary

# A measured figure within this share of a baseline has no lead that is worth certifying.
_NO_LEAD = 0.01


def _subject(certificate: Certificate) -> str:
    """Whose loss is bounded."""
    model, is_classifier = certificate.model, "error" in certificate.bounds
    if model.name is not None or model.replay:
        return f"{wording.name_of(model)}, mixed half and half with random guessing,"
    kind = "smoothed " * (certificate.inequality == "hoeffding") + "model"
    kind = "classifier" if is_classifier else kind
    if model.base is None:
        return f"this {size(model.bits).replace(' bytes', '-byte')} {kind}"
    joined = "on top of" if is_classifier else "of changes, in a mixture with"
    return f"this {kind} ({size(model.bits)} {joined} {called(model.base)})"


def _where(certificate: Certificate) -> str:
    model, where = certificate.model, wording.fresh_documents(certificate.corpus)
    if certificate.unit == "token":
        return "a fresh next token, given all of the corpus before it (not on fresh documents)"
    unseen = "it and its base" if model.base else "it"
    return where + f", if {unseen} never saw these" * bool(model.name)


class Explanation:
    """`name` and `line` are those of the bound that the claim is about."""

    def __init__(self, certificate: Certificate) -> None:
        self.certificate, model = certificate, certificate.model
        self.name = "error" if "error" in certificate.bounds else "bits_per_token"
        self.line = certificate.bounds[self.name]
        self.warnings = wording.warnings_of(certificate)
        self.assumptions = [x for x in certificate.assumptions if x not in self.warnings]
        self._unit = "error" if self.name == "error" else wording.loss_unit(model)
        self._sure = f"With {confidence(certificate.delta)} confidence,"
        own = (
            model.rungs[-1].loss
            if (model.name or model.replay) and model.rungs
            else self.line.empirical
        )
        self._own_loss = None if measured(own) == measured(self.line.empirical) else own

    @property
    def claim(self) -> str:
        subject, where = _subject(self.certificate), _where(self.certificate)
        bound = at_most(self.line.bound, self.name)
        alone = f" (by itself it measured {measured(self._own_loss)})" * bool(self._own_loss)
        if self.line.vacuous:
            start = f"The bound on the {self._unit} of {subject}, on {where}, is vacuous"
            return f"{start}: it is no better than random guessing{alone}."
        if self.name == "error":
            return f"{self._sure} {subject} mislabels at most {bound} of {where}."
        return f"{self._sure} {subject} averages at most {bound} {self._unit} on {where}{alone}."

    @property
    def baselines(self) -> dict[str, float]:
        model, gain = self.certificate.model, self.certificate.improvement
        base = [rung.loss for rung in model.rungs if rung.name == "base"]
        is_fair = not any("handicapped base" in line for line in self.certificate.assumptions)
        base_loss = (gain and gain.base_loss) or (base[0] if base else None)
        found = {
            "random guessing": self.line.random_guess,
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
        base = called(str(model.base))
        base += f" as read here (it {'; it '.join(gain.limits)})" if gain.limits else ""
        subject = _subject(self.certificate) if gain.cap is None else wording.name_of(model)
        said = f"{self._sure} {subject} is better than {base} by at least {at_least(gain.bound)}"
        if gain.bound <= 0:
            said = f"No improvement of {subject} over {base} is proved, in"
        found = " of capped loss" * bool(gain.cap) + f" (measured: {measured(gain.empirical)})"
        findings = [f"{said} {self._unit}{found}, on {_where(self.certificate)}."]
        if typical := gain.typical:
            findings += on_typical(
                typical, lead(typical, "the model", "its base", f" {self._unit}")
            )
        return findings

    def _advice(self) -> str:
        """From which baselines it misses, and where its gap lies."""
        certificate, line, model = self.certificate, self.line, self.certificate.model
        if (gain := certificate.improvement) is not None:
            if gain.bound > 0:
                return "Use it in place of its base, on such documents."
            wanted = Requirement.parse("improvement>=0")
            if needed := documents_needed(certificate.model_dump(), wanted):
                if model.replay:
                    return f"A proof would need about {needed:,} documents. Add some, or --minutes."
                return f"About {needed:,} documents would prove a gain. {TRY_AGAIN}"
            return "Keep the base: even as measured, this is no better."
        missed = {label: x for label, x in self.baselines.items() if line.bound >= x}
        if level := [label for label, x in missed.items() if line.empirical >= (1 - _NO_LEAD) * x]:
            remedy = "another model" if model.name else "more documents, --minutes or a --base"
            said = f"Even as measured, it has no clear lead over {wording.listed(level, 'or')}."
            return f"{said} Try {remedy}."
        causes = {
            f"the model's {model.bits:,} bits. More documents make each cheaper": line.gap.message,
            "scoring only some. Give --samples all": line.gap.subsampling * certificate.subsampled,
            "chance. More documents shrink that": line.gap.confidence,
        }
        gap = measured(line.bound - line.empirical, self.name).replace("%", " points")
        cause = max(causes, key=causes.__getitem__)
        said = f"The bound is {gap} above the measurement, mostly for {cause}."
        if missed:
            said += f" It does not beat {wording.listed(missed, 'or')}."
        return f"{said} {TRY_AGAIN}" if model.name else said

    def _picture(self) -> Picture:
        line, name = self.line, self.name
        bars = [Bar(label, measured(x, name), "baseline", x) for label, x in self.baselines.items()]
        if not line.vacuous:
            bars.append(Bar("proved: at most", at_most(line.bound, name), "proved", line.bound))
        seen = {
            "measured here": line.empirical,
            "by itself": self._own_loss,
            "held-out": line.held_out,
        }
        bars += [Bar(k, measured(x, name), "measured", x) for k, x in seen.items() if x is not None]
        bars.sort(key=lambda bar: -bar.end)
        return Picture(f"{self._unit.capitalize()}; lower is better", bars)

    @property
    def summary(self) -> Summary:
        certificate, line, gain = self.certificate, self.line, self.certificate.improvement
        heading = f"At most {at_most(line.bound, self.name)} {self._unit}"
        heading, pictures = "No useful bound" if line.vacuous else heading, [self._picture()]
        if gain is not None:
            heading = "Better than its base" if gain.bound > 0 else "No improvement is proved"
            if (table := certificate.by_document) is not None:
                leads = table["difference"].to_numpy()
                pictures.insert(0, histogram(leads, f" {self._unit}", ("model", "base")))
        answer, *findings = [*self.findings, *[self.claim] * (gain is None or not line.vacuous)]
        details = [*every_bound(certificate), *by_class(line)]
        steps, conditions = [self._advice()], wording.conditions_of(certificate)
        if certificate.inequality == "hoeffding":
            steps += ["This is the published bound. The default --inequality is usually tighter."]
        if certificate.model.name is None:
            steps += ["The model file is learned from the text: share it only where that may go."]
        return Summary(heading, answer, steps, pictures, findings, conditions, details)
