"""The commands. Each passes what was typed to the Python function of its name, and prints."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from inspect import signature
from pathlib import Path
from typing import Any

from cyclopts import App, Parameter

import boundlm
from boundlm.api.options import Copies, Device
from boundlm.cli.flags import arguments_of
from boundlm.core.gate import UnmetRequirementError
from boundlm.corpus.reading import Paths
from boundlm.support.errors import InputError
from boundlm.support.keywords import public, show_parameters
from boundlm.support.progress import encodable, is_first_process, printable

COMMANDS = {
    "demo": "Train and certify on the bundled corpus, offline.",
    "evaluate": "Certify a model that you already have, on documents that it never saw.",
    "compare": "Prove which of two models is better, and by how much.",
    "rank": "Compare several models, and name those that none is proved to beat.",
    "scores": "Put a proved interval on a benchmark's scores, or on two systems' difference.",
    "run": "Prepare, train, write the model file, certify and report.",
    "prepare": "Tokenise a corpus once, say what it can prove, and with --out keep it as a store.",
    "train": "Train and write the model file, without certifying it.",
    "certify": "Certify any model file on any corpus.",
    "verify": "Recompute a certificate from its model and the corpus.",
    "inspect": "Show where a model file's bits go.",
    "generate": "Sample a document from a model file.",
    "compress": "Turn a checkpoint or a peft adapter into a model file.",
    "export": "Write a model as a peft adapter or a transformers folder, with a model card.",
    "study": "Run a sweep: methods, size, scale, data, pretraining or structure.",
}


@public
def _generate(
    model: str | Path,
    *,
    prompt: str | None = None,
    tokens: int = 200,
    temperature: float = 1.0,
    seed: int = 0,
    rung: int | None = None,
    tier: int | None = None,
    copies: Copies,
    execution: Device,
) -> str:
    writer = boundlm.load(model, rung=rung, tier=tier, device=execution.device, **dict(copies))
    if not hasattr(writer, "generate"):
        raise InputError("This model is a classifier. Use boundlm.load(...).predict in Python.")
    return writer.generate(prompt or "", tokens=tokens, temperature=temperature, seed=seed)


def _described(name: str, result: Any, typed: dict[str, Any], forecast: Sequence[str]) -> str:
    from boundlm.report import next_steps, terminal

    out, corpus = Path(typed["out"]) if "out" in typed else None, typed.get("corpus", ["demo"])
    match name:
        case "generate" | "compress" | "export":
            return str(result)
        case "verify":
            from boundlm.api.verify import read_claim
            from boundlm.report.verdict import verdict

            return verdict(read_claim(typed["run"])[1], result)
        case "study":
            notes = [*result.notes, f"The page is {Path(typed['out'], 'study.html')}."]
            return terminal.describe_study(result.question, result.tables, notes)
        case "prepare":
            after = next_steps.after_preparing(result, corpus, out, typed.get("tokenizer"))
        case "train":
            after = f"The model is {Path(typed['out'], 'model.blm')}."
        case "inspect" | "scores":
            after = ""
        case _:
            after = next_steps.how_to_recheck(out, corpus, result)
    return terminal.paragraphs(terminal.describe(result, forecast), after)


def _show(name: str, result: Any, typed: dict[str, Any], forecast: Sequence[str] = ()) -> None:
    """What the encoding cannot carry is spelled out. A reader may stop reading."""
    if not is_first_process():
        return
    result = boundlm.inspect(result) if name == "train" else result
    if typed.get("json"):
        text = result.model_dump_json(indent=2, ensure_ascii=True)
    else:
        text = _described(name, result, typed, forecast)
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    with suppress(BrokenPipeError):
        print(encodable(printable(text), encoding), flush=True)


def _command(name: str) -> Callable[..., None]:
    function = _generate if name == "generate" else getattr(boundlm, name)
    own = signature(function).parameters

    def command(*arguments: Any, **flags: Any) -> None:
        typed = signature(command).bind(*arguments, **flags).arguments
        if "corpus" in typed:
            typed["corpus"] = Paths(typed["corpus"])
        elif "corpus" in own and own["corpus"].default is not None:
            raise InputError("Name a corpus: files, a folder, a prepared store, or `demo`.")
        if name == "demo":
            typed.setdefault("out", own["out"].default)
        try:
            result = function(**{key: typed[key] for key in typed if key != "json"})
        except UnmetRequirementError as error:
            _show(name, error.result, typed, error.forecast)
            raise
        _show(name, result, typed)

    show_parameters(command, arguments_of(name, function))
    return command


def command_line(words: Sequence[str]) -> App:
    """Only the command that `words` name is imported, so `boundlm --help` loads no torch."""
    app = App(
        name="boundlm",
        help="Prove that a language model generalizes. Start with `boundlm demo`.",
        version=lambda: version("boundlm"),
        default_parameter=Parameter(negative=()),
    )
    for place, (name, summary) in enumerate(COMMANDS.items()):
        app.command(App(name=name, help=summary, sort_key=place))
    if named := next((word for word in words if word in COMMANDS), None):
        app[named].default(_command(named))
    return app
