"""A command's arguments and flags, made from the signature of its Python function."""

import inspect
from collections.abc import Callable, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from cyclopts import Parameter, Token

from boundlm.core.gate import Gate
from boundlm.support.keywords import OptionGroup
from boundlm.support.records import Record

_HELP = {
    "corpus": "Files, folders, globs, a prepared store, `hf:NAME`, or `demo`.",
    "model": "A .blm file, or a run's folder.",
    "out": "The folder to write.",
    "force": "Replace what the output already holds.",
    "json": "Print JSON in place of text.",
    "evaluate model": "A Hugging Face name, a model's or adapter's folder, a .gguf or server:NAME.",
    "evaluate base": "Also prove how much better it is than this (default: an adapter's own base).",
    "compare a": "A model that `evaluate` takes, a .blm file or a run's folder.",
    "compare b": "The model to compare it with, such as the original.",
    "rank models": "A model that `compare` takes. Repeat it for each.",
    "scores a": "Samples from lm-evaluation-harness, a log of Inspect, or a table.",
    "scores b": "Another system's, on the same examples.",
    "scores metric": "Which score, if there are several. Give it twice to compare two columns.",
    "scores id": "The column that names each example (default: id, doc_id and the like).",
    "scores group": "A field that related examples share, such as their passage. Each counts once.",
    "scores low": "The least score that any example could get.",
    "scores high": "The greatest (default: 1, or 8 for bits_per_byte).",
    "scores higher_is_better": "Which way is better.",
    "scores delta": "The chance that the claim may be false.",
    "scores bits": "If trained on these examples: 8 x the bytes of `encode`, summed over both.",
    "prepare tokenizer": "bytes (the default), a Hugging Face name or a path.",
    "verify run": "The folder that holds certificate.json.",
    "verify fresh": "Also issue new bounds, on the system's entropy, and exit 1 if they refute it.",
    "verify samples": "With --fresh: the number of fresh draws.",
    "generate prompt": "The start of the document.",
    "generate tokens": "Stop after so many tokens, if the document has not ended.",
    "generate temperature": "1 samples the certified mixture; less is tamer, and 0 is greedy.",
    "generate seed": "Another seed gives another sample.",
    "generate rung": "Use this part of the model alone, such as the one that a top-k bound names.",
    "generate tier": "With experts: use each as far as its own part of this number.",
    "compress checkpoint": "A model or a peft adapter: a folder or a Hugging Face name.",
    "compress corpus": "Measure on this corpus how large a one the file needs.",
    "compress bits": "The mean number of bits per weight.",
    "compress base": "The model that it was tuned from. Only the difference is coded.",
    "compress tokenizer": "bytes, a name or a path (default: the base's, or the checkpoint's).",
    "compress context": "The longest window (default: as the base is read, or else up to 1024).",
    "compress out": "The model file to write.",
    "study name": "methods, size, scale, data, pretraining or structure.",
    "study preset": "`laptop` takes minutes; `paper` needs GPUs.",
    "study grid": "A TOML file: your own rows, or changes to the preset.",
}
"""For all commands, or for one. An option that is a record's field has its docstring as help."""
_SPELLINGS = {
    "models": Parameter(name="--model"),
    "higher_is_better": Parameter(negative="--lower-is-better"),
    "separator": Parameter(allow_leading_hyphen=True),
}
_SECTIONS = {
    "Reading the corpus": ["Reading"],
    "Training": ["Training"],
    "The claim": ["Question", "HeldOut", "Gate", "Unseen"],
    "Running the models": ["EngineOptions"],
    "Local copies": ["Copies", "ModelCopies"],
    "In place of the grid's values": ["GridSettings"],
}
_JSON = inspect.Parameter("json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=bool)


def _count_or_word(_: type, typed: Sequence[Token]) -> int | str:
    """A count may be typed as 10,000 or 10_000."""
    word = typed[-1].value
    digits = word.replace(",", "").replace("_", "")
    return int(digits) if digits.removeprefix("-").isdecimal() and len(digits) < 100 else word


def _typed_as(annotation: Any) -> tuple[Any, Parameter]:
    """Python takes several types where a command line has a text, a count or a repeated flag."""
    is_union = get_origin(annotation) in (Union, UnionType)
    kinds = [x for x in get_args(annotation) if x is not NoneType] if is_union else [annotation]
    kinds = [get_args(x)[0] if get_origin(x) is Annotated else x for x in kinds]
    if any(get_origin(x) in (tuple, Sequence) for x in kinds):
        return list[str], Parameter(consume_multiple=False)
    if len(kinds) == 1 and Any not in kinds:
        return kinds[0], Parameter()
    return (int | str, Parameter(converter=_count_or_word)) if int in kinds else (str, Parameter())


def _argument(command: str, own: inspect.Parameter, record: type[Record] | None) -> Any:
    name, default, group = own.name, own.default, record.__name__ if record else ""
    is_flag = name != "corpus" and (own.kind is own.KEYWORD_ONLY or name in ("out", "models"))
    usual_help = record.model_fields[name].description if record else _HELP.get(name)
    usual_section = "Parameters" if is_flag else "Arguments"
    settings = Parameter(
        help=_HELP.get(f"{command} {name}", usual_help),
        group=next((title for title in _SECTIONS if group in _SECTIONS[title]), usual_section),
        # A study's defaults are its preset's.
        show_default=default not in (None, ()) and default is not False and group != "GridSettings",
    )
    if name == "corpus":
        return inspect.Parameter(name, own.VAR_POSITIONAL, annotation=Annotated[str, settings])
    kind, parsing = _typed_as(own.annotation)
    return own.replace(
        kind=own.KEYWORD_ONLY if is_flag else own.POSITIONAL_ONLY,
        default=None if default == () else default,
        annotation=Annotated[kind | None, parsing, settings, _SPELLINGS.get(name)],
    )


def arguments_of(command: str, function: Callable[..., Any]) -> list[inspect.Parameter]:
    """For cyclopts. A function that returns a record also gets --json."""
    records: dict[str, type[Record]] = dict.fromkeys(Gate.model_fields, Gate)
    for declared in inspect.signature(inspect.unwrap(function)).parameters.values():
        if group := OptionGroup.of(declared.annotation):
            records |= dict.fromkeys(group.fields, group.record)
    signature = inspect.signature(function)
    own = [*signature.parameters.values(), *[_JSON] * (signature.return_annotation is not str)]
    return [_argument(command, x, records.get(x.name)) for x in own]
