"""What to do about a certificate, from which baselines it misses and where its gap lies."""

from collections.abc import Mapping

from boundlm.core.certificate.record import Certificate
from boundlm.core.gate import Requirement
from boundlm.report.figures import measured
from boundlm.report.forecast import TRY_AGAIN, documents_needed
from boundlm.report.wording import listed

# A measured figure within this share of a baseline has no lead that is worth certifying.
_NO_LEAD = 0.01


def advice(certificate: Certificate, name: str, yardsticks: Mapping[str, float]) -> list[str]:
    """`name` is the line that the claim is about."""
    line, gain, model = certificate.bounds[name], certificate.improvement, certificate.model
    marks = {"random guessing": line.random_guess, **yardsticks}
    missed = {label: value for label, value in marks.items() if line.bound >= value}
    level = [label for label, value in missed.items() if line.empirical >= (1 - _NO_LEAD) * value]
    remedy = "Try another model." if model.name else "Try more documents, --minutes or a --base."
    if gain is not None and gain.bound > 0:
        said = ["Use it in place of its base, on such documents."]
    elif gain is not None:
        said = ["Keep the base: even as measured, this is no better."]
        if needed := documents_needed(certificate, Requirement.parse("improvement>=0")):
            said = [f"About {needed:,} documents would prove a gain. {TRY_AGAIN}"]
    elif level:
        said = [f"Even as measured, it has no clear lead over {listed(level, 'or')}. {remedy}"]
    else:
        parts = {
            f"the model's {model.bits:,} bits. More documents make each cheaper": line.gap.message,
            "scoring only some. Give --samples all": line.gap.subsampling * certificate.subsampled,
            "chance. More documents shrink that": line.gap.confidence,
        }
        gap = measured(line.bound - line.empirical, name).replace("%", " points")
        cause = max(parts, key=parts.__getitem__)
        said = [f"The bound is {gap} above the measurement, mostly for {cause}."]
        said[0] += f" It does not beat {listed(missed, 'or')}." if missed else ""
        said[0] += f" {TRY_AGAIN}" * bool(model.name)
    if certificate.inequality == "hoeffding":
        said.append("This is the published bound. The default --inequality is usually tighter.")
    if model.name is None:
        said.append("The model file is learned from the text: share it only where that may go.")
    return said
