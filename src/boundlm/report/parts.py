"""What each part of a model costs, and what it is proved to gain."""

from boundlm.core.certificate.record import ExpertsSummary, ModelSummary, RungSummary
from boundlm.report.figures import at_least, measured
from boundlm.report.summary import Section

_MEANINGS = {
    "memory": "Memory learns from the document as it reads it.",
    "gate": "The gate sets how far memory is trusted at each token.",
    "experts": (
        "Each expert serves some of the positions, and its gain pays for no other expert's bits. "
        "Tier k is every expert as far as its own k-th part."
    ),
}


def _name(rung: RungSummary) -> str:
    """A file cannot tell whether training took place, so no name says that it did."""
    return "changes to the base" if rung.name == "fine-tune" else rung.name


def parts(model: ModelSummary) -> Section | None:
    rows: list[tuple[str, RungSummary | ExpertsSummary]] = [
        (f"{number}. {_name(rung)}", rung) for number, rung in enumerate(model.rungs[1:], 1)
    ]
    names = {rung.name for rung in model.rungs}
    if (experts := model.experts) is not None:
        rows.insert(experts.trunk_rungs, (f"{len(experts.ladders):,} experts", experts))
        names.add("experts")
    if len(rows) < 2:
        return None
    table, below = [["part", "bits", "measured alone", "proved gain"]], 0
    for label, part in rows:
        gain = "-" if part.net_gain is None else at_least(part.net_gain)
        table.append([label, f"{part.bits - below:,}", measured(part.loss), gain])
        below = part.bits
    filled = [column for column in zip(*table, strict=True) if set(column[1:]) != {"-"}]
    said = [f"The model's {model.bits:,} bits hold {len(rows)} parts, each built on those before."]
    if filled[-1][0] == "proved gain":
        said.append("A part's proved gain is what it takes off the bound, net of all it costs.")
    said += [meaning for name, meaning in _MEANINGS.items() if name in names]
    return Section(
        "The model's parts", " ".join(said), [list(row) for row in zip(*filled, strict=True)]
    )
