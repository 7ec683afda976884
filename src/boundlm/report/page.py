"""report.html: one file that needs nothing else, and holds no text of the corpus and no path."""

import shlex
from datetime import date
from html import escape
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from boundlm.report.next_steps import copies_needed, reading_flags, stand_ins
from boundlm.report.summary import Topic
from boundlm.report.terminal import describe, paragraphs, summary_of, written
from boundlm.report.wording import Result, is_warning, name_of, subjects_of
from boundlm.support.progress import printable


def render(template: str, **values: Any) -> str:
    """Everything that is put into a template stays text."""
    environment = Environment(
        loader=PackageLoader("boundlm.report"),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made = {"date": date.today().isoformat(), "version": version("boundlm")}
    return environment.get_template(template).render(values | made)


def render_page(result: Result, command: str) -> str:
    """`command` is the name of the one that gave the result, such as "run"."""
    (models, corpus), summary = subjects_of(result), summary_of(result)
    made = ["boundlm", command]
    for name in () if command in ("run", "demo") else stand_ins(models):
        made += ["--model", name] if command == "rank" else [name]
    if command != "demo":
        made += ["CORPUS", *reading_flags(corpus.reading)]
    return render(
        "result.jinja",
        kind=command,
        summary=summary,
        warnings=[*filter(is_warning, summary.conditions)],
        hashes=[*((name_of(x), x.sha256) for x in models), ("the corpus's tokens", corpus.sha256)],
        command=shlex.join(made),
        recheck=" ".join(["boundlm verify FOLDER CORPUS", *copies_needed(result)]),
    )


def in_notebook(result: Result) -> str:
    text = paragraphs(describe(result), written(Topic("Not checked", result.unchecked or ())))
    return f"<pre>{escape(text)}</pre>"
