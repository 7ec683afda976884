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
    GridClaim,
    GridHoldout,
    GridTraining,
    HeldOut,
    ModelCopies,
    Tokenizing,
    Training,
    Unseen,
)
from boundlm.cli import evaluation, scores
from boundlm.cli.options import Compression, Corpus, Generation, Json, Model, Out, Sweep, flags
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
def demo(*, out: Out = Path("runs/demo"), json: Json = False, **options: Any) -> None:
    """Train and certify on the bundled corpus, offline."""
    show(lambda: boundlm.demo(out, **options), json, recheck(out, ["demo"]))


@app.command(sort_key=1)
@flags(Training, Question, Gate, Reading, Execution)
def run(*corpus: Corpus, out: Out, json: Json = False, **options: Any) -> None:
    """Prepare, train, write the model file, certify and report."""
    show(lambda: boundlm.run(source(corpus), out, **options), json, recheck(out, corpus))


@app.command(sort_key=2)
@flags(Tokenizing, Reading, Force)
def prepare(*corpus: Corpus, out: Out | None = None, json: Json = False, **options: Any) -> None:
    """Tokenise a corpus once, say what it can prove, and with --out keep it as a store."""
    from boundlm.report import next_steps, terminal

    def describe(found: Any) -> str:
        after = next_steps.after_preparing(found, corpus, out, options.get("tokenizer"))
        return terminal.paragraphs(terminal.describe(found), after)

    show(lambda: boundlm.prepare(source(corpus), out, **options), json, describe=describe)


@app.command(sort_key=3)
@flags(Training, Aim, Reading, Execution)
def train(*corpus: Corpus, out: Out, json: Json = False, **options: Any) -> None:
    """Train and write the model file, without certifying it."""
    path = boundlm.train(source(corpus), out, **options)
    if is_first_process():
        show(lambda: boundlm.inspect(path), json, f"The model is {path}.")


@app.command(sort_key=4)
@flags(Question, HeldOut, Gate, Reading, Copies, Execution)
def certify(
    model: Model, /, *corpus: Corpus, out: Out | None = None, json: Json = False, **options: Any
) -> None:
    """Certify any model file on any corpus."""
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
@flags(Generation, Copies, Device)
def generate(model: Model, /, **options: Any) -> None:
    """Sample a document from a model file."""
    asked = {x: options.pop(x) for x in ("prompt", "tokens", "temperature", "seed") if x in options}
    writer = boundlm.load(model, **options)
    if not hasattr(writer, "generate"):
        raise InputError("This model is a classifier. Use boundlm.load(...).predict in Python.")
    say(writer.generate(**asked))


@app.command(sort_key=8)
@flags(Compression, Reading, Force)
def compress(
    checkpoint: str, /, *corpus: Corpus, out: Path, json: Json = False, **options: Any
) -> None:
    """Turn a checkpoint or a peft adapter, in a folder or on the Hub, into the model file --out.

    It says how large a corpus the file needs. Name a corpus to have that measured on it.
    """
    options["corpus"] = source(corpus) if corpus else None
    show(lambda: boundlm.compress(checkpoint, out, **options), json, describe=str)


@app.command(sort_key=9)
@flags(Copies, Force)
def export(model: Model, /, *, out: Out, json: Json = False, **options: Any) -> None:
    """Write a model as a peft adapter or a transformers folder, with a model card."""
    show(lambda: boundlm.export(model, out, **options), json, describe=str)


@app.command(sort_key=10)
@flags(Sweep, Reading, Execution)
@flags(GridTraining, GridClaim, GridHoldout, overriding="In place of the grid's values")
def study(name: str, /, *corpus: Corpus, out: Out, json: Json = False, **options: Any) -> None:
    """Run a sweep: methods, size, scale, data, pretraining or structure."""
    from boundlm.report.terminal import describe_study

    def describe(result: Any) -> str:
        notes = [*result.notes, f"The page is {out / 'study.html'}."]
        return describe_study(result.question, result.tables, notes)

    show(lambda: boundlm.study(name, source(corpus), out, **options), json, describe=describe)


app.command(scores.scores, sort_key=0.9)
app.command(evaluation.evaluate, sort_key=0.3)
app.command(evaluation.compare, sort_key=0.6)
app.command(evaluation.rank, sort_key=0.7)
