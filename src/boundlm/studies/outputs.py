"""A study's files: the table as CSV and JSON, the plot and the page."""

import base64
import csv
import io
import shlex
import warnings
from collections.abc import Callable
from pathlib import Path

from matplotlib import style
from matplotlib.figure import Figure

from boundlm.report.figures import one_line
from boundlm.report.templating import render
from boundlm.studies.results import Outcome, StudyResult

TABLE, PLOT, PAGE, RESULT = FILES = "study.csv", "study.png", "study.html", "study.json"

_PLOT_STYLE = {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
Cell = str | float | None


def _cells(row: Outcome) -> dict[str, Cell]:
    trial, certificate = row.trial, row.certificate
    cells: dict[str, Cell] = {
        **trial.model_dump(include={"name", "point", "seed", "folder", "corpus"}),
        **certificate.model_dump(include={"unit", "inequality", "delta", "scored"}),
        "documents": certificate.corpus.documents,
        "bits": row.bits,
        "measure": row.measure,
        **row.line.model_dump(exclude={"gap"}),
        **{f"gap_{part}": value for part, value in row.line.gap},
        "best": row.best,
    }
    others = {name: line for name, line in certificate.bounds.items() if name != row.measure}
    cells |= {f"{name}_bound": line.bound for name, line in others.items()}
    if certificate.improvement is not None:
        cells["improvement_bound"] = certificate.improvement.bound
    return cells


def _inert(cell: Cell) -> Cell:
    """A spreadsheet takes text that starts with one of these signs for a formula."""
    if not isinstance(cell, str):
        return cell
    text = one_line(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _csv(result: StudyResult) -> str:
    lines, text = list(map(_cells, result.rows)), io.StringIO()
    names = list(dict.fromkeys(name for line in lines for name in line))
    # Every text is quoted, as a spreadsheet may also cut cells at semicolons.
    writer = csv.DictWriter(text, names, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _inert(cell) for name, cell in line.items()} for line in lines)
    return text.getvalue()


def _png(draw: Callable[[Figure], None]) -> bytes:
    content = io.BytesIO()
    with style.context(["default", _PLOT_STYLE]), warnings.catch_warnings():
        # A label in a script that the font lacks is still whole in the tables.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(layout="constrained")
        draw(figure)
        figure.savefig(content, format="png", dpi=130)
    return content.getvalue()


def study_files(
    result: StudyResult, draw: Callable[[Figure], None], out: Path
) -> dict[str, bytes | str]:
    png = _png(draw)
    commands = [
        shlex.join(["boundlm", "verify", str(out / row.trial.folder), str(out / row.trial.corpus)])
        for row in result.rows
    ]
    page = render(
        "study.jinja",
        result=result,
        plot=base64.b64encode(png).decode(),
        runs=zip(result.rows, commands, strict=True),
    )
    as_json = result.model_dump_json(indent=2) + "\n"
    return {TABLE: _csv(result), PLOT: png, PAGE: page, RESULT: as_json}
