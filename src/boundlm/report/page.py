"""report.html: one file that needs nothing else, and holds no text of the corpus and no path."""

import shlex
from html import escape
from string import ascii_uppercase

from boundlm.core.certificate.record import Certificate
from boundlm.report.lines import parts
from boundlm.report.next_steps import reading_flags
from boundlm.report.summary import Topic
from boundlm.report.templating import render
from boundlm.report.terminal import Result, describe, paragraphs, summary_of, written
from boundlm.report.wording import is_warning, name_of
from boundlm.support.local_copies import is_local


def render_page(result: Result, command: str) -> str:
    """`command` is the name of the one that gave the result, such as "run"."""
    models = [result.model] if isinstance(result, Certificate) else result.models
    corpus = result.corpus if isinstance(result, Certificate) else result.corpora[0]
    made, recheck = ["boundlm", command], ["boundlm verify FOLDER CORPUS"]
    for letter, x in zip(ascii_uppercase, models, strict=False):
        is_served, is_own = x.engine == "server", is_local(x.name or "")
        name = x.name if x.name and not is_own else "MODEL" + f"_{letter}" * (len(models) > 1)
        made += [*["--model"] * (command == "rank"), name] * (command not in ("run", "demo"))
        recheck += ["--server URL"] * is_served + [f"--model {name}"] * is_own
        recheck += ["--base BASE"] * (is_local(x.base or "") and "--base BASE" not in recheck)
        if is_local(x.tokenizer) and x.tokenizer not in (x.name, x.base):
            recheck.append("--tokenizer TOKENIZER")
    recheck += ["--trained-on TRAINING_DATA"] * bool(corpus.seen)
    made += ["CORPUS", *reading_flags(corpus.reading)] * (command != "demo")
    summary = summary_of(result)
    return render(
        "result.jinja",
        kind=command,
        summary=summary,
        warnings=[*filter(is_warning, summary.conditions)],
        details=[*summary.details, *(parts(models[0]) if len(models) == 1 else [])],
        hashes=[*((name_of(x), x.sha256) for x in models), ("the corpus's tokens", corpus.sha256)],
        command=shlex.join(made),
        recheck=" ".join(recheck),
    )


def in_notebook(result: Result) -> str:
    text = paragraphs(describe(result), written(Topic("Not checked", result.unchecked or ())))
    return f"<pre>{escape(text)}</pre>"
