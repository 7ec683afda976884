"""A certificate as a notebook shows it."""

from html import escape

from boundlm.bounds.rounding import round_down, round_up
from boundlm.certificate.record import Certificate, Claim


def as_table(certificate: Claim) -> str:
    assumed = "".join(f"<li>{escape(line)}</li>" for line in certificate.assumptions)
    if not isinstance(certificate, Certificate):
        return f"<pre>{escape(certificate.to_json())}</pre>"
    rows = ["<tr><th><th>bound<th>training<th>held-out<th>random guess<th>"]
    for name, line in certificate.bounds.items():
        figures = round_up(line.bound, 4), line.empirical, line.held_out, line.random_guess
        cells = "".join("<td>" if x is None else f"<td>{x:.4f}" for x in figures)
        rows.append(f"<tr><th>{escape(name)}{cells}<td>{'vacuous' * line.vacuous}")
    if (gain := certificate.improvement) is not None:
        least = f"{round_down(gain.bound, 4):.4f}" if gain.bound > 0 else "none certified"
        rows.append(f"<tr><th>improvement, at least<td>{least}<td>{gain.empirical:.4f}")
    subject = "fresh documents" if certificate.unit == "document" else "a fresh next token"
    caption = f"Bounds for {subject}: delta = {certificate.delta}, "
    caption += f"{certificate.model.bits:,} bits of model"
    return f"<table><caption>{caption}</caption>{''.join(rows)}</table><ul>{assumed}</ul>"
