"""The tables of a certificate: its lines and its classes."""

from boundlm.core.certificate.record import Best, Bound, Certificate, ModelSummary
from boundlm.report.figures import at_most, measured, title
from boundlm.report.summary import Topic
from boundlm.report.wording import listed, loss_unit, reads_bytes

_FIRST = ("bits_per_token", "bits_per_byte", "perplexity")
_LISTED_CLASSES = 20
_GLOSSES = {
    "perplexity": "Perplexity is a geometric mean.",
    "top": "Top-k error is how often the true token is not among the k likeliest.",
    "exact": "Exact-match error is how often greedy decoding fails to write the answer.",
}


def shown_lines(certificate: Certificate) -> dict[str, Bound]:
    """In reading order, without those that say nothing. Where tokens are bytes, two are one."""
    bounds, twin = certificate.bounds, "bits_per_byte" * reads_bytes(certificate.model)
    lines = {name: bounds[name] for name in [*_FIRST, *bounds] if name in bounds and name != twin}
    return {name: x for name, x in lines.items() if (x.best or x).bound < x.random_guess}


def line_title(name: str, model: ModelSummary) -> str:
    return loss_unit(model) if name == "bits_per_token" else title(name)


def part_of(best: Best) -> str:
    return f"--rung {best.rung}" + f" --tier {best.tier}" * (best.tier is not None)


def _is_another_part(line: Bound) -> bool:
    best = line.best
    return best is not None and (best.bound, best.empirical) != (line.bound, line.empirical)


def tightest(name: str, line: Bound) -> str:
    """A line's best bound, with the part that it is about unless that is the last."""
    if line.best is None or not _is_another_part(line):
        return at_most(line.bound, name)
    return f"{at_most(line.best.bound, name)} ({part_of(line.best)})"


def every_bound(certificate: Certificate) -> list[Topic]:
    lines, model = shown_lines(certificate), certificate.model
    table = [["", "at most", "measured", "held-out", "random guess"]]
    for name, line in lines.items():
        held_out = None if _is_another_part(line) else line.held_out
        cells = [
            measured(x, name) for x in ((line.best or line).empirical, held_out, line.random_guess)
        ]
        table.append([line_title(name, model), tightest(name, line), *cells])
    notes = [" ".join(x for key, x in _GLOSSES.items() if any(y.startswith(key) for y in lines))]
    if any(name.endswith("_error") for name in lines) and (model.rungs[2:] or model.experts):
        notes.append("An error is that of the model's last part alone, or of the part named.")
    if pooled := [
        f"{measured(line.pooled_without_end, name)} {line_title(name, model)}"
        for name, line in lines.items()
        if line.pooled_without_end is not None
    ]:
        whose = "the model" if model.name else "the last part"
        notes.append(
            f"Not proved: pooled as other tools do, {whose} alone measured {listed(pooled)}."
        )
    filled = [column for column in zip(*table, strict=True) if set(column[1:]) != {"-"}]
    topic = Topic("Every bound", [*filter(None, notes)], [*map(list, zip(*filled, strict=True))])
    return [topic] if lines.keys() - {"bits_per_token", "error"} else []


def by_class(line: Bound) -> list[Topic]:
    classes = sorted((line.by_class or {}).items(), key=lambda pair: -pair[1].documents)
    rows = [
        [label, f"{x.documents:,}", at_most(x.bound, "error"), measured(x.empirical, "error")]
        for label, x in classes[:_LISTED_CLASSES]
        if x.bound < 1
    ]
    rest = [f"certificate.json has {more:,} more."] if (more := len(classes) - len(rows)) else []
    heading = ["true label", "documents", "at most", "measured"]
    return [Topic("Error by class", rest, [heading, *rows])] * bool(rows)
