"""What a study found. This is study.json."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Literal, TypeVar

from boundlm.core.certificate.record import Bound, Certificate
from boundlm.report.explanation import Explanation
from boundlm.report.figures import Table, at_most, confidence, measured
from boundlm.studies.plan import Plan, Trial
from boundlm.support.records import Record

Key = TypeVar("Key", bound=Hashable)


class Outcome(Record):
    trial: Trial
    certificate: Certificate
    label: str
    """What tells this run from the others under its inequality."""
    best: bool
    """Whether it has the lowest bound of several on its corpus, under its inequality."""

    @property
    def measure(self) -> str:
        """The certificate's main line: `bits_per_token`, or a classifier's `error`."""
        return Explanation(self.certificate).name

    @property
    def line(self) -> Bound:
        return self.certificate.bounds[self.measure]

    @property
    def bits(self) -> int:
        return self.certificate.model.bits

    @property
    def printed_bound(self) -> str:
        return at_most(self.line.bound, self.measure)

    @property
    def remarks(self) -> str:
        return ", ".join(filter(None, ["best" * self.best, "vacuous" * self.line.vacuous]))

    def printed(self, value: float | None) -> str:
        return measured(value, self.measure)


class StudyResult(Record):
    format: Literal[1] = 1
    study: str
    question: str
    delta: float
    tables: dict[str, Table]
    """As printed, by their captions."""
    notes: tuple[str, ...]
    rows: tuple[Outcome, ...]


def grouped(rows: Iterable[Outcome], key: Callable[[Outcome], Key]) -> dict[Key, list[Outcome]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def by_claim(rows: Iterable[Outcome]) -> dict[str, list[Outcome]]:
    """Runs that can share a table or an axis, by a caption that names their claim."""

    def caption(row: Outcome) -> str:
        asked = row.trial.question
        subject = "fresh documents" if asked.unit == "document" else "a fresh next token"
        measure = "Classification error" if row.measure == "error" else "Bits per token"
        return f"{measure} on {subject} ({asked.inequality})"

    return grouped(rows, caption)


def outcomes(plan: Plan, certificates: Sequence[Certificate]) -> list[Outcome]:
    rows = []
    for trial, certificate in zip(plan.trials, certificates, strict=True):
        parts = [trial.name, trial.point, f"seed {trial.seed}" * (plan.grid.seeds > 1)]
        label = ", ".join(filter(None, parts))
        rows.append(Outcome(trial=trial, certificate=certificate, label=label, best=False))
    contests = grouped(rows, lambda row: row.trial.contest).values()
    winners = [min(rivals, key=lambda row: row.line.bound) for rivals in contests if rivals[1:]]
    folders = {row.trial.folder for row in winners if not row.line.vacuous}
    return [row.changed(best=row.trial.folder in folders) for row in rows]


def notes(rows: Sequence[Outcome], delta: float) -> list[str]:
    """What the tables may be taken to claim, and every warning of their certificates."""
    said = [f"Each bound holds with {confidence(delta)} confidence, under its own assumptions."]
    if any(row.best for row in rows):
        said.append(
            "So does a best one, picked on one corpus under one inequality: subsampled rivals "
            "share delta evenly, and with all data scored picking is free. Picking across "
            "inequalities or corpora is not covered."
        )
    warnings = (line for row in rows for line in Explanation(row.certificate).warnings)
    return [*said, *dict.fromkeys(warnings)]
