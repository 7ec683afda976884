"""What would tighten a bound, from where its gap lies and which baselines it misses."""

from collections.abc import Mapping

from boundlm.core.certificate.record import Certificate
from boundlm.report.figures import measured
from boundlm.report.summary import Section
from boundlm.report.wording import listed

# A measured figure within this share of a baseline has no lead that is worth certifying.
_NO_LEAD = 0.01
# Parts of the gap below this share of the largest are not worth acting on.
_MINOR = 1 / 3


def _a_better_model(certificate: Certificate) -> str:
    if certificate.model.name is not None:
        return "It takes another model: no number of documents can prove a lead that is not there."
    if "error" in certificate.bounds:
        return (
            "Try a sentence encoder as --base, or a run on more documents; the text may also not "
            "tell the labels apart."
        )
    base = ", or a pretrained --base" * (certificate.model.base is None)
    return (
        f"It takes a better model: try `boundlm run` with more documents or more --minutes{base}. "
        "The documents may also hold no more to learn."
    )


def _amount(value: float, name: str) -> str:
    return measured(value, name).replace("%", " points")


def _remedies(certificate: Certificate, name: str) -> list[str]:
    gap, bits = certificate.bounds[name].gap, certificate.model.bits
    free = " A pretrained --base costs no bits." * (certificate.model.base is None)
    shares = [
        (
            gap.message,
            f"for the model's {bits:,} bits. Add documents: the more there are, the less "
            f"each bit costs.{free}",
        ),
        (
            gap.subsampling * certificate.subsampled,
            "for scoring only some documents. Raise --samples, or give --samples all.",
        ),
        (
            gap.confidence,
            "for chance, which even a model of no bits must pay. Add documents.",
        ),
    ]
    shares.sort(reverse=True)
    least = max(_MINOR * shares[0][0], 0)
    return [
        f"Of the gap, {_amount(part, name)} is {remedy}" for part, remedy in shares if part > least
    ]


def advice(certificate: Certificate, name: str, yardsticks: Mapping[str, float]) -> Section:
    """`name` is the line that the claim is about."""
    line, gain, points = certificate.bounds[name], certificate.improvement, []
    marks = {"random guessing": line.random_guess, **yardsticks}
    missed = {label: value for label, value in marks.items() if line.bound >= value}
    if gain is not None and gain.bound > 0:
        missed.pop("base model", None)
    level = [label for label, value in missed.items() if line.empirical >= (1 - _NO_LEAD) * value]
    if level:
        rivals = listed((x if x.endswith(("ing", "ies")) else f"the {x}" for x in level), "or")
        points.append(
            f"Even as measured, the model has no clear lead over {rivals}. "
            + _a_better_model(certificate)
        )
    elif line.held_out is not None and any(line.held_out >= value for value in missed.values()):
        points.append(
            "A baseline is missed on held-out documents too: the model may have memorised."
        )
    points += _remedies(certificate, name)
    if certificate.inequality == "hoeffding":
        points.append("Leave out --inequality hoeffding: the default is tighter on most corpora.")
    gap = _amount(line.bound - line.empirical, name)
    text = f"The bound is {gap} above what was measured."
    return Section("What would tighten it", text, points=points)
