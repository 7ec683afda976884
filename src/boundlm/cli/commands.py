"""The commands. Each passes its flags to the Python function of the same name, and prints."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import boundlm
from boundlm.cli import interop, options, study
from boundlm.cli.options import Corpus, Device, Force, Json, Resume, Tokenizer
from boundlm.cli.passing import keywords, say, say_json, show, source
from boundlm.errors import InputError
from boundlm.progress import is_first_process

app = App(
    name="boundlm",
    help="Prove that a language model generalizes. Start with `boundlm demo`.",
    version=lambda: version("boundlm"),
    default_parameter=Parameter(negative=()),
)
Model = Annotated[Path, Parameter(help="A .blm file, or a run's folder.")]


@app.command(sort_key=0)
def demo(
    *,
    out: Path | None = None,
    training: options.Training | None = None,
    claim: options.Claim | None = None,
    device: Device = None,
    force: Force = False,
    resume: Resume = False,
    json: Json = False,
) -> None:
    """Train and certify on the bundled corpus, offline.

    Parameters
    ----------
    out
        The run's folder (default: runs/demo).
    """
    shared: dict[str, Any] = {"device": device, "force": force, "resume": resume, "json": json}
    run("demo", out=out or Path("runs/demo"), training=training, claim=claim, **shared)


@app.command(sort_key=1)
def run(
    *corpus: Corpus,
    out: Path,
    training: options.Training | None = None,
    claim: options.Claim | None = None,
    reading: options.Reading | None = None,
    device: Device = None,
    force: Force = False,
    resume: Resume = False,
    json: Json = False,
) -> None:
    """Prepare, train, write the model file, certify and report.

    Parameters
    ----------
    out
        The run's folder.
    """
    flags = keywords(training, claim, reading)
    result = boundlm.run(source(corpus), out, device=device, force=force, resume=resume, **flags)
    show(result, json, f"The report is {out / 'report.html'}.")


@app.command(sort_key=2)
def prepare(
    *corpus: Corpus,
    out: Path | None = None,
    tokenizer: Tokenizer = None,
    reading: options.Reading | None = None,
    force: Force = False,
    json: Json = False,
) -> None:
    """Tokenise a corpus once, and count it.

    Parameters
    ----------
    out
        Keep the store in this folder; every command accepts it as a corpus.
    """
    flags = keywords(reading)
    show(boundlm.prepare(source(corpus), out, tokenizer=tokenizer, force=force, **flags), json)


@app.command(sort_key=3)
def train(
    *corpus: Corpus,
    out: Path,
    training: options.Training | None = None,
    aim: options.Aim | None = None,
    reading: options.Reading | None = None,
    device: Device = None,
    force: Force = False,
    resume: Resume = False,
    json: Json = False,
) -> None:
    """Train and write the model file, without certifying it.

    Parameters
    ----------
    out
        The run's folder.
    """
    flags = keywords(training, aim, reading)
    path = boundlm.train(source(corpus), out, device=device, force=force, resume=resume, **flags)
    if is_first_process():
        show(boundlm.inspect(path), json, f"The model is {path}.")


@app.command(sort_key=4)
def certify(
    model: Model,
    /,
    *corpus: Corpus,
    out: Path | None = None,
    held_out: options.HeldOut | None = None,
    claim: options.Claim | None = None,
    reading: options.Reading | None = None,
    copies: options.Copies | None = None,
    device: Device = None,
    force: Force = False,
    resume: Resume = False,
    json: Json = False,
) -> None:
    """Certify any model file on any corpus.

    Parameters
    ----------
    out
        Write the certificate, the scores and the report to this folder.
    """
    flags = keywords(claim, reading, copies, held_out)
    shared: dict[str, Any] = {"device": device, "force": force, "resume": resume}
    show(boundlm.certify(model, source(corpus), out, **shared, **flags), json)


@app.command(sort_key=5)
def verify(
    folder: Path,
    /,
    *corpus: Corpus,
    fresh: bool = False,
    copies: options.Copies | None = None,
    device: Device = None,
    json: Json = False,
) -> None:
    """Recompute a certificate from its model file and the corpus.

    Parameters
    ----------
    folder
        The folder that holds certificate.json and model.blm.
    fresh
        Also issue a new bound, on draws from the system's entropy.
    """
    from boundlm.report.terminal import verdict

    found = boundlm.verify(folder, source(corpus), fresh=fresh, device=device, **keywords(copies))
    if json:
        say_json(found)
    else:
        home = folder.parent if folder.is_file() else folder
        say(verdict(boundlm.Certificate.read(home / "certificate.json"), found))


@app.command(sort_key=6)
def inspect(model: Model, /, *, json: Json = False) -> None:
    """Show where a model file's bits go."""
    show(boundlm.inspect(model), json)


@app.command(sort_key=7)
def generate(
    model: Model,
    /,
    *,
    prompt: str = "",
    tokens: int = 200,
    temperature: float = 1.0,
    seed: int = 0,
    copies: options.Copies | None = None,
    device: Device = None,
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
    """
    writer = boundlm.load(model, device=device, **keywords(copies))
    if not hasattr(writer, "generate"):
        raise InputError("This model is a classifier. Use boundlm.load(...).predict in Python.")
    say(writer.generate(prompt, tokens=tokens, temperature=temperature, seed=seed))


app.command(interop.compress, sort_key=8)
app.command(interop.export, sort_key=9)
app.command(study.study, sort_key=10)
