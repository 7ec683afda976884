"""Groups of options. Each field is a keyword and a flag, and its docstring is the flag's help.

Others, such as `Reading` and `Question`, lie beside the code that they steer.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from boundlm.core.certificate.question import Question
from boundlm.support.keywords import Only
from boundlm.support.records import Record


class Training(Record):
    recipe: str | Path | Mapping[str, Any] = "default"
    """default, sublora, lora, subspace, original, paper-124m, paper-cpu, or a TOML file."""
    minutes: float | None = Field(default=None, ge=1e-5, le=1e7)
    """The time for the whole run (default: 3, or 9 with --base)."""
    steps: int | None = Field(default=None, ge=0)
    """Train the network for exactly so many steps, whatever the clock says."""
    seed: int = Field(default=0, ge=0, lt=1 << 32)
    """For the frozen random weights and the order of batches."""
    tokenizer: str | Path | None = None
    """bytes, a Hugging Face name or a path (default: the base's, or else bytes)."""
    base: str | Path | None = None
    """A pretrained model to tune: a Hugging Face name or a folder."""
    holdout: int | str | Path | None = None
    """How many documents to hold out (default: 5%, at most 2,000), or a file of other ones."""


class HeldOut(Record):
    holdout: int | str | Path = 0
    """How many documents to leave out, or a file of unseen ones."""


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


Aim = Annotated[Question, Only("unit", "inequality")]
"""The part of the claim that training aims at."""
Confidence = Annotated[Question, Only("delta", "samples")]
"""What can be asked about a model that is certified as it is."""
Device = Annotated[Execution, Only("device")]
