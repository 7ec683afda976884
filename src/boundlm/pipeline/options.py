"""The options of training, which the command line and the Python functions share."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from pydantic import Field

from boundlm.corpus.reading import Reading
from boundlm.records import Record


class Effort(Record):
    """What to train, and for how long."""

    minutes: float | None = Field(default=None, gt=0)
    """The time for the whole run, scoring included (default: the recipe's)."""
    steps: int | None = Field(default=None, ge=0)
    """Train the network for exactly so many steps, whatever the clock says."""
    seed: int = Field(default=0, ge=0, lt=1 << 32)
    """For the frozen random weights and the order of batches."""


class ReadingOptions(TypedDict, total=False):
    """The fields of `Reading`, as keyword arguments."""

    text: str | Sequence[str]
    label: str | None
    group: str | None
    split: Literal["line", "paragraph", "file", "separator", "sequence"] | None
    separator: str | None
    sequence_length: int | None
    encoding: str | None


def reading_from(options: Mapping[str, Any]) -> Reading:
    text = options.get("text") or ()
    return Reading.checked({**options, "text": (text,) if isinstance(text, str) else text}, "")
