"""Flags that several commands share. Each group's fields are keywords of the Python functions."""

from dataclasses import dataclass
from typing import Annotated, Literal

from cyclopts import Parameter

Corpus = Annotated[
    str, Parameter(help="Files, folders, globs, a prepared store, `hf:NAME`, or `demo`.")
]
Json = Annotated[bool, Parameter(help="Print JSON in place of text.")]
Force = Annotated[bool, Parameter(help="Replace what the output already holds.")]
Resume = Annotated[bool, Parameter(help="Continue an interrupted run.")]
Device = Annotated[str | None, Parameter(help="cpu, cuda, cuda:N or mps (default: the best here).")]
Tokenizer = Annotated[
    str | None,
    Parameter(help="bytes, a Hugging Face name or a path (default: the base's, or else bytes)."),
]


@Parameter(name="*", group="Reading the corpus")
@dataclass(frozen=True)
class Reading:
    text: Annotated[list[str] | None, Parameter(consume_multiple=False)] = None
    """The column that holds the text: a name, or a number from 1. Repeat it to join columns."""
    label: str | None = None
    """The column that holds each document's class. It makes the model a classifier."""
    group: str | None = None
    """Join the rows that share this column's value into one document."""
    split: Literal["line", "paragraph", "file", "separator", "sequence"] | None = None
    """What counts as one document in plain text. `sequence` cuts any corpus into equal pieces."""
    separator: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    """The text that stands between documents."""
    sequence_length: int | None = None
    """Tokens per piece for `--split sequence` (default: 1024)."""
    encoding: str | None = None
    """The encoding of text files (default: UTF-8)."""


@Parameter(name="*", group="Training")
@dataclass(frozen=True)
class Training:
    recipe: str = "default"
    """default, sublora, lora, subspace, original, paper-124m, or a TOML file."""
    minutes: float | None = None
    """The time for the whole run (default: 3, or 9 with --base)."""
    steps: int | None = None
    """Train the network for exactly so many steps, whatever the clock says."""
    seed: int = 0
    """For the frozen random weights and the order of batches."""
    tokenizer: Tokenizer = None
    base: str | None = None
    """A pretrained causal language model to tune: a Hugging Face name or a folder."""
    holdout: str | None = None
    """How many documents to hold out (default: 5%, at most 2,000), or a file of other ones."""


@Parameter(name="*", group="The claim")
@dataclass(frozen=True)
class Aim:
    unit: Literal["document", "token"] = "document"
    """`document` covers fresh documents; `token`, a fresh next token after the corpus so far."""
    inequality: Literal["ladder", "hoeffding"] = "ladder"
    """`hoeffding` is the published bound (Azuma's, for tokens)."""


@Parameter(name="*", group="The claim")
@dataclass(frozen=True)
class Claim(Aim):
    delta: float = 0.05
    """The probability that the certificate is wrong."""
    samples: str = "10000"
    """How many documents to draw and score, or `all`. A corpus no larger is scored whole."""


@Parameter(name="*", group="Local copies")
@dataclass(frozen=True)
class Copies:
    base: str | None = None
    """A local copy of the base that the model file pins."""
    tokenizer: str | None = None
    """A local copy of the tokenizer that it pins."""


@Parameter(name="*", group="The claim")
@dataclass(frozen=True)
class HeldOut:
    holdout: str | None = None
    """How many documents to leave out (default: none), or a file of unseen ones."""
