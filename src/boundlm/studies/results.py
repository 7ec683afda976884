"""What a study found: study.json, and the same as study.csv."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, TypeVar

from boundlm.core.certificate.record import Bound, Certificate
from boundlm.report.figures import Table, one_line
from boundlm.studies.plan import Trial
from boundlm.support.records import Record

Key = TypeVar("Key", bound=Hashable)


class TrialResult(Record):
    trial: Trial
    certificate: Certificate
    label: str
    """What tells this run from the others under its inequality."""
    best: bool = False
    """Whether it has the lowest bound of several on its corpus, under its inequality."""

    @property
    def measure(self) -> str:
        return "error" if "error" in self.certificate.bounds else "bits_per_token"

    @property
    def line(self) -> Bound:
        return self.certificate.bounds[self.measure]

    @property
    def bits(self) -> int:
        return self.certificate.model.bits

    @property
    def documents(self) -> int:
        return self.certificate.corpus.documents

    @property
    def claim(self) -> str:
        asked = self.trial.question
        subject = "fresh documents" if asked.unit == "document" else "a fresh next token"
        measure = "Classification error" if self.measure == "error" else "Bits per token"
        return f"{measure} on {subject} ({asked.inequality})"

    def cells(self) -> dict[str, Any]:
        certificate = self.certificate
        others = {**certificate.bounds, self.measure: None, "improvement": certificate.improvement}
        return {
            **self.trial.model_dump(include={"name", "point", "seed", "folder", "corpus"}),
            **certificate.model_dump(include={"unit", "inequality", "delta", "scored"}),
            "documents": self.documents,
            "bits": self.bits,
            "measure": self.measure,
            **self.line.model_dump(exclude={"gap"}),
            **{f"gap_{part}": value for part, value in self.line.gap},
            "best": self.best,
            **{f"{name}_bound": line.bound for name, line in others.items() if line},
        }


Rows = Sequence[TrialResult]


class StudyResult(Record):
    format: Literal[1] = 1
    study: str
    question: str
    delta: float
    tables: dict[str, Table]
    """As printed, by their captions."""
    notes: tuple[str, ...]
    rows: tuple[TrialResult, ...]

    def to_csv(self) -> str:
        lines, text = [row.cells() for row in self.rows], io.StringIO()
        names = list(dict.fromkeys(name for line in lines for name in line))
        # Every text is quoted, as a spreadsheet may also cut cells at semicolons.
        writer = csv.DictWriter(text, names, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writeheader()
        for line in lines:
            for key in ("name", "point"):  # A spreadsheet would run these as formulas.
                is_formula = (cell := one_line(line[key])).lstrip().startswith(tuple("=+-@"))
                line[key] = "'" * is_formula + cell
            writer.writerow(line)
        return text.getvalue()


def grouped(rows: Rows, key: Callable[[TrialResult], Key]) -> dict[Key, list[TrialResult]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def with_best(rows: Rows) -> list[TrialResult]:
    contests = grouped(rows, lambda row: row.trial.contest).values()
    winners = [min(runs, key=lambda row: row.line.bound) for runs in contests if runs[1:]]
    return [row.changed(best=row in winners and not row.line.vacuous) for row in rows]
