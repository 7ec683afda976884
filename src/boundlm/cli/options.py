"""Flags, made from the records that the Python functions take their keywords from."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from cyclopts import Parameter
from pydantic.fields import FieldInfo

from boundlm.api.evaluating.options import EngineOptions
from boundlm.api.options import Copies, HeldOut, ModelCopies, Training, Unseen
from boundlm.core.certificate.question import Question
from boundlm.core.gate import Gate
from boundlm.corpus.reading import Reading
from boundlm.support.keywords import OptionGroup, show_parameters
from boundlm.support.records import Record

Command = Callable[..., None]
Corpus = Annotated[
    str, Parameter(help="Files, folders, globs, a prepared store, `hf:NAME`, or `demo`.")
]
Model = Annotated[Path, Parameter(help="A .blm file, or a run's folder.")]
Out = Annotated[Path, Parameter(help="The folder to write.")]
Json = Annotated[bool, Parameter(help="Print JSON in place of text.")]


class Generation(Record):
    prompt: str | None = None
    """The start of the document."""
    tokens: int = 200
    """Stop after so many tokens, if the document has not ended."""
    temperature: float = 1.0
    """1 samples the certified mixture; less is tamer, and 0 leaves nothing to chance."""
    seed: int = 0
    """Another seed gives another sample."""
    rung: int | None = None
    """Use this part of the model alone, such as the one that a top-k bound is about."""
    tier: int | None = None
    """With experts: use each as far as its own part of this number."""


class Compression(Record):
    bits: float = 4.0
    """The mean number of bits per weight."""
    base: str | None = None
    """The model that it was tuned from. Only the difference is coded."""
    tokenizer: str | None = None
    """bytes, a Hugging Face name or a path (default: the base's, or else the checkpoint's)."""
    context: int | None = None
    """The longest window, in tokens (default: as the base is read, or else up to 1024)."""


class Sweep(Record):
    preset: Literal["laptop", "paper"] = "laptop"
    """`laptop` takes minutes; `paper` needs GPUs."""
    grid: Path | None = None
    """A TOML file: your own rows, or changes to the preset."""


_TITLES: dict[type, str] = {
    Reading: "Reading the corpus",
    Training: "Training",
    Question: "The claim",
    HeldOut: "The claim",
    Gate: "The claim",
    Unseen: "The claim",
    EngineOptions: "Running the models",
    Copies: "Local copies",
    ModelCopies: "Local copies",
}
_FREE_TEXT = ("separator",)


def _choices(field: FieldInfo) -> list[Any]:
    """The types that a field takes, None aside."""
    is_union = get_origin(field.annotation) in (Union, UnionType)
    kinds = get_args(field.annotation) if is_union else [field.annotation]
    return [get_args(x)[0] if get_origin(x) is Annotated else x for x in kinds if x is not NoneType]


def _flag(name: str, field: FieldInfo, title: str, shows_default: bool) -> inspect.Parameter:
    kind, *others = _choices(field)
    if get_origin(kind) is tuple:
        kind = list[str]
    elif others or kind is Any:
        kind = str
    shown = shows_default and not (field.default in (None, ()) or field.default is False)
    settings = Parameter(
        help=field.description,
        group=title,
        consume_multiple=False,
        allow_leading_hyphen=name in _FREE_TEXT,
        show_default=shown,
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=(str(field.default) if kind is str else field.default) if shown else None,
        annotation=Annotated[kind | None, settings],
    )


def _count_or_word(typed: str) -> int | str:
    """A count may be typed as 10,000 or 10_000."""
    digits = typed.replace(",", "").replace("_", "")
    return int(digits) if digits.removeprefix("-").isdecimal() and len(digits) < 100 else typed


def flags(*records: Any, overriding: str | None = None) -> Callable[[Command], Command]:
    """Give a command one flag per field. Those that the user types reach its `**options`.

    `overriding` is a title for flags whose defaults come from elsewhere.
    """
    groups = [group for group in map(OptionGroup.of, records) if group is not None]
    assert len(groups) == len(records)
    fields = {name: field for group in groups for name, field in group.fields.items()}
    counts = {name for name, x in fields.items() if int in _choices(x) and _choices(x)[1:]}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def typed(*arguments: Any, **options: Any) -> None:
            options |= {name: _count_or_word(options[name]) for name in counts & set(options)}
            command(*arguments, **options)

        own = inspect.signature(command).parameters.values()
        added = [
            _flag(
                name,
                field,
                overriding or _TITLES.get(group.record, "Parameters"),
                overriding is None,
            )
            for group in groups
            for name, field in group.fields.items()
        ]
        show_parameters(typed, [*(x for x in own if x.kind is not x.VAR_KEYWORD), *added])
        return typed

    return decorate
