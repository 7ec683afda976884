"""`pretraining`: one architecture and one recipe, from pretrained and from random weights."""

from matplotlib.figure import Figure

from boundlm.report.explanation import Explanation
from boundlm.report.figures import Table, at_least
from boundlm.studies.plan import Plan
from boundlm.studies.results import Outcome
from boundlm.studies.views import COLUMNS, Rows, plot_bars, tables_of

QUESTION = "What is pretraining worth?"


def _improvement(row: Outcome) -> str:
    gain = row.certificate.improvement
    if gain is None:
        return "-"
    return at_least(gain.bound) if gain.bound > 0 else "none certified"


def _base_loss(row: Outcome) -> str:
    return row.printed(Explanation(row.certificate).yardsticks.get("base model"))


def tables(plan: Plan, rows: Rows) -> dict[str, Table]:
    return tables_of(rows, {**COLUMNS, "base model": _base_loss, "improvement": _improvement})


def plot(figure: Figure, plan: Plan, rows: Rows) -> None:
    plot_bars(figure, rows)
