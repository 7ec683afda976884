"""Options for models that the user already has. `--help` imports this, so it loads no torch."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import field_validator

from boundlm.api.options import Copies
from boundlm.core.certificate.question import Question
from boundlm.support.errors import InputError
from boundlm.support.keywords import Only
from boundlm.support.records import Record


def _is_live(model: Any) -> bool:
    return not isinstance(model, str | Path)


def _is_served(model: Any) -> bool:
    return isinstance(model, str) and model.startswith("server:")


def is_checkpoint(model: Any) -> bool:
    """Whether it is a folder or a name for transformers."""
    return not (_is_live(model) or _is_served(model) or str(model).lower().endswith(".gguf"))


_SUITS: dict[str, Callable[[Any], bool]] = {
    "dtype": is_checkpoint,
    "revision": lambda model: is_checkpoint(model) and not Path(model).exists(),
    "subfolder": is_checkpoint,
    "server": _is_served,
    "tokenizer": lambda model: _is_live(model) or _is_served(model),
}


def _plain(value: Any) -> Any:
    if type(value).__name__ == "dtype":
        return str(value).removeprefix("torch.")
    return str(value) if isinstance(value, Path) else "" if value is None else value


class EngineOptions(Record):
    """Each is given once, for all the models that it suits, or once for each model."""

    dtype: tuple[Literal["float32", "bfloat16", "float16", "auto", ""], ...] = ()
    """float32, bfloat16, float16, or auto for the checkpoint's own (default: float32 where that
    fits in memory). Give each of these flags once, or once for each model with '' for none."""
    revision: tuple[str, ...] = ()
    """A branch, tag or commit on the Hub."""
    subfolder: tuple[str, ...] = ()
    """Where the model lies within its repository or folder."""
    server: tuple[str, ...] = ()
    """The address that answers for `server:NAME`."""
    tokenizer: tuple[Any, ...] = ()
    """The tokenizer of a served model, or of one in memory."""

    @field_validator("*", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> list[Any]:
        return [_plain(x) for x in (given if isinstance(given, list | tuple) else [given])]

    def for_each(self, models: Sequence[Any]) -> list[dict[str, Any]]:
        """Keywords for `open_engine`."""
        found: list[dict[str, Any]] = [{} for _ in models]
        for name, values in self:
            takers = [index for index, model in enumerate(models) if _SUITS[name](model)]
            if not takers or len(values) == len(models):
                takers = list(range(len(models)))
            if len(values) not in (0, 1, len(takers)):
                raise InputError(
                    f"--{name} is given {len(values)} times. Give it once, or once for each model."
                )
            for index, value in zip(takers, values * len(takers), strict=False):
                found[index] |= {} if isinstance(value, str) and not value else {name: value}
        return found


Confidence = Annotated[Question, Only("delta", "samples")]
"""What can be asked about a model that is certified as it is."""
Limits = Annotated[Copies, Only("unlimited")]


class ByDocument(Record):
    by_document: Path | None = None
    """Write each document's file, row, id and losses to this .csv, .parquet or .jsonl file."""
