"""A certificate's lines as a table, and what a reader of that table must know."""

from boundlm.core.certificate.record import Best, Bound, Certificate, ModelSummary
from boundlm.report.figures import Table, at_most, measured, title
from boundlm.report.summary import Section
from boundlm.report.wording import listed, loss_unit, reads_bytes

_FIRST = ("bits_per_token", "bits_per_byte", "perplexity")
_LISTED_CLASSES = 20


def shown_lines(certificate: Certificate) -> dict[str, Bound]:
    """In reading order. Where tokens are bytes, two lines are one."""
    bounds = certificate.bounds
    lines = {name: bounds[name] for name in [*_FIRST, *bounds] if name in bounds}
    if reads_bytes(certificate.model):
        lines.pop("bits_per_byte", None)
    return lines


def line_title(name: str, model: ModelSummary) -> str:
    return loss_unit(model) if name == "bits_per_token" else title(name)


def _named_best(line: Bound, model: ModelSummary) -> Best | None:
    """A model of one part needs no name for it."""
    return line.best if len(model.rungs) > 2 or model.experts else None


def _is_another_part(line: Bound) -> bool:
    best = line.best
    return best is not None and (best.bound, best.empirical) != (line.bound, line.empirical)


def _part(best: Best) -> str:
    return f"part {best.rung}" if best.tier is None else f"experts' tier {best.tier}"


def tightest(name: str, line: Bound) -> str:
    """A line's best bound, with the part that it is about unless that is the last."""
    if line.best is None or not _is_another_part(line):
        return at_most(line.bound, name)
    return f"{at_most(line.best.bound, name)} ({_part(line.best)})"


def line_table(certificate: Certificate) -> Table:
    model, table = certificate.model, [["", "at most", "measured", "held-out", "random guess"]]
    for name, line in shown_lines(certificate).items():
        label, shown = line_title(name, model), line.best or line
        if name == "perplexity":
            label += " (geometric mean)"
        if (best := _named_best(line, model)) is not None:
            label += f", {_part(best)}"
        held_out = None if _is_another_part(line) else line.held_out
        is_vacuous = shown.bound >= line.random_guess if line.best else line.vacuous
        cells = [measured(x, name) for x in (shown.empirical, held_out, line.random_guess)]
        table.append([label + " (vacuous)" * is_vacuous, at_most(shown.bound, name), *cells])
    if all(row[3] == "-" for row in table[1:]):
        return [[*row[:3], row[4]] for row in table]
    return table


def _about_the_parts(certificate: Certificate) -> list[str]:
    model, flags = certificate.model, {}
    for line in certificate.bounds.values():
        if (best := _named_best(line, model)) is not None:
            tier = "" if best.tier is None else f" --tier {best.tier}"
            flags[_part(best)] = f"`generate --rung {best.rung}{tier}`"
    if not flags:
        is_ranked = len(model.rungs) > 2 and "top1_error" in certificate.bounds
        return ["The errors are those of the model's last part, used alone."] * is_ranked
    uses = listed(f"{flag} uses {part}" for part, flag in sorted(flags.items()))
    said = f"Each error is that of one part of the model alone, the best for it: {uses}."
    last = [
        f"{at_most(line.bound, name)} {title(name)}"
        for name, line in certificate.bounds.items()
        if _is_another_part(line)
    ]
    return [f"{said} The last part has at most {listed(last)}." if last else said]


def _pooled(certificate: Certificate) -> list[str]:
    model = certificate.model
    figures = [
        f"{measured(line.pooled_without_end, name)} {line_title(name, model)}"
        for name, line in shown_lines(certificate).items()
        if line.pooled_without_end is not None
    ]
    if not figures:
        return []
    alone = " for the last part alone," * (model.name is None)
    return [
        f"Measured, not proved: pooled over all the text as other tools do,{alone} without end "
        f"markers, {listed(figures)}."
    ]


def line_notes(certificate: Certificate) -> list[str]:
    bounds, notes = certificate.bounds, []
    if "top1_error" in bounds:
        notes.append("Top-k error is how often the true token is not among the k likeliest.")
    if "exact_match_error" in bounds:
        notes.append("Exact-match error is how often greedy decoding fails to write the answer.")
    if "perplexity" in bounds:
        notes.append(f"Perplexity is a geometric mean over {certificate.unit}s.")
    if any(row[0].endswith("(vacuous)") for row in line_table(certificate)):
        notes.append("Vacuous means no better than random guessing.")
    glosses = [" ".join(notes)] if notes else []
    return [*glosses, *_about_the_parts(certificate), *_pooled(certificate)]


def by_class(line: Bound) -> Section | None:
    if not line.by_class:
        return None
    largest = sorted(line.by_class.items(), key=lambda pair: -pair[1].documents)
    table = [["true label", "documents", "at most", "measured"]]
    table += [
        [label, f"{x.documents:,}", at_most(x.bound, "error"), measured(x.empirical, "error")]
        for label, x in largest[:_LISTED_CLASSES]
    ]
    more = max(len(largest) - _LISTED_CLASSES, 0)
    rest = [f"certificate.json has the {more:,} smaller classes."] * bool(more)
    return Section("Error by class", table=table, points=rest)
