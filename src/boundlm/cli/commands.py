"""The commands. Each passes its flags to the Python function of the same name, and prints."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import boundlm
from boundlm.api.options import (
    Aim,
    Copies,
    Device,
    Execution,
    Force,
    HeldOut,
    ModelCopies,
    Tokenizing,
    Training,
    Unseen,
)
from boundlm.cli import evaluation, interop, study
from boundlm.cli.options import Corpus, Json, Model, flags
from boundlm.cli.passing import recheck, say, show, source
from boundlm.core.certificate.question import Question
from boundlm.core.gate import Gate
from boundlm.corpus.reading import Reading
from boundlm.support.errors import InputError
from boundlm.support.keywords import Only
from boundlm.support.progress import is_first_process

app = App(
    name="boundlm",
    help="Prove that a language model generalizes. Start with `boundlm demo`.",
    version=lambda: version("boundlm"),
    default_parameter=Parameter(negative=()),
)


@app.command(sort_key=0)
@flags(Training, Question, Gate, Execution)
def demo(*, out: Path | None = None, json: Json = False, **options: Any) -> None:
    """Train and certify on the bundled corpus, offline.

    Parameters
    ----------
    out
        The run's folder (default: runs/demo).
    """
    out = out or Path("runs/demo")
    show(lambda: boundlm.demo(out, **options), json, recheck(out, ["demo"]))


@app.command(sort_key=1)
@flags(Training, Question, Gate, Reading, Execution)
def run(*corpus: Corpus, out: Path, json: Json = False, **options: Any) -> None:
    """Prepare, train, write the model file, certify and report.

    Parameters
    ----------
    out
        The run's folder.
    """
    show(lambda: boundlm.run(source(corpus), out, **options), json, recheck(out, corpus))


@app.command(sort_key=2)
@flags(Tokenizing, Reading, Force)
def prepare(*corpus: Corpus, out: Path | None = None, json: Json = False, **options: Any) -> None:
    """Tokenise a corpus once, count it, and say what it can prove.

    Parameters
    ----------
    out
        Keep the store in this folder; every command accepts it as a corpus.
    """
    from boundlm.report import next_steps, terminal

    def describe(found: Any) -> str:
        after = next_steps.after_preparing(found, corpus, out, options.get("tokenizer"))
        return terminal.paragraphs(terminal.describe(found), after)

    show(lambda: boundlm.prepare(source(corpus), out, **options), json, describe=describe)


@app.command(sort_key=3)
@flags(Training, Aim, Reading, Execution)
def train(*corpus: Corpus, out: Path, json: Json = False, **options: Any) -> None:
    """Train and write the model file, without certifying it.

    Parameters
    ----------
    out
        The run's folder.
    """
    path = boundlm.train(source(corpus), out, **options)
    if is_first_process():
        show(lambda: boundlm.inspect(path), json, f"The model is {path}.")


@app.command(sort_key=4)
@flags(Question, HeldOut, Gate, Reading, Copies, Execution)
def certify(
    model: Model, /, *corpus: Corpus, out: Path | None = None, json: Json = False, **options: Any
) -> None:
    """Certify any model file on any corpus.

    Parameters
    ----------
    out
        Write the certificate, the scores and the report to this folder.
    """
    show(lambda: boundlm.certify(model, source(corpus), out, **options), json, recheck(out, corpus))


@app.command(sort_key=5)
@flags(Gate, Copies, ModelCopies, Unseen, Device)
@flags(Annotated[Question, Only("samples")], overriding="With --fresh")
def verify(
    folder: Path, /, *corpus: Corpus, fresh: bool = False, json: Json = False, **options: Any
) -> None:
    """Recompute a certificate from its model file and the corpus.

    Parameters
    ----------
    folder
        The folder that holds certificate.json and model.blm.
    fresh
        Also issue new bounds, on draws from the system's entropy, and exit 1 if they refute it.
    """
    from boundlm.api.verify import read_claim
    from boundlm.report.verdict import verdict

    def describe(found: Any) -> str:
        return verdict(read_claim(folder)[1], found)

    show(lambda: boundlm.verify(folder, source(corpus), fresh=fresh, **options), json, "", describe)


@app.command(sort_key=6)
def inspect(model: Model, /, *, json: Json = False) -> None:
    """Show where a model file's bits go."""
    show(lambda: boundlm.inspect(model), json)


@app.command(sort_key=7)
@flags(Copies, Device)
def generate(
    model: Model,
    /,
    *,
    prompt: str = "",
    tokens: int = 200,
    temperature: float = 1.0,
    seed: int = 0,
    rung: int | None = None,
    tier: int | None = None,
    **options: Any,
) -> None:
    """Sample a document from a model file.

    Parameters
    ----------
    prompt
        The start of the document.
    tokens
        Stop after so many tokens, if the document has not ended.
    temperature
        1 samples the certified mixture; less is tamer, and 0 leaves nothing to chance.
    seed
        Another seed gives another sample.
    rung
        Use this part of the model alone, such as the one that a top-k bound is about.
    tier
        With experts: use each as far as its own part of this number.
    """
    writer = boundlm.load(model, rung=rung, tier=tier, **options)
    if not hasattr(writer, "generate"):
        raise InputError("This model is a classifier. Use boundlm.load(...).predict in Python.")
    say(writer.generate(prompt, tokens=tokens, temperature=temperature, seed=seed))


app.command(evaluation.evaluate, sort_key=0.3)
app.command(evaluation.compare, sort_key=0.6)
app.command(interop.compress, sort_key=8)
app.command(interop.export, sort_key=9)
app.command(study.study, sort_key=10)
