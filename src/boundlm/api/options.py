"""Groups of options. Each field is a keyword and a flag, and its docstring is the flag's help.

Others, such as `Reading` and `Question`, lie beside the code that they steer.
"""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from boundlm.support.keywords import Only
from boundlm.support.records import Record


class Unseen(Record):
    trained_on: tuple[str | Path, ...] = ()
    """The model's training data, to check that the corpus is not in it. Repeat it for more."""


class Copies(Record):
    base: str | Path | None = None
    """A local copy of the base that the model file pins."""
    tokenizer: str | Path | None = None
    """A local copy of the tokenizer that it pins."""
    unlimited: bool = False
    """Decode a model file however much time and memory it asks for."""


def _several(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


class ModelCopies(Record):
    model: Annotated[tuple[Any, ...], BeforeValidator(_several)] = ()
    """A local copy of a model that was evaluated, compared or ranked. Repeat it for each."""
    server: tuple[str, ...] = ()
    """The address of a served model. Repeat it for each."""
    holdout: str | Path | None = None
    """The file of held-out documents, if the run had one."""


class Execution(Record):
    device: Any = None
    """cpu, cuda, cuda:N or mps (default: the best here)."""
    force: bool = False
    """Replace what the output already holds."""
    resume: bool = False
    """Continue an interrupted run."""


Device = Annotated[Execution, Only("device")]
